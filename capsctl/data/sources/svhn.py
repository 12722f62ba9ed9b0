"""SVHN's cropped digits, from MATLAB files. The addresses and checksums are torchvision's."""

from pathlib import Path

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, obtain
from capsctl.data.sources import arrays
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.data.sources.mnist import DIGITS
from capsctl.data.sources.source import Source
from capsctl.files import reading


def read(path: Path) -> Labelled:
    """Read one split's file, whose `X` is [32,32,3,N] and `y` is [N,1], with 10 for the digit 0."""
    from scipy.io import loadmat

    with reading(path, "an SVHN file", REPLACE), path.open("rb") as file:
        content = loadmat(file, variable_names=("X", "y"))
        if "X" not in content or "y" not in content:
            raise ValueError("it lacks the arrays X and y")
        images, labels = content["X"].transpose(3, 2, 0, 1), content["y"].ravel()
        labels = np.where(labels == 10, 0, labels)
    arrays.check_shape(images, (3, 32, 32), path, "32x32 colour images")
    return arrays.checked(images, labels, 10, path, path)


def load(config: DataConfig) -> dict[str, Labelled]:
    """Load the training and test splits, without the extra images."""
    from torchvision import datasets

    files = [datasets.SVHN.split_list[split] for split in ("train", "test")]
    remotes = [Remote(name, (url.rpartition("/")[0],), md5) for url, name, md5 in files]
    train, test = obtain(config, "", remotes)
    return {"train": read(train), "test": read(test)}


SVHN = Source(load, DIGITS, (3, 32, 32))
