"""From a split to batches. B images, K objects in an image."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from capsctl.config.data import AugmentConfig
from capsctl.data.augment import augment, erase
from capsctl.data.draws import make_keys, shuffled, uniform
from capsctl.data.geometry import centre_crop
from capsctl.data.split import Split


class Batch(NamedTuple):
    images: Tensor  # [B,C,H,W] in [0, 1]
    labels: Tensor  # [B,K] class numbers; or for multi-label data, [B,J] of 0 and 1
    parts: Tensor  # [B,K,C,H,W]: each object alone, which is what the decoder should draw


def _overlay(parts: Tensor) -> Tensor:
    return parts[:, 0] if parts.shape[1] == 1 else parts.sum(1).clamp(max=1)


def training_batch(
    split: Split,
    indices: Tensor,
    keys: Tensor,
    config: AugmentConfig,
    size: tuple[int, int],
    fill: Sequence[float] = (),
) -> Batch:
    """A pure function of its tensors, with no synchronisation, so a CUDA graph can hold it."""
    parts, labels = split.take(indices, keys)
    parts = augment(parts.flatten(1, 2) / 255, keys, config, size, fill).unflatten(
        1, parts.shape[1:3]
    )
    images = _overlay(parts)
    return Batch(erase(images, keys, config.erase) if config.erase else images, labels, parts)


def plain_batch(split: Split, indices: Tensor, size: tuple[int, int]) -> Batch:
    """Never augmented, and the same every time."""
    indices = indices.to(split.keys.device)
    parts, labels = split.take(indices, split.keys[indices])
    parts = centre_crop(parts, size) / 255
    return Batch(_overlay(parts), labels, parts)


def plain_batches(split: Split, size: tuple[int, int], batch_size: int) -> Iterator[Batch]:
    """Every sample once, in order."""
    for start in range(0, len(split), batch_size):
        yield plain_batch(split, torch.arange(start, min(start + batch_size, len(split))), size)


def class_weights(labels: Tensor, classes: int) -> Tensor:
    """[classes]: weights that make every class count equally, with a mean of 1 over `labels`."""
    counts = labels.bincount(minlength=classes)
    return len(labels) / ((counts > 0).sum() * counts.clamp_min(1))


class Sampler:
    """Which samples each step trains on, as a function of the seed and the step alone."""

    def __init__(self, split: Split, batch_size: int, seed: int, balanced: bool = False) -> None:
        self.labels, self.batch_size, self.seed = split.labels, batch_size, seed
        self.balanced = balanced
        self.steps_per_epoch = -(-len(split) // batch_size)
        self._epoch = -1

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        """The indices and random keys of a step, counted from 0. An epoch's last may be short."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._keys = make_keys(len(self.labels), "training", self.seed, epoch)
            self._order = self._epoch_order().to(self.labels.device)
            self._keys = self._keys.to(self.labels.device)
        batch = slice(position * self.batch_size, (position + 1) * self.batch_size)
        return self._order[batch], self._keys[batch]

    def _epoch_order(self) -> Tensor:
        labels = self.labels.cpu()
        if not self.balanced:
            return shuffled(len(labels), "order", self.seed, self._epoch)
        edges = class_weights(labels, int(labels.max()) + 1)[labels].double().cumsum(0)
        return torch.searchsorted(edges, uniform(self._keys, 1, "sampling")[0] * edges[-1])
