"""Predicting T numbers from each image, such as an age or an angle. Targets are floats [n,T].

Each target has a capsule of E dimensions, and one more capsule stands for the rest of the image,
so that routing has a choice to make even for a single target. Training sees the targets in
standard deviations from their mean, and everything else sees them in their own units.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Split
from capsctl.metrics import MAE, R2, SCALED_MAE, Metric
from capsctl.ops.kernels import at_least_float32
from capsctl.tasks.base import Prediction, Task
from capsctl.tasks.evaluator import Evaluator, Groups, Scored, Validator
from capsctl.tasks.regression_evaluators import (
    RegressionEvaluator,
    RegressionValidator,
    mean_figures,
    regression_report,
)

if TYPE_CHECKING:
    from capsctl.models import Network, Output
    from capsctl.models.ensemble import Model

_REST = "the rest"
_CAPSULE_GAIN = 4.0  # a capsule is shorter than 1, and must reach several standard deviations
_HUBER_WIDTH = 0.1  # in standard deviations: beyond it the loss is linear, so outliers weigh less


class ValueHead(nn.Module):
    """Reads each target from its capsule's values and its score, with a linear function.

    A model without capsules has only its logit to read. The `Output` has the values in their own
    units as scores [B,T], and in standard deviations as logits.
    """

    mean: Tensor  # [T]
    std: Tensor

    def __init__(self, spec: DataSpec, capsule_dim: int) -> None:
        super().__init__()
        targets = len(spec.classes)
        # Not saved with the weights, so that `model.init_from` takes the new data's.
        self.register_buffer("mean", torch.tensor(spec.target_mean or (0.0,) * targets), False)
        self.register_buffer("std", torch.tensor(spec.target_std or (1.0,) * targets), False)
        # A row for each capsule, as every layer has, though the last is never read.
        self.bias = nn.Parameter(torch.zeros(targets + 1))
        self.score_weight = nn.Parameter(torch.full((targets + 1,), 0.0 if capsule_dim else 1.0))
        self.weight: nn.Parameter | None = None
        if capsule_dim:
            self.weight = nn.Parameter(torch.randn(targets + 1, capsule_dim) / capsule_dim**0.5)

    def forward(self, encoded: Output) -> Output:
        scores = encoded.scores if encoded.logits is None else encoded.logits
        scaled = self.bias + self.score_weight * at_least_float32(scores)
        if self.weight is not None and encoded.capsules is not None:
            scaled = scaled + _CAPSULE_GAIN * (self.weight * encoded.capsules).sum(2)
        scaled = scaled[:, :-1]
        return encoded._replace(scores=self.mean + self.std * scaled, logits=scaled)

    def scaled(self, values: Tensor) -> Tensor:
        """Turn values [B,T] in their own units into standard deviations from the mean."""
        return (values - self.mean) / self.std


class Regression(Task):
    """Learns measurements. `spec.classes` are their names."""

    name = "regression"
    loss_in_words = "The loss was Huber's, of the targets in standard deviations."
    validated_loss = "target_loss"
    outputs_with_units = ("values",)
    note_on_disturbances = (
        "The targets stay as they were, so ignore the rotation if a target is an angle, and the "
        "shift if it is a position."
    )

    def __init__(self, spec: DataSpec) -> None:
        super().__init__(spec)
        # Errors in different units cannot be averaged, and shares of explained variance can.
        self.headline = MAE if len(spec.classes) == 1 else R2

    @property
    def capsule_names(self) -> tuple[str, ...]:
        return (*self.spec.classes, _REST)

    def fitted_to(self, train: Split) -> DataSpec:
        std, mean = torch.std_mean(train.targets.double(), dim=0, correction=0)
        std = std.where(std > 0, 1)
        scaling = {"target_mean": tuple(mean.tolist()), "target_std": tuple(std.tolist())}
        return self.spec.model_copy(update=scaling)

    def new_head(self, capsule_dim: int) -> ValueHead:
        return ValueHead(self.spec, capsule_dim)

    def example_targets(self, count: int, device: torch.device | str) -> Tensor:
        return torch.zeros(count, len(self.spec.classes), device=device)

    # Training.

    def measures(self, network: Network) -> tuple[str, ...]:
        return ("loss", "target_loss", "reconstruction_error", self.selecting().name)

    def losses(
        self, network: Network, batch: Batch, progress: Tensor, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        output = network(batch.images)
        target_loss, error = self.loss_and_error(network, output, batch.targets)
        loss, drawing_error = self.with_reconstruction(network, output, batch, target_loss)
        return {
            "loss": loss,
            "target_loss": target_loss,
            "reconstruction_error": drawing_error,
            self.selecting().name: error.detach(),
        }

    def loss_and_error(
        self, network: Network, output: Output, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Give each image's loss [n], and its absolute error in the units of `selecting`."""
        assert isinstance(network.head, ValueHead) and output.logits is not None
        scaled_errors = output.logits - network.head.scaled(targets)
        errors = output.scores - targets if len(self.spec.classes) == 1 else scaled_errors
        return _huber(scaled_errors), errors.abs().mean(1)

    def selecting(self, balanced: bool = False) -> Metric:
        return MAE if len(self.spec.classes) == 1 else SCALED_MAE

    def sign_of_trouble(self, recent: Sequence[Mapping[str, float]], train: Split) -> str | None:
        images = sum(window["images"] for window in recent)
        loss = sum(window["target_loss"] * window["images"] for window in recent) / images
        from_mean = train.targets - torch.tensor(self.spec.target_mean)
        if loss < float(_huber(from_mean / torch.tensor(self.spec.target_std)).mean()):
            return None
        return "the training error is no smaller than that of always answering the mean"

    def routing_effect(self, routed: Tensor, uniform: Tensor) -> dict[str, float]:
        shift = (routed - uniform).abs().cpu() / torch.tensor(self.spec.target_std)
        return {"prediction_shift": float(shift.mean())}

    def validator(self, network: Network) -> Validator:
        return RegressionValidator(self, network)

    # Answering.

    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        values, capsules, _ = network.classify(inputs)
        return {"values": values} if capsules is None else {"values": values, "capsules": capsules}

    def predictions(self, outputs: Mapping[str, Tensor]) -> list[Prediction]:
        """Give each image's prediction, with the first target's name as label, and no score."""
        names, found = self.spec.classes, []
        for row in outputs["values"].numpy():
            values = [float(str(value)) for value in row]  # with no more digits than float32 has
            value = values[0] if len(values) == 1 else values
            by_name = dict(zip(names, values, strict=True))
            found.append(Prediction(names[0], math.nan, 0, value=value, values=by_name))
        return found

    def export_metadata(self) -> dict[str, Any]:
        return {"targets": self.spec.classes}

    # Decoding. The decoder never sees "the rest", or it would draw from that capsule and leave
    # the targets' with nothing for `perturb-dims` to show.

    def decoder_mask(self, targets: Tensor) -> Tensor:
        numbers = torch.arange(len(self.capsule_names), device=targets.device)
        return (numbers < len(self.spec.classes)).expand(len(targets), 1, -1)

    def mask_around(self, capsule: int) -> Tensor:
        return torch.arange(len(self.capsule_names)) < len(self.spec.classes)

    def draw(self, network: Network, output: Output, targets: Tensor | None = None) -> Tensor:
        return network.draw(output.capsules, self.decoder_mask(output.scores))

    # Judging.

    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        return RegressionEvaluator(self, model)

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        return mean_figures(scored)

    def report(self, scored: Scored, groups: Groups) -> dict[str, Any]:
        return regression_report(self.spec, scored, groups)

    def outcomes(self, scored: Scored) -> Tensor:
        errors = scored.scores.double() - scored.targets
        if self.headline == MAE:
            return errors[:, 0].abs()
        return 1 - (errors.square() / scored.targets.var(0, correction=0)).nanmean(1)

    def cautions(self, report: Mapping[str, Any], train: Split) -> list[str]:
        return [
            f"The model reads '{row['target']}' no better than always answering the training mean."
            for row in report["per_target"]
            if row["mae"] >= row["baseline_mae"]
        ]

    def worst_errors(self, scored: Scored, count: int) -> Tensor:
        """Find the images with the largest errors, each target's in its standard deviations."""
        errors = (scored.scores - scored.targets).abs() / torch.tensor(self.spec.target_std)
        return errors.amax(1).argsort(descending=True)[:count]


def _huber(errors: Tensor) -> Tensor:
    """Give each image's loss [n] from its errors [n,T] in standard deviations."""
    zero = torch.zeros_like(errors)
    return F.smooth_l1_loss(errors, zero, reduction="none", beta=_HUBER_WIDTH).mean(1)
