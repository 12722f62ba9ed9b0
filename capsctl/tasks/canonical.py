"""Finding the parts and the canonical pose of point clouds, without labels.

n clouds of P points in D dimensions; K parts; F features; J classes. Scores [n,3] hold a cloud's
Chamfer distance, the degrees between two copies of it, and the class that the probe gives it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.config import Config
from capsctl.config.pose_models import CanonicalConfig
from capsctl.data.batches import plain_batches
from capsctl.data.split import Split
from capsctl.metrics import CHAMFER
from capsctl.nn.readout import LinearProbe
from capsctl.ops.rotations import degrees_between
from capsctl.progress import track
from capsctl.tasks.autoencoding import AutoencoderEvaluator, Autoencoding
from capsctl.tasks.clusters import linear_probe
from capsctl.tasks.evaluator import Evaluator, Groups, Scored
from capsctl.tasks.intervals import mean_interval
from capsctl.tasks.scoring import default_batch_size

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.canonical import CanonicalCapsules
    from capsctl.models.ensemble import Model

_MOST_CLOUDS_FITTED = 20_000
_PROBE_C = 0.01  # a strong weight decay, as there are hundreds of features


class Canonicalizing(Autoencoding):
    """Scores the redrawn clouds, how well turned copies agree, and a probe of the features."""

    name = "canonical"
    headline = CHAMFER
    why_no_ensemble = "each model has parts and a canonical pose of its own"
    outputs_with_units = ("features", "capsules")

    def new_readout(self, config: Config) -> LinearProbe | None:
        if not self.spec.labelled:
            return None
        model = cast(CanonicalConfig, config.model)
        features = model.capsules * (model.width + self.spec.channels)
        return LinearProbe(features, len(self.spec.classes))

    @torch.no_grad()
    def finish(self, network: Network, train: Split) -> None:
        """Fit the probe to the training clouds' features, each in one random orientation."""
        assert isinstance(network.readout, LinearProbe)
        every = divide_rounding_up(len(train), _MOST_CLOUDS_FITTED)
        train, rows = train.select(torch.arange(0, len(train), every)), []
        with track("Fitting a linear probe", len(train)) as advance:
            for batch in plain_batches(train, self.spec, default_batch_size(network.config)):
                rows.append(network.encode(batch.images).scores.cpu())
                advance(len(batch.images))
        labels, classes = train.targets.cpu(), len(self.spec.classes)
        network.readout.weights.copy_(linear_probe(torch.cat(rows), labels, classes, _PROBE_C))

    def observe(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        model, points = cast("CanonicalCapsules", network.encoder), inputs[:, :, 0]
        features, losses = self.encode(network, inputs)
        turn, copies = model.turned_copies(points)
        degrees = degrees_between(
            model.canonicalize(points).rotation, model.canonicalize(copies).rotation @ turn
        )
        probed = torch.zeros_like(degrees)
        if network.readout is not None:
            probed = network.readout(features).argmax(1).to(degrees)
        return losses | {"scores": torch.stack([losses["reconstruction_loss"], degrees, probed], 1)}

    def outcomes(self, scored: Scored) -> Tensor:
        return scored.scores[:, 0]

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        chamfer, degrees, _ = scored.scores.double().mean(0).tolist()
        return {CHAMFER.name: chamfer, "degrees_apart": degrees}

    def validation_figures(self, scored: Scored) -> dict[str, float]:
        return self.plain_figures(scored)

    def report(self, scored: Scored, groups: Groups) -> dict[str, Any]:
        chamfer, degrees, _ = scored.scores.unbind(1)
        return self.plain_figures(scored) | {
            "chamfer_95": mean_interval(chamfer, groups),
            "median_degrees_apart": float(degrees.median()),
            "dimensions": self.spec.channels,
            "total": len(chamfer),
        }

    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        found = cast("CanonicalCapsules", network.encoder).canonicalize(inputs[:, :, 0])
        outputs = {
            "features": found.features,  # [n,F]
            "capsules": found.parts.descriptors.mT,  # [n,K,width]
            "poses": found.parts.poses.mT,  # [n,K,D], in the canonical pose
            "attention": found.parts.attention.mT,  # [n,P,K]
            "rotation": found.rotation,
            "translation": found.translation[..., 0],
        }
        if network.readout is not None:
            outputs["scores"] = network.readout(found.features)  # [n,J]
        return outputs

    def export_metadata(self) -> dict[str, Any]:
        return {"classes": self.spec.classes} if self.spec.labelled else {}

    def reconstruct(self, network: Network, inputs: Tensor) -> Tensor:
        """Give the redrawn points [n,points,D], in the canonical pose."""
        model = cast("CanonicalCapsules", network.encoder)
        return model.redraw(model.canonicalize(inputs[:, :, 0]).parts).flatten(2).mT

    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        return _CanonicalEvaluator(self, cast("Network", model), labelled)


class _CanonicalEvaluator(AutoencoderEvaluator):
    """Adds the probe's accuracy, if the clouds have labels."""

    def __init__(self, task: Canonicalizing, network: Network, labelled: bool) -> None:
        super().__init__(task, network)
        self.labelled = labelled

    def compute(self, groups: Groups) -> dict[str, Any]:
        scores, targets = self.scored
        accuracy = float((scores[:, 2] == targets[:, 0]).double().mean())
        return super().compute(groups) | {"probe_accuracy": accuracy if self.labelled else None}
