"""Cuts a split into batches, and says which samples each training step takes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import AugmentConfig
from capsctl.data.draws import make_keys, shuffled, uniform
from capsctl.data.kinds import kind_of
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Split

__all__ = ["Batch", "Sampler", "class_weights", "plain_batch", "plain_batches", "training_batch"]


def training_batch(
    split: Split, indices: Tensor, keys: Tensor, config: AugmentConfig, spec: DataSpec
) -> Batch:
    """Make an augmented batch. It never waits for the device, so a CUDA graph can hold it."""
    stored, targets = split.take(indices, keys)
    return kind_of(spec).augmented_batch(stored, targets, keys, config)


def plain_batch(split: Split, indices: Tensor, spec: DataSpec) -> Batch:
    """Make a batch that is not augmented, and so is the same every time."""
    indices = indices.to(split.keys.device)
    stored, targets = split.take(indices, split.keys[indices])
    return kind_of(spec).batch(stored, targets)


def plain_batches(split: Split, spec: DataSpec, batch_size: int) -> Iterator[Batch]:
    """Give every sample once, in order and not augmented."""
    for start in range(0, len(split), batch_size):
        yield plain_batch(split, torch.arange(start, min(start + batch_size, len(split))), spec)


def class_weights(labels: Tensor, classes: int) -> Tensor:
    """Give weights [classes] that make each class count equally. Their mean over `labels` is 1."""
    counts = labels.bincount(minlength=classes)
    return len(labels) / ((counts > 0).sum() * counts.clamp_min(1))


class Sampler:
    """Chooses the samples of each training step, from the seed and the step alone.

    If it is `balanced`, it draws with replacement, and each stratum equally often.
    """

    def __init__(self, split: Split, batch_size: int, seed: int, balanced: bool = False) -> None:
        self.batch_size, self.seed, self.samples = batch_size, seed, len(split)
        self.strata = split.strata.repeat(split.repeats)
        self.balanced, self.device = balanced, split.images.device
        self.steps_per_epoch = divide_rounding_up(len(self.strata), batch_size)
        self._epoch = -1

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        """Give the indices and random keys of a step, counted from 0.

        The last step of an epoch may have fewer than the others.
        """
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._keys = make_keys(len(self.strata), "training", self.seed, epoch)
            self._order = (self._epoch_order() % self.samples).to(self.device)
            self._keys = self._keys.to(self.device)
        batch = slice(position * self.batch_size, (position + 1) * self.batch_size)
        return self._order[batch], self._keys[batch]

    def _epoch_order(self) -> Tensor:
        """Give this epoch's indices: each sample once, or drawn so that the classes are even."""
        strata = self.strata.cpu()
        if not self.balanced:
            return shuffled(len(strata), "order", self.seed, self._epoch)
        edges = class_weights(strata, int(strata.max()) + 1)[strata].double().cumsum(0)
        return torch.searchsorted(edges, uniform(self._keys, 1, "sampling")[0] * edges[-1])
