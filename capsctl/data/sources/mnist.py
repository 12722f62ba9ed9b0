"""MNIST, Fashion-MNIST and KMNIST in IDX files, and the small MNIST sample inside the package."""

import io
import logging
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, md5, obtain
from capsctl.data.sources import arrays
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.data.sources.source import Source
from capsctl.errors import UserError
from capsctl.files import reading

log = logging.getLogger(__name__)

DIGITS = tuple("0123456789")
CLOTHES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
HIRAGANA = ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo")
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
    "KMNIST": ("http://codh.rois.ac.jp/kmnist/dataset/kmnist/",),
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
# KMNIST's published checksums are of the zipped files.
KMNIST_CHECKSUMS = (
    "bdb82020997e1d708af4cf47b453dcf7",
    "e144d726b3acfaa3e44228e80efcd344",
    "5c965bf0a639b31b8f53240b1b52f4d7",
    "7320c461ea6c1c855c0b718fb2a4b134",
)


def read_idx(path: Path, content: IO[bytes] | None = None) -> np.ndarray:
    """Read the array of an IDX file, or of its `content` if that is already open.

    The format is two zero bytes, a type (8 for bytes), the rank, big-endian sizes, then the data.
    """
    with reading(path, "an IDX file", REPLACE), content or arrays.open_maybe_zipped(path) as file:
        (magic,) = arrays.read_integers(file, 1, ">u4")
        if not 0x801 <= magic <= 0x804:
            raise ValueError("it does not start as one")
        rank = magic & 0xFF
        shape = arrays.read_integers(file, rank, ">u4")
        return arrays.read_rest(file, shape, "u1")


def _is_original(array: np.ndarray, path: Path, dataset: str, position: int) -> bool:
    """Say whether a file is the data set's own, and refuse one that is known to be another.

    `position` is its place in `FILES`. The data sets have the same file names and shapes, so only
    checksums tell them apart.
    """
    header = np.array([0x800 + array.ndim, *array.shape], ">u4")
    of_content = md5(io.BytesIO(header.tobytes() + array.tobytes()))
    known = CHECKSUMS | {"KMNIST": KMNIST_CHECKSUMS}
    with path.open("rb") as file:
        digests = {of_content, md5(file)}
    if known[dataset][position] in digests:
        return True
    for name, checksums in known.items():
        for digest in digests & set(checksums):
            raise UserError(
                f"{path} is really {name}'s {FILES[checksums.index(digest)]}, not {dataset}'s "
                f"{FILES[position]}. Replace it, or set data.root."
            )
    return dataset == "KMNIST" and path.suffix != ".gz"  # unzipped, it has no known checksum


def _load(dataset: str, config: DataConfig) -> dict[str, Labelled]:
    """Load MNIST, FashionMNIST or KMNIST, and warn of files that have been altered."""
    remotes = [
        Remote(f"{name}.gz", _BASES[dataset], digest, md5_of_unzipped=dataset in CHECKSUMS)
        for name, digest in zip(FILES, CHECKSUMS.get(dataset, KMNIST_CHECKSUMS), strict=True)
    ]
    paths = obtain(config, f"{dataset}/raw", remotes)
    contents = [read_idx(path) for path in paths]
    altered = [
        path.name
        for position, path in enumerate(paths)
        if not _is_original(contents[position], path, dataset, position)
    ]
    splits = as_splits(contents, paths, len(DIGITS))
    if altered:
        log.warning(f"Not the original {dataset}, by checksum: {', '.join(altered)}.")
    return splits


def as_splits(contents: list[np.ndarray], paths: list[Path], classes: int) -> dict[str, Labelled]:
    """Pair the arrays of four IDX files, in the order of `FILES`, as training and test splits."""
    splits = {}
    for split, at in (("train", 0), ("test", 2)):
        images, labels = contents[at : at + 2]
        arrays.check_shape(images, (28, 28), paths[at], "28x28 images")
        splits[split] = arrays.checked(images[:, None], labels, classes, paths[at + 1], paths[at])
    return splits


def load_sample(config: DataConfig) -> dict[str, Labelled]:
    """Load the sample of MNIST that ships inside the package."""
    with np.load(SAMPLE) as file:
        return {
            split: Labelled(file[f"{split}_images"][:, None], file[f"{split}_labels"])
            for split in ("train", "test")
        }


def _load_padded(config: DataConfig) -> dict[str, Labelled]:
    """Load MNIST with each digit in the middle of a 40x40 canvas."""
    margins = ((0, 0), (0, 0), (6, 6), (6, 6))
    splits = _load("MNIST", config).items()
    return {name: Labelled(np.pad(images, margins), labels) for name, (images, labels) in splits}


MNIST = Source(partial(_load, "MNIST"), DIGITS, (1, 28, 28))
MNIST_40 = Source(_load_padded, DIGITS, (1, 40, 40))
MNIST_SAMPLE = Source(load_sample, DIGITS, (1, 28, 28))
FASHION_MNIST = Source(partial(_load, "FashionMNIST"), CLOTHES, (1, 28, 28))
KMNIST = Source(partial(_load, "KMNIST"), HIRAGANA, (1, 28, 28))


def load_with_familiar(config: DataConfig) -> dict[str, Labelled]:
    """Load MNIST with its test digits twice: as "test", to be altered, and as "familiar"."""
    digits = MNIST.load(config)
    return digits | {"familiar": digits["test"]}
