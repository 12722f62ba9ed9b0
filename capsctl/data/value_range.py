"""Which stored values mean black and white."""

from collections.abc import Iterable

import numpy as np

Range = tuple[float, float]

_USUAL = ((0, 1), (0, 255), (0, 65535), (-1, 1), (-128, 127))
_VALUES_AN_IMAGE = 50_000


def find_range(images: Iterable[np.ndarray]) -> Range:
    """One range for all of them, which no-data values and a few hot pixels do not move."""
    samples = [a.ravel()[:: a.size // _VALUES_AN_IMAGE | 1].astype(np.float64) for a in images]
    samples = [np.sort(values[np.isfinite(values)]) for values in samples]
    everything = np.concatenate([np.empty(0), *samples])
    lowest, highest = _without_no_data(everything) if len(everything) else (0, 0)
    ends = []
    for values in samples:
        if len(values := values[(values >= lowest) & (values <= highest)]):
            skipped = min(max(2, len(values) // 1000), len(values) // 20)
            ends.append((values[skipped], values[-1 - skipped]))
    if not ends:
        return 0.0, 1.0
    low = np.quantile([end[0] for end in ends], 0.02, method="nearest")
    high = np.quantile([end[1] for end in ends], 0.98, method="nearest")
    if low == high:  # almost nothing but background
        low, high = lowest, highest
    for black, white in _USUAL:
        slack = 0.1 * (white - black)
        if black - slack <= low and high <= white + slack and high - low > 5 * slack:
            return float(black), float(white)
    return (
        (float(low), float(high)) if low < high else (min(0.0, float(low)), max(1.0, float(high)))
    )


def _without_no_data(values: np.ndarray) -> Range:
    """Less a value at either end that lies far from all the others, as -9999 or 65535 does."""
    levels = np.unique(values)
    for _ in range(3):
        if len(levels) < 8:  # a mask's few levels are all real
            break
        low, high = np.quantile(levels[1:-1], [0.01, 0.99], method="nearest")
        reach = 2 * (high - low)
        levels = levels[
            int(levels[1] - levels[0] > reach) : len(levels) - int(levels[-1] - levels[-2] > reach)
        ]
    return levels[0], levels[-1]


def to_8_bits(values: np.ndarray, value_range: Range) -> np.ndarray:
    """What lies outside the range is clipped, and what is no number is black."""
    low, high = value_range
    floats = np.nan_to_num(values.astype(np.promote_types(values.dtype, np.float32)), nan=low)
    return ((floats.clip(low, high) - low) * (255 / (high - low or 1))).round().astype(np.uint8)


def first_range(low: float, high: float) -> Range:
    """Format 1's rule: the first of 0-1, 0-255 and 0-65535 that holds the values, or their own."""
    if low < 0:
        return low, high
    return 0, next((full for full in (1, 255, 65535) if high <= full), high)
