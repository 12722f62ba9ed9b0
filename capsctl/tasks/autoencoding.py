"""What the tasks that learn without labels share: the autoencoder brings its own loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from capsctl.data.split import Batch, Split
from capsctl.tasks.base import Task
from capsctl.tasks.evaluator import Evaluator, Groups, Scored, Validator

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.autoencoder import Autoencoder


class Autoencoding(Task):
    """Trains on the inputs alone. Labels, where there are any, only score the result."""

    validated_loss = "loss"
    needs_targets = False
    why_no_ensemble = "each autoencoder has clusters of its own"

    def measures(self, network: Network) -> tuple[str, ...]:
        terms = cast("Autoencoder", network.encoder).weights
        return ("loss", *(f"{name}_loss" for name in terms))

    def encode(self, network: Network, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Run the autoencoder once. Gives what it found, and each of `measures` [n]."""
        model = cast("Autoencoder", network.encoder)
        found, terms = model.terms(inputs, network.config.train.batch_size)
        loss = torch.stack([weight * terms[name] for name, weight in model.weights.items()]).sum(0)
        return found, {"loss": loss} | {f"{name}_loss": terms[name] for name in model.weights}

    def losses(
        self, network: Network, batch: Batch, progress: Tensor, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        return self.encode(network, batch.images)[1]

    def observe(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        """Give the "scores" that are judged outside training, with each of `measures` [n]."""
        found, losses = self.encode(network, inputs)
        return losses | {"scores": found}

    def sign_of_trouble(self, recent: Sequence[Mapping[str, float]], train: Split) -> None:
        return None

    def validator(self, network: Network) -> Validator:
        return _AutoencoderValidator(self, network)

    def validation_figures(self, scored: Scored) -> dict[str, float]:
        """Score what `observe` found. It is only to be watched, as labels must decide nothing."""
        raise NotImplementedError

    def selecting(self, balanced: bool) -> None:
        return None


class _AutoencoderValidator(Validator):
    def __init__(self, task: Autoencoding, network: Network) -> None:
        super().__init__()
        self.task, self.network = task, network

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        return self.task.observe(self.network, batch.images)

    def compute(self) -> dict[str, float]:
        return self.task.validation_figures(self.scored)


class AutoencoderEvaluator(Evaluator):
    """Gives the task's `report` of what it observes, and the mean of each term of the loss."""

    def __init__(self, task: Autoencoding, network: Network) -> None:
        super().__init__()
        self.task, self.network = task, network

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        return self.task.observe(self.network, batch.images)

    def compute(self, groups: Groups) -> dict[str, Any]:
        return self.task.report(self.scored, groups) | {
            "classes": list(self.task.spec.classes),
            "losses": {name: self.mean(name) for name in self.task.measures(self.network)},
        }
