"""Reads a table that is mostly numbers, as people and instruments save them.

N rows of M columns.
"""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsctl import limits
from capsctl.data.own.cells import read_cells
from capsctl.data.own.numbers import finite_number
from capsctl.data.own.rows import Line, Table
from capsctl.data.signals.files import TEXT_SUFFIXES
from capsctl.errors import UserError
from capsctl.files import read_text

_MISSING = ("", "nan", "na", "n/a", "null", "?")
_ROWS_COMPARED = 50  # with the first, to tell whether that is a header


@dataclass
class NumberTable:
    """A table's cells as numbers, with their text where that is needed."""

    header: list[str]  # "1", "2"... if the file has none
    has_header: bool
    numbers: np.ndarray  # [N,M], with NaN for a cell that is no number
    cells: Table | None = None  # None if every cell is a number

    @property
    def lines(self) -> Sequence[Line]:
        """Give each row's line in the file."""
        if self.cells is not None:
            return [line for line, _ in self.cells.rows]
        first = 2 if self.has_header else 1
        return range(first, first + len(self.numbers))

    @property
    def has_names(self) -> bool:
        """Say whether the header names the columns, and does not merely count them."""
        return self.has_header and not _counts_columns(self.header)

    def text(self, at: int) -> list[str]:
        """Give a column's cells. A class that a program wrote as 1.000e+00 becomes 1."""
        values = self.numbers[:, at].tolist()
        if self.cells is None:
            return [str(int(value)) if value.is_integer() else repr(value) for value in values]
        return [
            str(int(value)) if value.is_integer() and not cell.isdigit() else cell
            for cell, value in zip(self.cells.column(at), values, strict=True)
        ]

    def holds_text(self, at: int) -> bool:
        """Say whether most of a column's cells are words, such as names or dates."""
        if self.cells is None or not np.isnan(self.numbers[:, at]).any():
            return False
        cells = [cell for cell in self.cells.column(at) if cell.lower() not in _MISSING]
        return 2 * sum(map(_is_number, cells)) < len(cells)

    def require_numbers(self, columns: list[int]) -> None:
        """Refuse a word among these columns' samples, where it could pass for a signal's end."""
        if self.cells is None:
            return
        for row, place in np.argwhere(np.isnan(self.numbers[:, columns])):
            (line, cells), at = self.cells.rows[row], columns[place]
            cell = self.cells.unknown.get((line, at), cells[at] if at < len(cells) else "")
            if cell.lower() not in _MISSING:
                raise UserError(
                    f"{self.cells.path}, line {line} has '{cell}' in column {self.header[at]}, "
                    "where a sample should be. Write a plain number there, or remove the line."
                )


def read_numbers(path: Path, sheet: str | Sequence[str] | None = None) -> NumberTable:
    """Read a table of numbers, with or without a header, titles and some columns of text."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        if (table := _plain_numbers(path)) is not None:
            return table
        lines = read_text(path, limits.TABLE_BYTES).splitlines()
        if not any(re.search(r"\d", line) for line in lines):
            raise UserError(f"{path} is empty of numbers, and capsctl takes no text.")
        if not re.search(r"[,;\t| ]", next(filter(str.strip, reversed(lines))).strip()):
            return _from_cells(_one_column(path, lines))
    try:
        cells = read_cells(path, lambda cells: False, _is_data, sheet)
    except UserError as error:
        if "names an image" not in str(error):
            raise
        raise UserError(f"{path} has no rows of numbers. capsctl takes no text.") from error
    return _from_cells(_with_header_found(cells))


def _plain_numbers(path: Path) -> NumberTable | None:
    """Read a file of nothing but numbers, in a tenth of the memory that its cells would take."""
    for separator in (",", None):
        with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
            if path.stat().st_size > limits.TABLE_BYTES:
                return None
            # With a bare # for comments, a row that begins with #N/A would vanish.
            numbers = np.loadtxt(
                path, comments="# ", delimiter=separator, ndmin=2, encoding="utf-8-sig"
            )
            if not numbers.size or (numbers.shape[1] == 2 and not (numbers % 1).any()):
                return None  # those may be one column with a decimal comma
            first_row = [f"{value:g}" for value in numbers[0]]
            if len(numbers) > 1 and _counts_columns(first_row):
                return NumberTable(first_row, True, numbers[1:])
            return NumberTable([str(at + 1) for at in range(len(first_row))], False, numbers)
    return None


def _counts_columns(cells: list[str]) -> bool:
    """Tell the header 0, 1, 2... that pandas writes, perhaps after a blank cell."""
    cells = cells[1:] if cells[0] == "" else cells
    counts = ([str(first + n) for n in range(len(cells))] for first in (0, 1))
    return len(cells) > 1 and cells in counts


def _is_data(cells: list[str]) -> bool:
    """Say whether a row, as one separator cuts it, is a row of numbers."""
    if any(re.search(r"\d\s*[;\t|]|[;\t|]\s*[-\d]", cell) for cell in cells):
        return False  # the file has another separator, and these are decimal commas
    filled = [cell for cell in cells if cell]
    numbers = [cell for cell in filled if _is_number(cell) or cell.lower() in _MISSING]
    return 2 * len(numbers) >= len(filled) and not _counts_columns(cells)


def _one_column(path: Path, lines: list[str]) -> Table:
    """Make a table of lines that hold one number each, below any titles and a header."""
    cells = [line.strip().strip('"') for line in lines]
    starts = (at for at, cell in enumerate(cells) if _is_number(cell) or cell.lower() == "nan")
    first = next(starts, len(cells))
    above = [cell for cell in cells[:first] if cell]
    rows = [(at + 1, [cells[at]]) for at in range(first, len(cells)) if lines[at].strip()]
    if not rows:
        raise UserError(f"{path} is empty: it holds no numbers.")
    return Table(path, above[-1:] or ["1"], list(rows), has_header=bool(above))


def _with_header_found(table: Table) -> Table:
    """Take the first row for a header if it has a word over numbers, as spectra's tables do.

    Its numbers, which are then wavelengths or times, must be in order.
    """
    if table.has_header or len(table.rows) < 2:
        return table
    (_, first), *below = table.rows[:_ROWS_COMPARED]
    steps = np.diff([_number(cell) for cell in first if _is_number(cell)])
    if (steps > 0).any() and (steps < 0).any():
        return table
    for at, cell in enumerate(first):
        is_word = not _is_number(cell) and cell.lower() not in _MISSING
        is_over_numbers = all(at < len(cells) and _is_number(cells[at]) for _, cells in below)
        if is_word and (is_over_numbers or cell.lower() in ("label", "class")):
            header = [*first, *[""] * (len(table.header) - len(first))]
            return Table(table.path, header, table.rows[1:])
    return table


def _from_cells(table: Table) -> NumberTable:
    """Parse every cell. A row that ends early is filled up with NaN."""
    _refuse_decimal_comma(table)
    numbers = np.full((len(table.rows), len(table.header)), np.nan)
    for row, (_, cells) in zip(numbers, table.rows, strict=True):
        row[: len(cells)] = list(map(_number, cells))
    return NumberTable(table.header, table.has_header, numbers, table)


def _is_number(cell: str) -> bool:
    return finite_number(cell) is not None


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        value = finite_number(cell)
        return np.nan if value is None else value


def _refuse_decimal_comma(table: Table) -> None:
    """Notice one column such as -0,05, which its comma has cut into two channels."""
    if len(table.header) != 2 or table.has_header:
        return
    whole, fraction = table.column(0), table.column(1)
    are_digits = all(cell.isdigit() for cell in fraction if cell)
    if are_digits and ("-0" in whole or any(re.match(r"0\d", cell) for cell in fraction)):
        raise UserError(
            f"{table.path} seems to hold one column with a decimal comma, which reads as two. "
            "Save it with decimal points."
        )
