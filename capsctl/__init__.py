"""Train, evaluate and look inside capsule networks."""

import importlib
from typing import TYPE_CHECKING, Any

from capsctl.errors import UserError

if TYPE_CHECKING:
    from capsctl import nn, ops
    from capsctl.commands.classifier import Classifier, Prediction, load

__version__ = "0.1.0"
__all__ = ["Classifier", "Prediction", "UserError", "load", "nn", "ops"]


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that `capsctl --help` never waits for torch.
    if name in ("nn", "ops"):
        return importlib.import_module(f"capsctl.{name}")
    if name in __all__:
        return getattr(importlib.import_module("capsctl.commands.classifier"), name)
    raise AttributeError(f"module 'capsctl' has no attribute {name!r}")
