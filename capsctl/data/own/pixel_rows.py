"""Tables whose rows hold the pixels: a column for each (Kaggle's MNIST), or all in one cell."""

import math
import re

import numpy as np

from capsctl.data.own.cells import Table
from capsctl.data.own.columns import bare, is_number
from capsctl.errors import UserError

FEWEST_PIXELS = 64


def holds_pixels(cells: list[str]) -> bool:
    numbers = max((cells, *(cell.split() for cell in cells[:20])), key=len)
    return len(numbers) >= FEWEST_PIXELS and sum(map(is_number, numbers)) >= len(numbers) - 4


def _channels(count: int) -> int:
    """Of a square image with this many values, or 0."""
    return next((c for c in (1, 3) if c * math.isqrt(count // c) ** 2 == count), 0)


def pixel_columns(table: Table) -> list[int]:
    first = table.rows[0][1]
    if not holds_pixels(first):
        return []
    if len(first) < FEWEST_PIXELS:
        return [max(range(len(first)), key=lambda at: len(first[at]))]
    if table.has_header:
        return [
            at
            for at, name in enumerate(table.header)
            if re.fullmatch(r"(p[a-z]*|x|\d+x)?\d+(\D\d+)?", bare(name))
        ]
    # The label is the first or the last column. An image's corner pixel hardly varies.
    if _channels(len(first)):
        return list(range(len(first)))
    head, tail = (len(set(table.column(at))) for at in (0, len(first) - 1))
    label_is_last = head == 1 or 1 < tail < head
    return list(range(len(first) - 1) if label_is_last else range(1, len(first)))


def read_pixels(table: Table, columns: list[int]) -> np.ndarray:
    """[N,H,W,C], square."""
    rows: list[np.ndarray] = []
    for line, cells in table.rows:
        try:
            picked = (
                cells[columns[0]].split() if len(columns) == 1 else [cells[at] for at in columns]
            )
            rows.append(np.array(picked, np.float32).reshape(len(rows[0]) if rows else -1))
        except (ValueError, IndexError) as error:
            raise UserError(
                f"{table.path}, line {line} has a pixel that is missing or no number."
            ) from error
    values = np.stack(rows)
    if not (channels := _channels(values.shape[1])):
        raise UserError(
            f"{table.path} has {values.shape[1]:,} pixels in a row, which make no square. "
            "Save the images as an NPZ of [N,H,W]."
        )
    if values.min() >= 0 and 100 < values.max() <= 255 and not (values % 1).any():
        values = values.astype(np.uint8)
    side = math.isqrt(values.shape[1] // channels)
    orders = (
        values.reshape(-1, side, side, channels),
        values.reshape(-1, channels, side, side).transpose(0, 2, 3, 1),
    )
    # Colours are pixel by pixel or plane by plane. The wrong reading is far less smooth.
    return min(
        orders,
        key=lambda x: sum(np.abs(np.diff(x[:100].astype(float), axis=a)).mean() for a in (1, 2)),
    )
