"""Columns of yes and no, one for each class, in which -1 may mean "no" or "uncertain"."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from capsctl.data.own.numbers import finite_number

YES, NO, MINUS_ONE = 1, 0, -1
_SPELLINGS = {"true": YES, "yes": YES, "false": NO, "no": NO}

UNCERTAIN_ADVICE = (
    "Say what -1 means with data.uncertain=negative, positive or ignore, which leaves those cells "
    "out of training and scoring."
)


class Labels(NamedTuple):
    """The labels that were read from a table's columns or from an array, a row for each image."""

    rows: list[tuple[str, ...]]
    uncertain: list[tuple[str, ...]] | None = None  # see `Item.uncertain`
    class_names: Sequence[str] = ()  # if each class has a column
    target_names: Sequence[str] = ()  # in regression
    note: str = ""


@lru_cache(maxsize=1000)  # a table has few spellings, and many cells
def flag_of(cell: str) -> int | None:
    """Return YES, NO or MINUS_ONE for a cell, or None if it holds anything else or nothing."""
    value = finite_number(cell)
    return int(value) if value in (YES, NO, MINUS_ONE) else _SPELLINGS.get(cell.lower())


def is_yes_or_no(cell: str) -> bool:
    return flag_of(cell) in (YES, NO)


def needs_uncertain_key(flags: np.ndarray) -> bool:
    """Say whether -1 is a third value. Among 1 and -1 alone, it plainly means "no"."""
    return bool((flags == MINUS_ONE).any() and (flags == NO).any())


def labels_of_flags(flags: np.ndarray, names: Sequence[str], uncertain: str | None) -> Labels:
    """Name the classes that each row of `flags` [N,J] marks. `uncertain` is `data.uncertain`."""

    def marked(cells: np.ndarray) -> list[tuple[str, ...]]:
        return [tuple(names[column] for column in row.nonzero()[0]) for row in cells]

    is_minus_one = flags == MINUS_ONE
    present = flags != NO if uncertain == "positive" else flags == YES
    meaning = {"positive": "read as yes", "ignore": "ignored"}.get(uncertain or "", "read as no")
    return Labels(
        marked(present),
        uncertain=marked(is_minus_one) if uncertain == "ignore" else None,
        class_names=names,
        note=f"{is_minus_one.sum():,} cells of -1 are {meaning}" if is_minus_one.any() else "",
    )
