"""Train, evaluate and look inside capsule networks."""

import importlib
from typing import TYPE_CHECKING, Any

from capsctl.errors import RunError, UserError

if TYPE_CHECKING:
    from capsctl import models, nn, ops
    from capsctl.api import (
        evaluate,
        load,
        register_dataset,
        register_model,
        register_router,
        train,
    )
    from capsctl.run.classifier import Classifier
    from capsctl.run.folder import Run
    from capsctl.tasks import Prediction

__version__ = "0.1.0"
__all__ = [
    "Classifier",
    "Prediction",
    "Run",
    "RunError",
    "UserError",
    "evaluate",
    "load",
    "models",
    "nn",
    "ops",
    "register_dataset",
    "register_model",
    "register_router",
    "train",
]
_HOMES = {
    "Classifier": "run.classifier",
    "Prediction": "tasks",
    "Run": "run.folder",
}


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that `capsctl --help` never waits for torch.
    if name in ("models", "nn", "ops"):
        return importlib.import_module(f"capsctl.{name}")
    if name in __all__:
        return getattr(importlib.import_module(f"capsctl.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'capsctl' has no attribute {name!r}")
