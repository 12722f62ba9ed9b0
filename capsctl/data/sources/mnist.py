"""MNIST and Fashion-MNIST in IDX files, and the small MNIST sample inside the package."""

import logging
from pathlib import Path

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, md5_of, obtain
from capsctl.data.sources import arrays
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.errors import UserError
from capsctl.files import reading

log = logging.getLogger(__name__)

DIGITS = tuple("0123456789")
CLOTHES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
SAMPLE = Path(__file__).parents[1] / "sample" / "mnist.npz"

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_BASES = {
    "MNIST": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "http://yann.lecun.com/exdb/mnist/",
    ),
    "FashionMNIST": ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
}
# Of the unzipped content, so that copies which were zipped again pass too.
CHECKSUMS = {
    "MNIST": (
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    ),
    "FashionMNIST": (
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
}


def read_idx(path: Path) -> np.ndarray:
    """Two zero bytes, a type (8 for bytes), the rank, big-endian sizes, then the data."""
    with reading(path, "an IDX file", REPLACE), arrays.open_maybe_zipped(path) as file:
        (magic,) = arrays.read_integers(file, 1, ">u4")
        if not 0x801 <= magic <= 0x804:
            raise ValueError("it does not start as one")
        return arrays.read_rest(file, arrays.read_integers(file, magic & 0xFF, ">u4"), "u1")


def _is_original(array: np.ndarray, path: Path, dataset: str, position: int) -> bool:
    """The two data sets have the same file names and shapes, so only content tells them apart."""
    header = np.array([0x800 + array.ndim, *array.shape], ">u4")
    found = md5_of([header.tobytes(), array.data])
    if found == CHECKSUMS[dataset][position]:
        return True
    for name, checksums in CHECKSUMS.items():
        if found in checksums:
            raise UserError(
                f"{path} is really {name}'s {FILES[checksums.index(found)]}, not {dataset}'s "
                f"{FILES[position]}. Replace it, or set data.root."
            )
    return False


def _load(config: DataConfig, dataset: str) -> dict[str, Labelled]:
    remotes = [
        Remote(f"{name}.gz", _BASES[dataset], md5, md5_of_unzipped=True)
        for name, md5 in zip(FILES, CHECKSUMS[dataset], strict=True)
    ]
    paths = obtain(config, f"{dataset}/raw", remotes)
    contents = [read_idx(path) for path in paths]
    altered = [p.name for i, p in enumerate(paths) if not _is_original(contents[i], p, dataset, i)]
    splits = {}
    for split, first in (("train", 0), ("test", 2)):
        images, labels = contents[first : first + 2]
        arrays.check_shape(images, (28, 28), paths[first], "28x28 images")
        splits[split] = arrays.checked(images[:, None], labels, 10, paths[first + 1], paths[first])
    if altered:
        log.warning(f"Not the original {dataset}, by checksum: {', '.join(altered)}.")
    return splits


def load_mnist(config: DataConfig) -> dict[str, Labelled]:
    return _load(config, "MNIST")


def load_fashion_mnist(config: DataConfig) -> dict[str, Labelled]:
    return _load(config, "FashionMNIST")


def load_sample(config: DataConfig) -> dict[str, Labelled]:
    with np.load(SAMPLE) as file:
        return {
            split: Labelled(file[f"{split}_images"][:, None], file[f"{split}_labels"])
            for split in ("train", "test")
        }
