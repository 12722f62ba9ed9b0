"""Which stored values mean black and white."""

from collections.abc import Iterable

import numpy as np

Range = tuple[float, float]

_USUAL_RANGES = ((0, 1), (0, 255), (0, 65535), (-1, 1), (-128, 127))
_VALUES_AN_IMAGE = 50_000  # about as many as are looked at
_MOST_NO_DATA_LEVELS = 3  # at each end
_FEWEST_LEVELS = 8  # an image with fewer is a mask, whose levels are all real


def find_range(images: Iterable[np.ndarray]) -> Range:
    """Find one range for all the images, which no-data values and a few hot pixels do not move."""
    samples = [_sorted_sample(image) for image in images]
    if not any(len(sample) for sample in samples):
        return 0.0, 1.0
    lowest, highest = _extremes_without_no_data(np.concatenate(samples))
    samples = [sample[(sample >= lowest) & (sample <= highest)] for sample in samples]
    darkest, brightest = np.transpose([_ends(sample) for sample in samples if len(sample)])
    low = float(np.quantile(darkest, 0.02, method="nearest"))
    high = float(np.quantile(brightest, 0.98, method="nearest"))
    if low == high:  # almost nothing but background
        low, high = float(lowest), float(highest)

    for black, white in _USUAL_RANGES:
        slack = 0.1 * (white - black)
        lies_within = black - slack <= low and high <= white + slack
        fills_half = high - low > 5 * slack
        if lies_within and fills_half:
            return float(black), float(white)
    if low < high:
        return low, high
    return min(0.0, low), max(1.0, high)


def _sorted_sample(image: np.ndarray) -> np.ndarray:
    """Take finite values from all over an image, and sort them."""
    step = image.size // _VALUES_AN_IMAGE | 1  # odd, so that it does not keep to even columns
    values = image.ravel()[::step].astype(np.float64)
    return np.sort(values[np.isfinite(values)])


def _ends(sample: np.ndarray) -> Range:
    """Give the ends of sorted values, less the most extreme 0.1%, or two of a small image."""
    skipped = min(max(2, len(sample) // 1000), len(sample) // 20)
    return sample[skipped], sample[-1 - skipped]


def _extremes_without_no_data(values: np.ndarray) -> Range:
    """Give the extremes, less a value that lies far from all others, as -9999 or 65535 does."""
    levels = np.unique(values)
    for _ in range(_MOST_NO_DATA_LEVELS):
        if len(levels) < _FEWEST_LEVELS:
            break
        low, high = np.quantile(levels[1:-1], [0.01, 0.99], method="nearest")
        far = 2 * (high - low)
        if levels[1] - levels[0] > far:
            levels = levels[1:]
        if levels[-1] - levels[-2] > far:
            levels = levels[:-1]
    return levels[0], levels[-1]


def to_8_bits(values: np.ndarray, value_range: Range) -> np.ndarray:
    """Scale the range to 0-255. What lies outside it is clipped, and what is no number is black."""
    low, high = value_range
    floats = np.nan_to_num(values.astype(np.promote_types(values.dtype, np.float32)), nan=low)
    return ((floats.clip(low, high) - low) * (255 / (high - low or 1))).round().astype(np.uint8)


def first_range(low: float, high: float) -> Range:
    """Apply format 1's rule: the first of 0-1, 0-255 and 0-65535 that holds these, or their own."""
    if low < 0:
        return low, high
    return 0, next((full for full in (1, 255, 65535) if high <= full), high)
