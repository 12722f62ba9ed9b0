"""From the `data` section to a data set."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from capsctl.config.data import DataConfig
from capsctl.data.batches import plain_batches
from capsctl.data.named import load_named, named_spec
from capsctl.data.own.loading import load_own, own_spec, read_catalog
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset, Split

Check = Callable[[DataSpec, int], object]

_VALUES_MEASURED = 1 << 24
_BYTES_FINGERPRINTED = 1 << 28


def describe_data(config: DataConfig) -> DataSpec:
    """Classes and shapes, without loading the images."""
    if config.path is None:
        return named_spec(config)
    return own_spec(config, read_catalog(Path(config.path)))


def load_dataset(
    config: DataConfig,
    seed: int,
    spec: DataSpec | None = None,
    saved: dict[str, str] | None = None,
    check: Check | None = None,
) -> Dataset:
    """`spec` and `saved` are those of a run that has already started.

    `check` may refuse a spec and a low count of training images before any image is decoded.
    """
    if config.path is None:
        return load_named(config, seed)
    catalog = read_catalog(Path(config.path))
    spec = spec or own_spec(config, catalog)
    if check is not None:
        check(spec, min(max(1, len(catalog.items) // 2), config.train_limit or len(catalog.items)))
    return load_own(catalog, config, seed, spec, saved)


def measured(dataset: Dataset) -> Dataset:
    """With the training images' statistics and fingerprint in its spec."""
    train, spec = dataset.splits["train"], dataset.spec
    sample = _spread(train, _VALUES_MEASURED // (spec.channels * spec.size[0] * spec.size[1]))
    images = torch.cat([batch.images for batch in plain_batches(sample, spec.size, 1024)])
    std, mean = torch.std_mean(images, dim=(0, 2, 3), correction=0)
    facts = {
        # Rounded, so that the number of threads cannot change the model.
        "mean": tuple(round(value, 4) for value in mean.tolist()),
        "std": tuple(round(value, 4) for value in std.tolist()),
        "brightness_std": round(images.mean((1, 2, 3)).std(correction=0).item(), 4),
        "fingerprint": fingerprint(train),
    }
    return replace(dataset, spec=spec.model_copy(update=facts))


def fingerprint(split: Split) -> str:
    """Of all the labels, and all the pixels or, in a very large set, an even share of them."""
    digest = hashlib.sha256(split.labels.numpy().tobytes())
    for rows in _spread(split, _BYTES_FINGERPRINTED // split.images[0].numel()).rows.split(1024):
        digest.update(split.images[rows].contiguous().numpy().data)
    return digest.hexdigest()[:16]


def _spread(split: Split, most: int) -> Split:
    return split.select(torch.arange(0, len(split), -(-len(split) // max(1, most))))
