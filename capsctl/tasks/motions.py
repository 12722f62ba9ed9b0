"""Learning poses from known motions of images, as a transforming auto-encoder does.

It is tested by shifting each image at random, and reading that shift from the two images' poses.
Scores [n,2,2] hold the shift that was read and then the true one, each to the right and down.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from capsctl.metrics import SHIFT_ERROR
from capsctl.tasks.autoencoding import AutoencoderEvaluator, Autoencoding
from capsctl.tasks.evaluator import Evaluator, Groups, Scored
from capsctl.tasks.intervals import mean_interval

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.ensemble import Model
    from capsctl.models.transforming import TransformingAutoencoder


class Motions(Autoencoding):
    """Scores how well the capsules' poses follow a shift of the image."""

    name = "motions"
    headline = SHIFT_ERROR
    why_no_ensemble = "each auto-encoder has poses of its own"
    outputs_with_units = ("capsules",)

    def observe(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        model = cast("TransformingAutoencoder", network.encoder)
        motion = model.random_shifts(model.random_keys(inputs))
        read, _ = model.read_shifts(inputs, model.moved_images(inputs, motion))
        return self.encode(network, inputs)[1] | {"scores": torch.stack([read, motion.shifts], 1)}

    def outcomes(self, scored: Scored) -> Tensor:
        """Give the distance [n] from each shift that was read to the true one, in pixels."""
        read, true = scored.scores.unbind(1)
        return (read - true).norm(dim=1)

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        return {SHIFT_ERROR.name: float(self.outcomes(scored).double().mean())}

    def validation_figures(self, scored: Scored) -> dict[str, float]:
        return self.plain_figures(scored)

    def report(self, scored: Scored, groups: Groups) -> dict[str, Any]:
        read, true = scored.scores.double().unbind(1)
        return self.plain_figures(scored) | {
            "shift_error_95": mean_interval(self.outcomes(scored), groups),
            "mean_shift": float(true.norm(dim=1).mean()),  # the error of poses that never move
            "slope": float((read * true).sum() / true.square().sum()),
            "total": len(true),
        }

    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        presences, poses, _ = network(inputs)
        return {"presences": presences, "capsules": poses}

    def export_metadata(self) -> dict[str, Any]:
        return {}

    def reconstruct(self, network: Network, inputs: Tensor) -> Tensor:
        model = cast("TransformingAutoencoder", network.encoder)
        return model.draw(*model.recognize(inputs))

    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        return AutoencoderEvaluator(self, cast("Network", model))
