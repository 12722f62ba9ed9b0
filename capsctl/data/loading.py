"""From the `data` section to a data set."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import DataConfig
from capsctl.data.batches import plain_batches
from capsctl.data.kinds import kind_of
from capsctl.data.kinds.loaders import Check, loader_for
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset, LabelSets, Split

_VALUES_MEASURED = 1 << 24
_BYTES_FINGERPRINTED = 1 << 28


def describe_data(config: DataConfig) -> DataSpec:
    """Give the classes and shapes, without loading the images."""
    return loader_for(config).describe()


def load_dataset(config: DataConfig, seed: int, check: Check | None = None) -> Dataset:
    """Load the data of a new run.

    `check` may refuse a spec and a low count of training images before any image is decoded.
    """
    return loader_for(config).load(config.seed_of_splits(seed), check)


def reload_dataset(
    config: DataConfig,
    seed: int,
    spec: DataSpec,
    saved: dict[str, str] | None,
    seen: dict[str, Tensor],
) -> Dataset:
    """Load the data of a run that has begun, with what that run recorded."""
    return loader_for(config).reload(config.seed_of_splits(seed), spec, saved, seen)


def with_statistics(dataset: Dataset) -> Dataset:
    """Add the training images' statistics and fingerprint to a data set's spec."""
    train, spec = dataset.splits["train"], dataset.spec
    sample = _spread(train, _VALUES_MEASURED // (spec.channels * spec.size[0] * spec.size[1]))
    images = torch.cat([batch.images for batch in plain_batches(sample, spec, 1024)])
    facts = kind_of(spec).statistics(images) | {"fingerprint": fingerprint(train)}
    if dataset.assignments is None:  # a named data set keeps the black background of its paper
        facts["fill"] = ()
    return replace(dataset, spec=spec.model_copy(update=facts))


def fingerprint(split: Split) -> str:
    """Hash a split's labels and pixels, so that a later command can tell if they have changed.

    Of a very large set, it takes the pixels of evenly spaced images only.
    """
    digest = hashlib.sha256(split.targets.numpy().tobytes())
    if isinstance(split.scene, LabelSets):
        digest.update(split.scene.sets.numpy().tobytes())
    sample = _spread(split, _BYTES_FINGERPRINTED // split.images[0].numel())
    for rows in sample.rows.split(1024):
        digest.update(split.images[rows].contiguous().numpy().data)
    return digest.hexdigest()[:16]


def _spread(split: Split, most: int) -> Split:
    """Take at most `most` evenly spaced samples."""
    stride = divide_rounding_up(len(split), max(1, most))
    return split.select(torch.arange(0, len(split), stride))
