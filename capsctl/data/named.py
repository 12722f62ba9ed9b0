"""The data sets that `data.name` can name."""

from dataclasses import replace

import torch

from capsctl.config.data import DataConfig
from capsctl.config.registry import DATASETS
from capsctl.data.draws import make_keys
from capsctl.data.holdout import (
    complement,
    limited,
    stratifying_labels,
    training_subset,
    validation_part,
)
from capsctl.data.images import ImageFormat
from capsctl.data.sources.plugin import plugin_source
from capsctl.data.sources.source import Source
from capsctl.data.spec import DataSpec, make_spec
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError


def _source(config: DataConfig) -> Source:
    """Return the source that `data.name` names. A plug-in's function is called to make one."""
    code = DATASETS[str(config.name)].code()
    return code if isinstance(code, Source) else plugin_source(code, config)


def _spec(config: DataConfig, source: Source) -> DataSpec:
    """Describe the source's data, at `data.image_size` if that is set."""
    size = config.image_size or source.shape[1:]
    spec = make_spec(config, source.classes, source.shape[0], size, source.objects)
    return spec.model_copy(update={"input": source.input})


def named_spec(config: DataConfig) -> DataSpec:
    """Describe a named data set. For a built-in one, this reads no file."""
    return _spec(config, _source(config))


def load_named(config: DataConfig, seed: int) -> Dataset:
    """Load a named data set, cut its validation split, and apply the config's limits."""
    source = _source(config)
    spec = _spec(config, source)
    splits = {}
    for name, (images, labels) in source.load(config).items():
        if source.scene is None:
            images = ImageFormat.of(config, spec).resize_stored(images)
        splits[name] = Split.of(torch.from_numpy(images), torch.from_numpy(labels))

    train = splits["train"]
    if "val" in splits and config.folds is not None:
        raise UserError(f"{config.name} has a validation split of its own. Leave out data.folds.")
    strata = stratifying_labels(train, config)
    if "val" not in splits:
        held_out = validation_part(strata, config, seed)
        if len(held_out) > 0:
            splits["val"] = train.select(held_out)
            train = train.select(complement(held_out, len(train)))
    splits["train"] = training_subset(train, config, seed)

    # A scene is an image made from stored ones, as MultiMNIST's pairs of digits are. Scenes come
    # after the splitting, so that no held-out digit is a training digit's partner.
    if source.scene is not None:
        splits = {
            name: replace(split, scene=source.scene(name, split, config))
            for name, split in splits.items()
        }
    if source.generated_test:  # the stored images take turns, each time with other random draws
        size, test = config.generated_test_size, splits["test"]
        test = test.select(torch.arange(size) % len(test))
        splits["test"] = replace(test, keys=make_keys(size, "fixed"))
    for name in {"test", "familiar"} & set(splits):
        splits[name] = limited(splits[name], config.test_limit, seed)
    return Dataset(spec, splits)
