"""Tables whose rows hold the pixels: a column for each (Kaggle's MNIST), or all in one cell."""

import math
import re

import numpy as np

from capsctl.data.own.columns import bare
from capsctl.data.own.numbers import is_number
from capsctl.data.own.rows import Table
from capsctl.errors import UserError

FEWEST_PIXELS = 64
_MOST_OTHER_CELLS = 4  # beside the pixels of a row: its label, id, split and the like
_PIXEL_NAME = re.compile(r"(p[a-z]*|x|\d+x)?\d+(\D\d+)?")  # pixel7, x7, 7, 1x7


def holds_pixels(cells: list[str]) -> bool:
    """Tell whether a row, or one of its first cells, is a long list of numbers."""
    longest = max((cells, *(cell.split() for cell in cells[:20])), key=len)
    if len(longest) < FEWEST_PIXELS:
        return False
    return sum(map(is_number, longest)) >= len(longest) - _MOST_OTHER_CELLS


def _channels_of_square(values: int) -> int | None:
    """Give the channels, 1 or 3, of a square image with this many values, if there is one."""
    for channels in (1, 3):
        if channels * math.isqrt(values // channels) ** 2 == values:
            return channels
    return None


def pixel_columns(table: Table) -> list[int]:
    """Find the columns that hold pixels, of which an ordinary table has none."""
    first = table.rows[0][1]
    if not holds_pixels(first):
        return []
    if len(first) < FEWEST_PIXELS:  # so they are all in one cell
        return [max(range(len(first)), key=lambda at: len(first[at]))]
    if table.has_header:
        return [at for at, name in enumerate(table.header) if _PIXEL_NAME.fullmatch(bare(name))]
    columns = list(range(len(first)))
    if _channels_of_square(len(columns)):
        return columns
    # The label is the first or the last column. The other of the two is a corner pixel, which is
    # either always the same or takes more values than there are classes.
    first_values, last_values = (len(set(table.column(at))) for at in (columns[0], columns[-1]))
    label_is_last = first_values == 1 or 1 < last_values < first_values
    return columns[:-1] if label_is_last else columns[1:]


def read_pixels(table: Table, columns: list[int]) -> np.ndarray:
    """Read the square images in these columns as [N,H,W,C]."""
    values = _numbers(table, columns)
    channels = _channels_of_square(values.shape[1])
    if channels is None:
        raise UserError(
            f"{table.path} has {values.shape[1]:,} pixels in a row, which make no square. "
            "Save the images as an NPZ of [N,H,W]."
        )
    are_whole = not (values % 1).any()
    if are_whole and values.min() >= 0 and 100 < values.max() <= 255:
        values = values.astype(np.uint8)
    side = math.isqrt(values.shape[1] // channels)
    pixel_by_pixel = values.reshape(-1, side, side, channels)
    plane_by_plane = values.reshape(-1, channels, side, side).transpose(0, 2, 3, 1)
    return min(pixel_by_pixel, plane_by_plane, key=_roughness)


def _numbers(table: Table, columns: list[int]) -> np.ndarray:
    """Parse every row's pixels into [N,values]."""
    rows: list[np.ndarray] = []
    for line, cells in table.rows:
        try:
            picked = [cells[at] for at in columns]
            numbers = np.array(picked[0].split() if len(columns) == 1 else picked, np.float32)
            rows.append(numbers.reshape(rows[0].shape) if rows else numbers)
        except (ValueError, IndexError) as error:
            raise UserError(
                f"{table.path}, line {line} has a pixel that is missing or no number."
            ) from error
    return np.stack(rows)


def _roughness(images: np.ndarray) -> float:
    """Measure how much neighbouring pixels differ, which is far more if the order is wrong."""
    sample = images[:100].astype(float)
    return sum(float(np.abs(np.diff(sample, axis=axis)).mean()) for axis in (1, 2))
