"""A table as rows of text, whatever file it came from, and the cells whose value is unknown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from capsctl.arithmetic import divide_rounding_up
from capsctl.data.own.doubts import doubt
from capsctl.errors import UserError, some_of

Line = int | str  # as a message gives it after the word "line": 5, or "5 of the sheet test"
Row = tuple[Line, list[str]]

UNCOMPUTED = "#FORMULA!"  # stands for a formula whose value the workbook does not hold
# What a spreadsheet shows, and writes into a CSV, where a formula failed: #N/A, #REF!, #DIV/0!
# and #NAME?, their translations such as #NV and #¡VALOR!, and LibreOffice's Err:502.
_SPREADSHEET_ERROR = re.compile(
    r"#(N/[ADB]|N\.D\.|NV|Н/Д|GETTING_DATA|[¡¿]?[^\W\d_][\w/.]*[!?]|#{3,})|Err:\d{3}"  # noqa: RUF001
)


@dataclass
class Table:
    """The rows below a table's header. A row ends at its last cell that is not blank."""

    path: Path
    header: list[str]  # "1", "2"... if the file has none
    rows: list[Row]
    has_header: bool = True
    part: str = ""  # which of the file's sheets it is, in words
    # The error that each of these cells held, by line and column. In `rows` they are blank.
    unknown: dict[tuple[Line, int], str] = field(default_factory=dict)
    images: dict[str, bytes] = field(default_factory=dict)  # inside the file, by their cell's text
    class_names: dict[int, list[str]] = field(default_factory=dict)  # of a column, in their order

    def column(self, at: int, most: int | None = None) -> list[str]:
        """Give a column's cells, or about `most` of them from all over the table."""
        rows = self.rows[:: divide_rounding_up(len(self.rows), most)] if most else self.rows
        return [cells[at] if at < len(cells) else "" for _, cells in rows]


def joined(path: Path, tables: Sequence[Table], name: str, parts: Sequence[str]) -> Table:
    """Put tables one below another, matching their columns by name.

    If the `parts` that the tables stand for differ, a new column `name` gives each row's part.
    """
    if len(tables) == 1:
        return replace(tables[0], path=path)
    whole = Table(path, [], [], has_header=all(table.has_header for table in tables))
    places: dict[tuple[str, int], int] = {}
    columns_of = [_place_columns(table.header, whole.header, places) for table in tables]
    has_parts = len(set(parts)) > 1
    for table, part, columns in zip(tables, parts, columns_of, strict=True):
        for line, cells in table.rows:
            moved = [""] * len(whole.header)
            for at, cell in zip(columns, cells, strict=False):
                moved[at] = cell
            whole.rows.append((line, [*moved, part] if has_parts else moved))
        for (line, at), error in table.unknown.items():
            if at < len(columns):
                whole.unknown[line, columns[at]] = error
        whole.images |= table.images
        whole.class_names |= {columns[at]: names for at, names in table.class_names.items()}
    if has_parts:
        whole.header.append(name)
    return whole


def _place_columns(
    header: list[str], whole: list[str], places: dict[tuple[str, int], int]
) -> list[int]:
    """Find each column in the `whole` header, adding it if it is new. Names may repeat."""
    names = [name.casefold() for name in header]
    columns = []
    for at, name in enumerate(names):
        key = name, names[:at].count(name)
        if key not in places:
            places[key] = len(whole)
            whole.append(header[at])
        columns.append(places[key])
    return columns


def unknown_cells(rows: Iterable[Row]) -> dict[tuple[Line, int], str]:
    """Find the cells that hold a spreadsheet's error in place of a value."""
    return {
        (line, at): cell
        for line, cells in rows
        for at, cell in enumerate(cells)
        if cell.startswith(("#", "Err:")) and _SPREADSHEET_ERROR.fullmatch(cell)
    }


def formula_advice() -> str:
    """Say what to do about a workbook whose formulas have no stored values."""
    return (
        "It has formulas whose values were never stored, as when a program wrote them. Open it in "
        "a spreadsheet and save it, or write the values themselves."
    )


def without_unknown_cells(
    table: Table, needed: Iterable[int | None], optional: Iterable[int | None]
) -> Table:
    """Leave out the rows that have an error in a `needed` column, such as the path or the label.

    In an `optional` column, such as the group, the cell stays blank. Both get a warning.
    """
    left_out: set[Line] = set()
    needed = list(needed)
    for at in [*needed, *optional]:
        errors = {line: text for (line, column), text in table.unknown.items() if column == at}
        if at is None or not errors:
            continue
        cells = (
            f"{len(errors):,} cells of the column '{table.header[at]}' (lines {some_of(errors, 3)})"
        )
        if UNCOMPUTED in errors.values():
            if at in needed:
                raise UserError(f"{table.path} gives no value for {cells}. {formula_advice()}")
            doubt(f"{table.path.name} gives no value for {cells}. {formula_advice()}")
            continue
        problem = f"{cells} hold the error {some_of(dict.fromkeys(errors.values()), 3)}"
        if at in needed:
            left_out |= set(errors)
            if all(line in left_out for line, _ in table.rows):
                raise UserError(f"{table.path}: {problem}, which leaves no row. Mend the formulas.")
        effect = "Those rows are left out" if at in needed else "They count as blank"
        doubt(f"{table.path.name}: {problem}. {effect}. Mend the formulas that give them.")
    return replace(table, rows=[row for row in table.rows if row[0] not in left_out])
