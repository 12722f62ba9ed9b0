"""What the readers share: bounded reads of binary arrays, and checks of what was read."""

import gzip
import math
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np

from capsctl import limits
from capsctl.errors import UserError

REPLACE = "Replace it, or delete it to have it downloaded again."


class Labelled(NamedTuple):
    """One split of a named data set, as its files hold it."""

    images: np.ndarray  # uint8 [N,C,H,W]
    labels: np.ndarray  # [N]


def open_maybe_zipped(path: Path) -> IO[bytes]:
    """Open a file, through gzip if it begins as one. Browsers may unzip one and leave its name."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else path.open("rb")


def read_integers(file: IO[bytes], count: int, dtype: str) -> list[int]:
    """Read `count` integers of four bytes each from a file's header."""
    data = file.read(4 * count)
    if len(data) < 4 * count:
        raise ValueError("it ends inside its header")
    return list(np.frombuffer(data, dtype).tolist())


def read_rest(file: IO[bytes], shape: list[int], dtype: str) -> np.ndarray:
    """Read the rest of a file as an array of exactly this shape.

    It reads in chunks, so that memory grows with what is there, and not with what a header claims.
    """
    expected = math.prod(shape) * np.dtype(dtype).itemsize
    if min(shape) < 1 or expected > limits.UNPACKED_BYTES:
        raise ValueError(f"its header gives the impossible size {shape}")
    data = bytearray()
    while chunk := file.read(min(1 << 24, expected + 1 - len(data))):
        data += chunk
    if len(data) < expected:
        raise ValueError(f"it is cut short, with {len(data):,} of {expected:,} bytes")
    if len(data) > expected:
        raise ValueError("it is longer than its header says")
    return np.frombuffer(data, dtype).reshape(shape)


def check_shape(array: np.ndarray, item: tuple[int, ...], path: Path, what: str) -> None:
    """Refuse an array that is not [N,*item]. `what` says what the file should hold."""
    if array.ndim == 0 or array.shape[1:] != item or len(array) == 0:
        raise UserError(
            f"{path} should hold {what}, but has an array of {list(array.shape)}. {REPLACE}"
        )


def checked(images: np.ndarray, labels: np.ndarray, classes: int, path: Path, of: Path) -> Labelled:
    """Pair the labels from the file `path` with the images from `of`, and refuse any mismatch."""
    check_shape(labels, (), path, "labels")
    if len(labels) != len(images):
        raise UserError(
            f"{path} has {len(labels):,} labels for the {len(images):,} images of {of.name}. "
            + REPLACE
        )
    wrong = labels[~np.isin(labels, range(classes))]
    if wrong.size:
        raise UserError(
            f"{path} has the label {wrong[0]}, which is no class of this data. {REPLACE}"
        )
    if images.dtype != np.uint8:
        raise UserError(f"{of} has {images.dtype} pixels, not bytes. {REPLACE}")
    return Labelled(np.ascontiguousarray(images), labels.astype(np.int64))
