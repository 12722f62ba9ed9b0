"""smallNORB (LeCun, Huang and Bottou, 2004), with the stereo pair as two channels."""

from pathlib import Path

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, obtain
from capsctl.data.sources import arrays
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.data.sources.source import Source
from capsctl.errors import UserError
from capsctl.files import reading

CLASSES = ("animal", "human", "airplane", "truck", "car")

_BASES = (
    "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",
    "https://cs.nyu.edu/~yann/data/norb-v1.0-small/",
)
_TRAIN = "smallnorb-5x46789x9x18x6x2x96x96-training"
_TEST = "smallnorb-5x01235x9x18x6x2x96x96-testing"
REMOTES = [
    Remote(f"{_TRAIN}-dat.mat.gz", _BASES, "66054832f9accfe74a0f4c36a75bc0a2"),
    Remote(f"{_TRAIN}-cat.mat.gz", _BASES, "23c8b86101fbf0904a000b43d3ed2fd9"),
    Remote(f"{_TRAIN}-info.mat.gz", _BASES, "51dee1210a742582ff607dfd94e332e3"),
    Remote(f"{_TEST}-dat.mat.gz", _BASES, "e4ad715691ed5a3a5f138751a4ceb071"),
    Remote(f"{_TEST}-cat.mat.gz", _BASES, "5aa791cd7e6016cf957ce9bdb93b8603"),
    Remote(f"{_TEST}-info.mat.gz", _BASES, "a9454f3864d7fd4bb3ea7fc3eb84924e"),
]
_TYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}


def read_matrix(path: Path) -> np.ndarray:
    """Read the array of a NORB file, which despite its suffix is not in MATLAB's format.

    It has a little-endian type, the rank, at least three sizes, and then the data.
    """
    with reading(path, "a NORB file", REPLACE), arrays.open_maybe_zipped(path) as file:
        magic, rank = arrays.read_integers(file, 2, "<i4")
        if magic not in _TYPES or not 1 <= rank <= 4:
            raise ValueError("it does not start as one")
        shape = arrays.read_integers(file, max(3, rank), "<i4")[:rank]
        return arrays.read_rest(file, shape, _TYPES[magic])


def _read(dat: Path, cat: Path, info: Path, viewpoints: str) -> tuple[Labelled, np.ndarray]:
    """Read one split, and a mask [N] of its images whose viewpoint training may see."""
    images, views = read_matrix(dat), read_matrix(info)
    arrays.check_shape(images, (2, 96, 96), dat, "pairs of 96x96 images")
    arrays.check_shape(views, (4,), info, "instance, elevation, azimuth and lighting")
    labelled = arrays.checked(images, read_matrix(cat), len(CLASSES), cat, dat)
    if len(views) != len(images):
        raise UserError(f"{info} has {len(views):,} rows for {len(images):,} images. {REPLACE}")
    elevation, azimuth = views[:, 1], 10 * views[:, 2]  # an index from 0 to 8; degrees
    is_low = elevation < 3
    is_frontal = (azimuth + 60) % 360 <= 100  # from -60 to 40 degrees
    familiar = is_low if viewpoints == "novel-elevation" else is_frontal
    if viewpoints != "all" and len(np.unique(familiar)) < 2:
        raise UserError(f"{info} lacks the viewpoints that {viewpoints} needs. {REPLACE}")
    return labelled, familiar


def _aliased(split: Labelled, size: tuple[int, int]) -> Labelled:
    """Resize as TensorFlow 1's bilinear method does: pixel i samples i * scale, with no filter."""
    images = split.images
    for axis, side in zip((2, 3), size, strict=True):
        at = np.arange(side) * images.shape[axis] / side
        before = at.astype(int)
        after = np.minimum(before + 1, images.shape[axis] - 1)
        share = (at - before).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        first = images.take(before, axis)
        if share.any():
            images = first + share * (images.take(after, axis) - first.astype("f4"))
        else:  # whole pixels need no floats, which would take four times the memory
            images = first
    return Labelled(images.round().astype(np.uint8), split.labels)


def load(config: DataConfig) -> dict[str, Labelled]:
    """Load the splits. With novel viewpoints, the test images of the others are "familiar"."""
    paths = obtain(config, "smallNORB", REMOTES)
    train, seen = _read(paths[0], paths[1], paths[2], config.viewpoints)
    test, familiar = _read(paths[3], paths[4], paths[5], config.viewpoints)
    if config.image_size and not config.antialias:
        train, test = _aliased(train, config.image_size), _aliased(test, config.image_size)
    if config.viewpoints == "all":
        return {"train": train, "test": test}
    parts = {"train": (train, seen), "test": (test, ~familiar), "familiar": (test, familiar)}
    return {name: Labelled(s.images[keep], s.labels[keep]) for name, (s, keep) in parts.items()}


SMALLNORB = Source(load, CLASSES, (2, 96, 96))
