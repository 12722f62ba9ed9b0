"""Shortens the names of files and classes to fit over and under a small picture."""

from collections.abc import Sequence

from capsctl.figures.names import distinct, folded
from capsctl.figures.pictures import Caption

_WIDTH = 14  # characters in a line
_MOST_LABELS = 3


def file_captions(names: Sequence[str]) -> list[Caption]:
    """Give each file's name on at most two lines, and different from the others."""
    return [Caption(folded(name, _WIDTH)) for name in distinct(names, 2 * _WIDTH)]


def classes_caption(prefix: str, classes: Sequence[str], numbers: Sequence[int]) -> str:
    """Write `prefix` and the first few of the numbered classes, on one line if they fit."""
    known = distinct(classes, 2 * _WIDTH if len(numbers) == 1 else _WIDTH)
    names = [known[number] for number in numbers[:_MOST_LABELS]] or ["none"]
    if len(numbers) > _MOST_LABELS:
        names.append(f"{len(numbers) - _MOST_LABELS} more")
    line = f"{prefix} {', '.join(names)}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([prefix, *(folded(name, _WIDTH) for name in names)])
