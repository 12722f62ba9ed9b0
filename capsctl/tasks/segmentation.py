"""Giving each pixel a class.

A batch has n crops of H x W pixels, and its targets are their classes [n,H,W]. Of the J classes,
the first is the background. Evaluation is of whole images, and keeps only counts of their pixels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from capsctl.config import Config
from capsctl.config.data import DataConfig
from capsctl.config.registry import DATASETS
from capsctl.config.segmenters import SegmenterConfig
from capsctl.data.disturbances import Disturbance
from capsctl.data.in_memory import InMemory, as_arrays
from capsctl.data.masks.loading import load_other_masks
from capsctl.data.masks.spec import MaskSpec, value_of
from capsctl.data.masks.split import MaskSplit
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Dataset, Split
from capsctl.errors import UserError
from capsctl.metrics import DICE
from capsctl.nn import reconstruction_loss
from capsctl.nn.pixel_decoder import PixelDecoder
from capsctl.tasks import overlap, tiling
from capsctl.tasks.base import Task
from capsctl.tasks.evaluator import Evaluator, Groups, Scored, Tally, Validator

if TYPE_CHECKING:
    from capsctl.models import Network, Output
    from capsctl.models.ensemble import Model

_HOPELESS_DICE = 0.05
_LEAST_STD = 1 / 255


class Segmentation(Task):
    """Learns from crops with their masks, and is judged by Dice."""

    name = "masks"
    headline = DICE
    loss_in_words = "The loss was the pixels' cross-entropy plus the soft Dice loss."
    note_on_disturbances = (
        "Each mask moves with its image. Any turn resamples both, which blurs the edges, and so "
        "lowers the score of small objects even for a model that is indifferent to turning."
    )
    validated_loss = "wrong_pixels"

    @property
    def masks(self) -> MaskSpec:
        assert self.spec.masks is not None
        return self.spec.masks

    def fitted_to(self, train: Split) -> DataSpec:
        pixels = cast(MaskSplit, train).class_counts().sum(0)
        masks = self.masks.model_copy(update={"shares": tuple((pixels / pixels.sum()).tolist())})
        return self.spec.model_copy(update={"masks": masks})

    def new_decoder(self, config: Config, capsule_dim: int) -> nn.Module:
        features = (len(self.spec.classes) - 1) * capsule_dim
        widths = cast(SegmenterConfig, config.model).decoder_widths
        return PixelDecoder(features, self.spec.channels, widths)

    def score_shape(self, inputs: Tensor) -> list[int]:
        return [*super().score_shape(inputs), *inputs.shape[2:]]

    def example_targets(self, count: int, device: torch.device | str) -> Tensor:
        return torch.zeros(count, *self.spec.size, dtype=torch.long, device=device)

    # Training.

    def measures(self, network: Network) -> tuple[str, ...]:
        return ("loss", "pixel_loss", "reconstruction_error", "dice")

    def losses(
        self, network: Network, batch: Batch, progress: Tensor, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        output, truth = network(batch.images), self.one_hot(batch.targets)
        pixel_loss = tiling.encoder_of(network).pixel_loss(output, truth, weights)
        error = torch.zeros_like(pixel_loss)
        if network.decoder is not None:
            # The decoder sees the true class's capsule, and should draw the objects on black.
            objects = truth[:, 1:].sum(1, keepdim=True)
            drawn = self.decode(network, output.capsules, batch.targets)
            error = reconstruction_loss(drawn, batch.parts[:, 0] * objects, reduction="none")
        config, values = network.config.loss, batch.images[0].numel()
        weight = config.reconstruction_weight * (config.reconstruction_pixels or values) / values
        return {
            "loss": pixel_loss + weight * error,
            "pixel_loss": pixel_loss,
            "reconstruction_error": error,
            "dice": _batch_dice(output.scores.detach(), truth).expand(len(error)),
        }

    def one_hot(self, classes: Tensor) -> Tensor:
        """Turn classes [n,H,W] into floats [n,J,H,W], which are all 0 at an ignored pixel."""
        numbers = torch.arange(len(self.spec.classes), device=classes.device)
        return (classes[:, None] == numbers[:, None, None]).float()

    def balancing_weights(self, train: Split) -> Tensor:
        """Give how many times rarer than the background each class is [J]."""
        shares = torch.tensor(self.masks.shares, device=train.keys.device).clamp_min(1e-6)
        return shares[0].clamp_min(1e-2) / shares

    def sign_of_trouble(self, recent: Sequence[Mapping[str, float]], train: Split) -> str | None:
        dice = max(window["dice"] for window in recent)
        return f"training Dice is only {dice:.3f}" if dice < _HOPELESS_DICE else None

    def routing_effect(self, routed: Tensor, uniform: Tensor) -> dict[str, float]:
        return {"changed_pixels": float((routed.argmax(1) != uniform.argmax(1)).float().mean())}

    def validator(self, network: Network) -> Validator:
        return _MaskValidator(network, augmented=False)

    # Answering.

    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        """Give the probabilities [n,J,H,W] of whole images in [0, 1], without cutting tiles."""
        if network.config.data.standardize == "image":
            centred = inputs - inputs.mean((1, 2, 3), keepdim=True)
            # Row by row, as one long sum of float32 loses digits in some runtimes.
            variance = centred.square().mean(3, keepdim=True).mean((1, 2), keepdim=True)
            inputs = centred / variance.sqrt().clamp_min(_LEAST_STD)
        return {"probabilities": tiling.probabilities_of(network, inputs)}

    def export_metadata(self) -> dict[str, Any]:
        return super().export_metadata() | {"mask_values": list(map(value_of, self.masks.codes))}

    def decode(self, network: Network, capsules: Tensor | None, classes: Tensor) -> Tensor:
        """Draw each pixel [n,C,H,W] from the capsule of its class in `classes` [n,H,W] alone."""
        decoder = network.require_decoder()
        assert capsules is not None  # a model with a decoder has capsules
        return decoder((capsules * self.one_hot(classes)[:, 1:, None]).flatten(1, 2))

    def draw(self, network: Network, output: Output, targets: Tensor | None = None) -> Tensor:
        return self.decode(network, output.capsules, output.scores.argmax(1))[:, None]

    # Judging.

    def load_other(self, data: str | InMemory, config: DataConfig, split: str) -> Dataset:
        if isinstance(data, InMemory):
            return load_other_masks(as_arrays(data.content), config, self.spec, split)
        if data in DATASETS and not Path(data).exists():
            raise UserError(f"A model of masks is tested on a path, and {data} is none.")
        return load_other_masks(Path(data), config, self.spec, split)

    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        return _MaskEvaluator(model, augmented=True)

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        return overlap.mean_figures(scored.scores)

    def report(self, scored: Scored, groups: Groups) -> dict[str, Any]:
        return overlap.report(scored.scores, self.spec.classes, groups) | {"unit": self.masks.unit}

    def outcomes(self, scored: Scored) -> Tensor:
        return overlap.parts_of_dice(scored.scores)


def _batch_dice(scores: Tensor, truth: Tensor) -> Tensor:
    """Give the Dice of all the objects' pixels in a batch together, for the training log."""
    found = torch.where(scores == scores.amax(1, keepdim=True), truth.sum(1, keepdim=True), 0)
    both, sizes = (found * truth)[:, 1:].sum(), (found + truth)[:, 1:].sum()
    return (2 * both + 1) / (sizes + 1)


class _WholeImages(Tally):
    """Predicts one whole image or volume at a time. Its "scores" are `overlap`'s counts."""

    def __init__(self, model: Model, augmented: bool) -> None:
        super().__init__()
        self.model, self.augmented = model, augmented

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError("a batch holds only crops, so `read` takes whole images instead")

    def read(self, split: Split, spec: DataSpec, batch_size: int) -> Iterator[int]:
        """Predict each case, and keep its counts and its share of wrong pixels."""
        for index in range(len(split)):
            self._add_case(*cast(MaskSplit, split).case(index), split.keys.device)
            yield 1

    def read_disturbed(
        self, split: Split, spec: DataSpec, batch_size: int, how: Disturbance, amount: float
    ) -> Iterator[int]:
        """Move each mask with its image. All the slices of a volume move alike."""
        for index, key in enumerate(split.keys.cpu()):
            pixels, true = map(torch.tensor, cast(MaskSplit, split).case(index))
            size, keys = (pixels.shape[2], pixels.shape[3]), key.expand(len(pixels))
            pixels = (255 * how.apply(pixels / 255, keys, amount)).round().byte()
            true = how.move_masks(true, keys, amount, size)
            self._add_case(pixels.numpy(), true.numpy(), split.keys.device)
            yield 1

    def _add_case(self, pixels: np.ndarray, true: np.ndarray, device: torch.device) -> None:
        """Predict one image or volume, and keep only its counts of pixels."""
        found, certainty = tiling.predict_classes(
            self.model, pixels, true.shape[1:], self.augmented
        )
        counts = overlap.count_pixels(found, true, len(self.model.spec.classes))
        wrong = 1 - counts[:, 0].sum() / counts[:, 2].sum().clamp_min(1)
        row = {
            "scores": counts,
            "targets": counts[:, 2],
            "loss": wrong if math.isfinite(certainty) else torch.tensor(math.nan),
        }
        self.add_rows({name: value[None].to(device) for name, value in row.items()})


class _MaskValidator(_WholeImages, Validator):
    """Its loss, which breaks ties between checkpoints, is the share of wrong pixels."""

    def compute(self) -> dict[str, float]:
        return overlap.mean_figures(self.column("scores"))


class _MaskEvaluator(_WholeImages, Evaluator):
    def compute(self, groups: Groups) -> dict[str, Any]:
        tiling.require_finite(self.mean("loss"))
        return Segmentation(self.model.spec).report(self.scored, groups)
