"""Numbers as people write them in tables and in the names of files."""

import math
import re

_LARGEST = 3e38  # of float32, in which targets are kept


def is_number(cell: str) -> bool:
    """Say whether a cell is a number, with a decimal point or a decimal comma."""
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", cell))


def finite_number(cell: str) -> float | None:
    """Return a cell's value, or None if it is blank, infinite or no number."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    value = float(cell.replace(",", ".")) if is_number(cell) else math.inf
    return value if abs(value) < _LARGEST else None


def plain_number(text: str) -> str:
    """Write `007` and `7.0` as `7`, as they are one number to a spreadsheet. Other text stays."""
    match = re.fullmatch(r"(-?)0*(\d+)([.,]0*)?", text)
    return match[1] + match[2] if match else text
