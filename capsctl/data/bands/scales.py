"""Chooses a run's bands, gives each a scale of its own, and applies those. C bands are read."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from capsctl import limits
from capsctl.config.data import DataConfig
from capsctl.data.bands.spec import BandSpec
from capsctl.errors import UserError

_USUAL_NO_DATA = (-99999, -32768, -32767, -9999, 32767, 65535)
_HUGE = 1e30  # the extremes of floats mark missing data too
_MARGIN = 0.1  # of a band's range, added at each end for new images that go a little further
_VALUES_AT_ONCE = 1 << 20
_MOST_CLIPPED = 0.25  # a larger share of values at black or white suggests other units


def choose_bands(count: int, config: DataConfig) -> BandSpec:
    """Begin the spec of a new run whose files have `count` bands."""
    numbers = config.bands if isinstance(config.bands, tuple) else tuple(range(1, count + 1))
    if max(numbers) > count:
        raise UserError(
            f"data.bands names band {max(numbers)}, but the data has {count}, counted from 1. "
            "If another axis holds the bands, set data.channel_axis."
        )
    if len(numbers) > limits.CHANNELS:
        raise UserError(
            f"The data has {count:,} bands, and a model takes up to {limits.CHANNELS:,}. List "
            "some in data.bands, or set data.channel_axis if another axis holds them."
        )
    shown = config.shown_bands or _usual_shown(numbers)
    if unread := set(shown) - set(numbers):
        raise UserError(f"data.shown_bands names band {min(unread)}, which is not read.")
    ranges = (config.value_range,) * len(numbers) if config.value_range else ()
    return BandSpec(count=count, numbers=numbers, shown=shown, ranges=ranges)


def _usual_shown(numbers: tuple[int, ...]) -> tuple[int, int, int]:
    """Show three bands in their order, or else one from each third, with the last as red."""
    if len(numbers) == 3:
        return numbers[0], numbers[1], numbers[2]
    red, green, blue = (numbers[len(numbers) * sixths // 6] for sixths in (5, 3, 1))
    return red, green, blue


def as_runs(numbers: Iterable[int]) -> str:
    """Write band numbers as `data.bands` takes them, as in "1-3,7"."""
    runs = []
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(runs)


def named(numbers: Sequence[int]) -> str:
    """Name bands for a message, as in "band 3" or "bands 1-3,7"."""
    return f"{'band' if len(numbers) == 1 else 'bands'} {as_runs(numbers)}"


def leaving_out(unwanted: Sequence[int], spec: BandSpec) -> str:
    """Write the setting that reads all of a run's bands but these."""
    return f"'data.bands=[{as_runs(n for n in spec.numbers if n not in unwanted)}]'"


def numbers_where(chosen: np.ndarray, spec: BandSpec) -> list[int]:
    """Give the numbers of the bands that booleans [C] choose."""
    return list(itertools.compress(spec.numbers, chosen))


def marks_no_data(values: np.ndarray) -> np.ndarray:
    """Say of each value whether it is one that files commonly hold where nothing was measured."""
    floats = values.astype(np.float64)
    return np.isin(floats, _USUAL_NO_DATA) | (np.abs(floats) > _HUGE)


def in_chunks(array: np.ndarray) -> list[slice]:
    """Cut an array's first axis into parts so small that copying one costs little memory."""
    step = max(1, _VALUES_AT_ONCE * len(array) // max(1, array.size))
    return [slice(start, start + step) for start in range(0, len(array), step)]


def with_ranges(spec: BandSpec, training: Iterable[np.ndarray]) -> BandSpec:
    """Add each band's range, from the extremes of finite training values [...,C].

    No-data values such as -9999 do not count, unless the band would be constant without them.
    """
    ends = np.full((2, 2, len(spec.numbers)), np.inf)  # of all values and of the measured ones
    ends[:, 1] = -np.inf
    for array in training:
        for part in in_chunks(array):
            values = array[part].reshape(-1, array.shape[-1]).astype(np.float64)
            counted = (np.ones_like(values, bool), ~marks_no_data(values))
            for (low, high), counts in zip(ends, counted, strict=True):
                np.minimum(low, values.min(0, where=counts, initial=np.inf), out=low)
                np.maximum(high, values.max(0, where=counts, initial=-np.inf), out=high)
    of_all, of_measured = ends
    low, high = np.where(of_measured[0] < of_measured[1], of_measured, of_all)
    if not np.isfinite(low).all():
        raise UserError("No training image can be read, so the bands have no scale.")
    if (low == high).all():
        raise UserError("Every band is constant in the training data, so nothing can be learned.")
    margin = _MARGIN * (high - low)
    ranges = zip((low - margin).tolist(), (high + margin).tolist(), strict=True)
    return spec.model_copy(update={"ranges": tuple(ranges)})


def constant_bands_warning(spec: BandSpec) -> str | None:
    """Word a warning of the bands that hold one value throughout the training data, if any do."""
    low, high = np.transpose(spec.ranges)
    if not (constant := numbers_where(low == high, spec)):
        return None
    return (
        f"The training data is constant in {named(constant)}, which the model will ignore. "
        f"{leaving_out(constant, spec)} reads only the others."
    )


def require_count(cube: np.ndarray, spec: BandSpec, place: str) -> None:
    """Refuse [H,W,bands] of another number of bands, in which each would mean something else."""
    if cube.shape[2] != spec.count:
        raise UserError(
            f"{place} is {cube.shape[0]}x{cube.shape[1]} with {cube.shape[2]} band(s), and this "
            f"run's images have {spec.count}. Give images with the same bands, in the same order."
        )


def finite_bands(cube: np.ndarray, spec: BandSpec, place: str) -> np.ndarray:
    """Take the run's bands [H,W,C] from all of a file's, and refuse values that are no numbers."""
    require_count(cube, spec, place)
    values = cube[..., spec.places]
    is_missing = ~np.isfinite(values)
    if is_missing.any():
        raise UserError(
            f"{place} has NaN or infinite values in "
            f"{named(numbers_where(is_missing.any((0, 1)), spec))}, at {is_missing.any(2).sum():,} "
            "of its pixels. Fill them in, or train on the other bands with data.bands."
        )
    return values


def grey_levels(values: np.ndarray, spec: BandSpec) -> np.ndarray:
    """Scale each band of [...,C] from its range to 0-255, in float32, and clip what lies outside.

    NaN becomes 0. A band that was constant in training is always in the middle.
    """
    low, high = np.transpose(spec.ranges)
    gain = np.divide(255, high - low, out=np.zeros_like(low), where=low < high)
    levels = (values.clip(low, high) - (low + high) / 2) * gain + 127.5
    return np.nan_to_num(levels.clip(0, 255).astype(np.float32), copy=False)


def clipping_warning(levels: np.ndarray) -> str | None:
    """Word a warning if many of these grey levels lay outside the ranges of their bands."""
    clipped = sum(np.isin(levels[part], (0, 255)).sum() for part in in_chunks(levels))
    if (share := clipped / levels.size) <= _MOST_CLIPPED:
        return None
    return (
        f"{share:.0%} of the values lie outside the ranges of their bands, and are clipped. Unless "
        "they mark missing data, they are in other units than the run expects."
    )
