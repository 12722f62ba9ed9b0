"""The data sets that `data.name` can name."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from capsctl.config.data import DataConfig
from capsctl.data.draws import make_keys
from capsctl.data.holdout import complement, limited, validation_part
from capsctl.data.images import ImageFormat
from capsctl.data.sources import affnist, mnist, multimnist, smallnorb, svhn
from capsctl.data.sources import cifar as cifar10
from capsctl.data.sources.arrays import Labelled
from capsctl.data.spec import DataSpec, make_spec
from capsctl.data.split import Dataset, Scene, Split


@dataclass(frozen=True)
class Source:
    load: Callable[[DataConfig], dict[str, Labelled]]
    classes: tuple[str, ...]
    channels: int
    side: int
    scene: Callable[[str, Split, DataConfig], Scene] | None = None  # for generated samples
    generated_test: bool = False
    objects: int = 1


SOURCES = {
    "mnist": Source(mnist.load_mnist, mnist.DIGITS, 1, 28),
    "mnist-sample": Source(mnist.load_sample, mnist.DIGITS, 1, 28),
    "fashion-mnist": Source(mnist.load_fashion_mnist, mnist.CLOTHES, 1, 28),
    "cifar10": Source(cifar10.load, cifar10.CLASSES, 3, 32),
    "svhn": Source(svhn.load, mnist.DIGITS, 3, 32),
    "smallnorb": Source(smallnorb.load, smallnorb.CLASSES, 2, 96),
    "affnist": Source(affnist.load_original, mnist.DIGITS, 1, 40, affnist.original_scene),
    "affnist-generated": Source(
        affnist.load_digits, mnist.DIGITS, 1, 40, affnist.generated_scene, generated_test=True
    ),
    "multimnist": Source(
        mnist.load_mnist, mnist.DIGITS, 1, 36, multimnist.scene, generated_test=True, objects=2
    ),
}


def named_spec(config: DataConfig) -> DataSpec:
    """Known without reading any file."""
    source = SOURCES[str(config.name)]
    size = config.image_size or (source.side, source.side)
    return make_spec(config, source.classes, source.channels, size, source.objects)


def load_named(config: DataConfig, seed: int) -> Dataset:
    source, spec = SOURCES[str(config.name)], named_spec(config)
    splits = {}
    for name, (images, labels) in source.load(config).items():
        if source.scene is None:
            images = ImageFormat.of(config, spec).resize_stored(images)
        splits[name] = Split.of(torch.from_numpy(images), torch.from_numpy(labels))

    train = splits["train"]
    if len(held := validation_part(train.labels, config, seed)):
        splits["val"], train = train.select(held), train.select(complement(held, len(train)))
    splits["train"] = limited(train, config.train_limit, seed)
    # Scenes come after the splitting, so that no held-out digit is a training digit's partner.
    if source.scene is not None:
        splits = {
            name: replace(split, scene=source.scene(name, split, config))
            for name, split in splits.items()
        }
    if source.generated_test:
        size, test = config.generated_test_size, splits["test"]
        test = test.select(torch.arange(size) % len(test))
        splits["test"] = replace(test, keys=make_keys(size, "fixed"))
    for name in {"test", "familiar"} & set(splits):
        splits[name] = limited(splits[name], config.test_limit, seed)
    return Dataset(spec, splits)
