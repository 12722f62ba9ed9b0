"""EMNIST (Cohen et al. 2017), from its IDX files or straight from NIST's archive of them."""

import gzip
import string
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, find_local, obtain
from capsctl.data.sources import mnist
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.data.sources.source import Source
from capsctl.files import reading

ARCHIVE = Remote(
    "gzip.zip",
    ("https://biometrics.nist.gov/cs_links/EMNIST/",),
    "58c8d27c78d21e728a6bc7b3cc06412e",
)
_FOLDER = "EMNIST/raw"
# A small letter has a class of its own only where it does not look like its capital.
_BALANCED = tuple(string.digits + string.ascii_uppercase + "abdefghnqrt")
_LETTERS = tuple(string.ascii_lowercase)


def _read(config: DataConfig, name: str) -> tuple[np.ndarray, Path]:
    """Read one IDX file, on its own or from the archive, and give its array and its path."""
    if path := find_local(config, _FOLDER, name, f"{name}.gz", f"gzip/{name}.gz"):
        return mnist.read_idx(path), path
    (path,) = obtain(config, _FOLDER, [ARCHIVE], f" It is needed for {name}.")
    with reading(path, "EMNIST's archive", REPLACE), zipfile.ZipFile(path) as archive:
        content = cast(IO[bytes], gzip.open(archive.open(f"gzip/{name}.gz")))  # noqa: SIM115
        return mnist.read_idx(path / name, content), path / name


def _load(part: str, config: DataConfig) -> dict[str, Labelled]:
    """Load the part "balanced" or "letters"."""
    files = [_read(config, f"emnist-{part}-{name.replace('t10k', 'test')}") for name in mnist.FILES]
    contents = [array for array, _ in files]
    paths = [path for _, path in files]
    if part == "letters":  # its labels, in every second file, count from 1
        contents[1::2] = [labels.astype(np.int64) - 1 for labels in contents[1::2]]
    splits = mnist.as_splits(contents, paths, len(_LETTERS if part == "letters" else _BALANCED))
    # EMNIST stores an image column by column, where MNIST stores it row by row.
    return {name: Labelled(x.swapaxes(2, 3).copy(), y) for name, (x, y) in splits.items()}


BALANCED = Source(partial(_load, "balanced"), _BALANCED, (1, 28, 28))
LETTERS = Source(partial(_load, "letters"), _LETTERS, (1, 28, 28))
