"""How much of an image a decoder draws, beyond what its class alone would say."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, cast

import torch
from torch.nn import functional as F

from capsctl.data.split import Batch

if TYPE_CHECKING:
    from capsctl.models import Network, Output
    from capsctl.models.ensemble import Model
    from capsctl.tasks.base import Task


class ExplainedVariance:
    """Sums up the share of the variance within a class that the decoder's pictures explain.

    1 is perfect, and 0 is as good as the class's average image. That average is a least-squares
    fit of the pixels to the decoder's mask, which also suits sets of labels, or no classes at all.
    """

    def __init__(self, task: Task, model: Model) -> None:
        self.task = task
        self.network = cast("Network", model) if model.can_draw else None
        self.count, self.error, self.squares = 0, 0.0, 0.0
        # Sums of products over the samples. The mask gets one more column, which is always 1.
        columns, pixels = len(task.capsule_names) + 1, task.spec.channels * prod(task.spec.size)
        self.mask_mask = torch.zeros(columns, columns, dtype=torch.float64)
        self.mask_pixel = torch.zeros(columns, pixels if self.network else 0, dtype=torch.float64)

    def add(self, batch: Batch, output: Output) -> None:
        """Take in one batch, with what the network made of it."""
        if self.network is None:
            return
        drawn = self.task.draw(self.network, output, batch.targets)
        mask = self.task.decoder_mask(batch.targets)
        parts = self.network.drawing_scale.to_drawn(batch.parts)
        if drawn.shape != parts.shape:  # pairs from a file, whose objects are not known apart
            drawn, mask = drawn.sum(1, keepdim=True).clamp(max=1), mask.any(1, keepdim=True)
        pixels = parts.flatten(0, 1).flatten(1).cpu().double()
        mask = F.pad(mask.flatten(0, 1).cpu().double(), (0, 1), value=1)
        self.count += len(pixels)
        self.error += float((drawn - parts).square().sum())
        self.squares += float(pixels.square().sum())
        self.mask_mask += mask.T @ mask
        self.mask_pixel += mask.T @ pixels

    def share(self) -> float | None:
        """Give the share, or None if there is no decoder or no class has two different images."""
        if self.network is None:
            return None
        averages = torch.linalg.pinv(self.mask_mask, hermitian=True) @ self.mask_pixel
        within = self.squares - float((averages * self.mask_pixel).sum())
        # An average lies closer to its own few images than to new ones.
        degrees_of_freedom = self.count - int(
            torch.linalg.matrix_rank(self.mask_mask, hermitian=True)
        )
        if degrees_of_freedom < 1 or within <= 1e-9 * self.squares:
            return None
        return 1 - (self.error / self.count) / (within / degrees_of_freedom)

    def figures(self) -> dict[str, float | None]:
        """Give the share as a part of a report, or nothing if there is no decoder."""
        return {} if self.network is None else {"explained_variance": self.share()}
