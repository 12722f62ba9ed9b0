"""An image's numbers as its file stores them, before they are scaled to 8 bits."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsctl import limits
from capsctl.errors import UserError


class Window(NamedTuple):
    """The values that a file itself asks to be shown as black and white."""

    black: float
    white: float
    # If there is one, the values pass through it first, and black and white are of its output.
    curve: Callable[[np.ndarray], np.ndarray] | None = None


class Values(NamedTuple):
    """An image that Pillow cannot hold as it is, with what its file says about showing it."""

    array: np.ndarray  # [H,W,bands] of any number type
    alpha: np.ndarray | None = None  # uint8 [H,W]
    window: Window | None = None
    inverted: bool = False  # dark and light are swapped after scaling
    pages: int = 1  # the file's pages or frames, of which this is the first
    place: str = "An image"  # what messages call it, if it lies in no file of its own


def with_alpha(array: np.ndarray) -> Values:
    """Take the last band of [H,W,bands] for alpha."""
    alpha = array[..., -1]
    opaque = np.iinfo(array.dtype).max if array.dtype.kind == "u" else max(1, alpha.max())
    return Values(array[..., :-1], (alpha * (255 / opaque)).round().astype(np.uint8))


def turned_upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Turn and mirror [H,W,bands] as an EXIF or TIFF orientation from 1 to 8 asks."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    return array


def check_size(path: Path, pixels: int) -> None:
    """Refuse an image from its header, before decoding it fills the memory."""
    if pixels > limits.IMAGE_PIXELS:
        raise UserError(
            f"{path} is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down."
        )
