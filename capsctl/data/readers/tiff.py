"""TIFF files, read as the arrays that their writers meant.

A TIFF is a list of pages. tifffile gathers them into series, and names each axis of a series by a
letter: Y and X are the image's, S runs over the samples of a pixel, and C over channels that have
a page each. Others are depth (Z), time (T), or unnamed (Q and I).
"""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from capsctl.arithmetic import divide_rounding_up
from capsctl.data.readers.values import Values, check_size, turned_upright, with_alpha
from capsctl.errors import UserError

_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What writers call the axes of a bare array of three dimensions, whatever its order.
_DEFAULT_AXES = ("QYX", "IYX", "CYX")
_BANDS_OF_A_PIXEL = 4  # an image with more counts as several towards the limit on pixels


def is_tiff(start: bytes) -> bool:
    """Tell a TIFF or a BigTIFF by its first bytes."""
    return start.startswith(_STARTS)


def read_series(file: IO[bytes], path: Path, channel_axis: int | None) -> Values | None:
    """Read the first image of the first series, with all its channels.

    This gives None for a file that is better left to Pillow.
    """
    import tifffile

    # An OME-TIFF may name other files as its further planes, but each file is a sample of its own.
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        pictures = [series for series in tiff.series if not series.keyframe.is_reduced]
        series, *others = pictures or tiff.series
        axes = name_axes(series.shape, series.axes, channel_axis, path)
        # A microscope gives its channels a palette only to tint them on the screen.
        is_tinted = series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE and "C" in axes
        if not (is_tinted or _holds_plain_numbers(series.keyframe)):
            return None
        array, planes = _read_first_plane(tiff, series, axes, path)
        pages = planes + sum(len(other.pages) for other in others)
        return _as_shown(array, series.keyframe)._replace(pages=pages)


def read_first_page(file: IO[bytes], path: Path) -> Values | None:
    """Read the first page alone, or give None for a file that is better left to Pillow."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        if not _holds_plain_numbers(page):
            return None
        _check_values(
            path, page.imagewidth * page.imagelength * page.imagedepth, page.samplesperpixel
        )
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes,H,W,samples]
        return _as_shown(np.concatenate(list(planes), axis=2), page)


def name_axes(shape: tuple[int, ...], axes: str, channel_axis: int | None, path: Path) -> str:
    """Give a letter for each axis: the file's own, unless the channels must lie elsewhere."""
    if "S" in axes or len(shape) < 3:
        return axes
    if channel_axis is None and _has_channels_last(shape, axes):
        channel_axis = -1
    if channel_axis is None:
        return axes
    if not -len(shape) <= channel_axis < len(shape):
        raise UserError(
            f"{path} holds an array of {list(shape)}, which has no axis {channel_axis}. "
            "Correct data.channel_axis."
        )
    letters = [*"Q" * (len(shape) - 3), "Y", "X"]
    letters.insert(channel_axis % len(shape), "C")
    return "".join(letters)


def _has_channels_last(shape: tuple[int, ...], axes: str) -> bool:
    """Tell an array of [H,W,bands], which is stored as H narrow pages, from a stack of images."""
    if axes[-3:] not in _DEFAULT_AXES:
        return False
    pages, height, width = shape[-3:]
    is_last_far_shorter = 2 * width < min(pages, height)
    is_square_before_last = pages == height != width
    return is_last_far_shorter or is_square_before_last


def _read_first_plane(tiff: Any, series: Any, axes: str, path: Path) -> tuple[np.ndarray, int]:
    """Give [H,W,bands] from the start of each other axis, and how many such planes there are."""
    image_axes = [axes.index(letter) for letter in "YXCS" if letter in axes]
    other_axes = [axis for axis in range(len(axes)) if axis not in image_axes]
    height, width = (series.shape[axes.index(letter)] for letter in "YX")

    # Axes before the image's, such as time, are passed over without decoding all their pages.
    shape = (1,) * min(image_axes) + series.shape[min(image_axes) :]
    page_count = math.prod(shape) // series.keyframe.size
    if not 1 <= page_count <= len(series.pages):  # the pages do not divide the array so
        shape, page_count = series.shape, len(series.pages)
    _check_values(path, height * width, math.prod(shape) // (height * width))
    pages = None if shape == series.shape else range(page_count)
    array = tiff.asarray(key=pages, series=series, maxworkers=1).reshape(shape)

    array = array.transpose(other_axes + image_axes)[(0,) * len(other_axes)]
    return array.reshape(height, width, -1), math.prod(series.shape[axis] for axis in other_axes)


def _check_values(path: Path, pixels: int, bands: int) -> None:
    check_size(path, pixels * divide_rounding_up(bands, _BANDS_OF_A_PIXEL))


def _holds_plain_numbers(page: Any) -> bool:
    """Say no to palettes, CMYK and their like, whose colours Pillow knows how to convert."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    return (
        page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        and page.bitspersample >= 8
        and EXTRASAMPLE.ASSOCALPHA not in page.extrasamples
    )


def _as_shown(array: np.ndarray, page: Any) -> Values:
    """Apply to [H,W,bands] what the tags say of orientation, alpha and which end is white."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    if array.dtype.kind == "c":
        raise ValueError("it holds complex numbers, which capsctl does not read")
    array = turned_upright(array, page.tags.valueof("Orientation", 1))
    full = 2**page.bitspersample - 1 if array.dtype.kind == "u" else 1
    # Writers mark any fourth band as alpha, but a real one is opaque somewhere.
    is_alpha = EXTRASAMPLE.UNASSALPHA in page.extrasamples[-1:] and array[..., -1].max() == full
    values = with_alpha(array) if is_alpha else Values(array)
    if page.photometric != PHOTOMETRIC.MINISWHITE:
        return values
    return values._replace(array=~values.array if array.dtype.kind == "i" else full - values.array)
