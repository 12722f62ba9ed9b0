"""Cubes, which are images of any number of bands, read from files as [H,W,bands]."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from capsctl.data.channel_axis import move_channels
from capsctl.data.readers import tiff
from capsctl.data.readers.values import check_size, turned_upright
from capsctl.errors import UserError, some_of

_NAMES_OF_IMAGES = ("images", "image", "x")
_VALUES_A_PIXEL = 16  # so many count as one towards the limit on pixels


def bands_last(
    array: np.ndarray,
    place: str,
    channel_axis: int | None,
    count: int | None = None,
    is_set: bool = False,
) -> np.ndarray:
    """Arrange one cube as [H,W,bands], or with `is_set` many as [N,H,W,bands], without a copy.

    `count` is the number of bands, if a run has fixed it. `place` names the array in messages.
    """
    shape = array.shape[1:] if is_set else array.shape
    if array.dtype.kind not in "buif" or not array.size or len(shape) not in (2, 3):
        wanted = "[N,H,W,bands] or [N,bands,H,W]" if is_set else "[H,W,bands] or [bands,H,W]"
        raise UserError(
            f"{place} is {array.dtype} {list(array.shape)}, and should be real numbers {wanted}. "
            "capsctl takes no volume or series in time as one sample."
        )
    if len(shape) == 2:
        return array[..., None]
    first = array.ndim - 3
    ends = [axis for axis in (first, first + 2) if array.shape[axis] == count]
    if len(ends) == 1 and shape.count(array.shape[ends[0]]) == 1:
        channel_axis = ends[0]
    elif channel_axis is None:
        channel_axis = first + _likely_axis(shape, f"{place} is {list(array.shape)}", first)
    return np.moveaxis(move_channels(array, channel_axis, place, is_set), first, -1)


def _likely_axis(shape: tuple[int, ...], subject: str, first_axis: int) -> int:
    """Tell the bands' axis by its being the odd one beside a square, or by far the shortest."""
    first, middle, last = shape
    if first == middle != last:
        return 2
    if first != middle == last:
        return 0
    if 2 * last <= min(first, middle):
        return 2
    if 2 * first <= min(middle, last):
        return 0
    raise UserError(
        f"{subject}, so it is unclear which axis holds the bands. Set "
        f"data.channel_axis={first_axis} if they come before the rows, or -1 if they come last."
    )


def name_of_cube(arrays: Mapping[str, np.ndarray], path: Path, wanted: str | None) -> str:
    """Pick the array of a file that holds the bands. `wanted` is `data.array`."""
    if wanted and (name := wanted.lower().strip("/").replace("/", "_")) in arrays:
        return name
    most_axes = max((array.ndim for array in arrays.values()), default=0)
    names = [name for name, array in arrays.items() if array.ndim == max(2, most_axes)]
    if len(arrays) == 1:
        return next(iter(arrays))
    usual = [name for name in names if name in _NAMES_OF_IMAGES] or names
    if len(usual) == 1 and not wanted:
        return usual[0]
    listed = some_of((f"{name} {list(array.shape)}" for name, array in arrays.items()), 12)
    raise UserError(
        f"{path} has the arrays {listed or '(none)'}. Set data.array to the one with the bands."
    )


def read_tiff_bands(
    file: IO[bytes], path: Path, channel_axis: int | None, count: int | None
) -> np.ndarray:
    """Read all of a TIFF's bands, whether they are samples of a pixel or pages. None is alpha."""
    import tifffile

    with tifffile.TiffFile(file, _multifile=False) as opened:
        pictures = [series for series in opened.series if not series.keyframe.is_reduced]
        first, *others = pictures or opened.series
        check_size(path, sum(series.size for series in (first, *others)) // _VALUES_A_PIXEL)
        array, axes = first.asarray(maxworkers=1), first.axes
        # Pages that were appended one by one are a series each.
        if others and array.ndim == 2 and all(other.shape == array.shape for other in others):
            array = np.stack([array, *(other.asarray(maxworkers=1) for other in others)])
            axes = "SYX"
        orientation = first.keyframe.tags.valueof("Orientation", 1)
    kept = [axis for axis, size in enumerate(array.shape) if size > 1 or axes[axis] in "YX"]
    array, axes = array.reshape([array.shape[a] for a in kept]), "".join(axes[a] for a in kept)
    if "S" in axes:
        channel_axis, count = axes.index("S"), None
    elif channel_axis is None and array.ndim == 3:
        named = tiff.name_axes(array.shape, axes, None, path)
        channel_axis = next(axis for axis, letter in enumerate(named) if letter not in "YX")
    return turned_upright(bands_last(array, str(path), channel_axis, count), orientation)
