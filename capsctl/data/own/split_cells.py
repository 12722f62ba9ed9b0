"""The split and the group that a table's columns give each row."""

import logging
from collections import defaultdict

from capsctl.data.own.catalog import composed, split_named_by, split_of_cell
from capsctl.data.own.cells import Table
from capsctl.data.own.doubts import doubt
from capsctl.data.own.flags import YES, flag_of, is_yes_or_no
from capsctl.data.own.label_cells import blank_lines, column_cells
from capsctl.data.own.numbers import plain_number
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)


def read_splits(table: Table, columns: list[int]) -> list[str | None]:
    """Read each row's split from a column of names, or from flags such as `is_valid`."""
    splits: list[str | None] = [None] * len(table.rows)
    for at in columns:
        named, cells = split_named_by(table.header[at]), column_cells(table, at)
        if named is None or not all(map(is_yes_or_no, set(cells) - {""})):
            splits = _named_splits(table, at)
            continue
        unflagged = None
        if len(columns) == 1:
            unflagged = "test" if named == "train" else "train"
        splits = [
            named if flag_of(cell) == YES else earlier or unflagged
            for cell, earlier in zip(cells, splits, strict=True)
        ]
    return splits


def _named_splits(table: Table, at: int) -> list[str | None]:
    """Read a column that holds the names of splits. A blank cell gives None."""
    cells = table.column(at)
    known = {cell: split_of_cell(cell) for cell in set(cells)}
    for (line, _), cell in zip(table.rows, cells, strict=True):
        if cell and not known[cell]:
            raise UserError(
                f"{table.path}, line {line} has the split '{cell}'. Use train, val or test, or set "
                "data.columns.split to another column, or to none."
            )
    _warn_of_blanks(table, at, "are training images, unless their group has a split")
    return [known[cell] for cell in cells]


def read_groups(table: Table, at: int | None) -> list[str | None]:
    """Read each row's group. `P1` and `p1` are one, as are `7` and `007`: the first names it."""
    if at is None:
        return [None] * len(table.rows)
    _warn_of_blanks(table, at, "belong to no group, so related ones may be split apart")
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    cells = column_cells(table, at)
    keys = [plain_number(composed(cell).casefold()) for cell in cells]
    for key, cell in zip(keys, cells, strict=True):
        spellings[key][cell] = None
    if alike := [" = ".join(found) for found in spellings.values() if len(found) > 1]:
        log.warning(f"{table.path}: these are taken to be the same group: {some_of(alike, 3)}.")
    return [next(iter(spellings[key])) or None for key in keys]


def _warn_of_blanks(table: Table, at: int, effect: str) -> None:
    """Warn of a column's blank cells. `effect` ends the sentence "Those images ..."."""
    if lines := blank_lines(table, at):
        doubt(
            f"{table.path.name}: {len(lines):,} cells of the column '{table.header[at]}' are blank "
            f"(lines {some_of(lines, 3)}). Those images {effect}. If the cells were merged, fill "
            "them in, or give the workbook itself."
        )
