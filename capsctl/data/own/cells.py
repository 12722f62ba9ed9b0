"""A CSV, a list, a workbook, JSON Lines or Parquet as one table of text."""

import csv
import io
import itertools
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from capsctl import limits
from capsctl.data.image_files import has_image_suffix
from capsctl.data.own.doubts import doubt
from capsctl.data.own.records import read_json_lines, read_parquet
from capsctl.data.own.rows import UNCOMPUTED, Row, Table, formula_advice, joined, unknown_cells
from capsctl.data.own.workbooks import Sheet, read_sheets
from capsctl.errors import UserError, some_of, suggest
from capsctl.files import read_text

__all__ = ["TABLE_SUFFIXES", "Row", "Table", "read_cells"]

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_JSON_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOK_SUFFIXES, *_JSON_SUFFIXES, ".parquet")
_ROWS_SEARCHED = 60  # for the header

RowTest = Callable[[list[str]], bool]


class _Start(NamedTuple):
    """Where a table begins, below any titles."""

    way: int  # which of the ways to cut the file into cells shows it
    row: int
    is_header: bool  # or else the first row of data


def read_cells(
    path: Path,
    is_header: RowTest,
    is_data: RowTest,
    sheet: str | Sequence[str] | None = None,
    as_released: bool = False,
) -> Table:
    """Read a table, which begins at a known header or else at a row that names an image.

    `path` may also be a folder of Parquet files. `as_released` is for a run of format 1 or 2, which
    took a workbook's first sheet, even a hidden one, and an error such as #N/A for a name.
    """
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        return _read_workbook(path, is_header, is_data, sheet, as_released)
    if sheet is not None:
        raise UserError(f"data.sheet is for workbooks, and {path} is none.")
    if suffix == ".parquet" or path.is_dir():
        return read_parquet(path)
    if suffix in _JSON_SUFFIXES:
        return read_json_lines(path)
    return _read_text_table(path, is_header, is_data, as_released)


def _read_text_table(path: Path, is_header: RowTest, is_data: RowTest, as_released: bool) -> Table:
    """Try each separator, and keep the one that shows a known header, or else a row of data."""
    text = read_text(path, limits.TABLE_BYTES)
    ways: list[Callable[[], Iterator[Row]]] = [partial(_separated, text, mark) for mark in ",;\t|"]
    ways.append(partial(_spaced, text))
    try:
        tops = [list(itertools.islice(way(), _ROWS_SEARCHED)) for way in ways]
        # Spaces come last, as they would make a known header of "image ID,class label".
        start = None if as_released else _find_start(tops[:-1], is_header, is_data)
        start = start or _find_start(tops, is_header, is_data)
        if start is None:
            raise _no_table_in(path, tops[:-1])
        table = _table(path, list(ways[start.way]()), start, as_released)
    except csv.Error as error:
        raise UserError(
            f"{path} cannot be read as CSV: {error}. Look for a stray quote."
        ) from error
    if table.has_header and _lacks_first_name(table, start):
        table.header.insert(0, "")
    for line, cells in table.rows:
        if len(cells) > len(table.header):
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells under a header of "
                f"{len(table.header)}. Put quotes round any cell that contains the separator."
            )
    return table


def _lacks_first_name(table: Table, start: _Start) -> bool:
    """Tell a header that names all columns but the first: CelebA's files, or R's row numbers."""
    if any(len(cells) != len(table.header) + 1 for _, cells in table.rows):
        return False
    first_cells = table.column(0)
    if start.is_header:
        return all(map(str.isdigit, first_cells)) and len(set(first_cells)) == len(first_cells)
    return all(map(has_image_suffix, first_cells))


def _read_workbook(
    path: Path,
    is_header: RowTest,
    is_data: RowTest,
    wanted: str | Sequence[str] | None,
    as_released: bool,
) -> Table:
    """Read the wanted sheets as one table, or else the sheet that most likely lists the images."""
    sheets = [sheet._replace(rows=list(_tidy(sheet.rows))) for sheet in read_sheets(path)]
    if as_released:
        sheets = [_with_formulas_blank(sheet) for sheet in sheets]
    if wanted is not None:
        names = [wanted] if isinstance(wanted, str) else dict.fromkeys(wanted)
        chosen = [_sheet_named(name, sheets, path) for name in names]
    elif as_released:
        start = _find_start([sheet.rows[:_ROWS_SEARCHED] for sheet in sheets], is_header, is_data)
        chosen = [sheets[start.way if start else 0]]
    else:
        chosen = [_likeliest_sheet(sheets, path, is_header, is_data)]

    tables = {}
    for sheet in chosen:
        top = sheet.rows[:_ROWS_SEARCHED]
        if (start := _find_start([top], is_header, is_data)) is None:
            raise _no_table_in(path, [top])
        rows = sheet.rows
        if len(chosen) > 1:
            rows = [(f"{line} of the sheet {sheet.title}", cells) for line, cells in rows]
        table = _table(path, rows, start, as_released)
        widest = max(len(cells) for _, cells in table.rows)
        table.header += [""] * (widest - len(table.header))  # for notes in the margin
        tables[sheet.title] = table
    table = joined(path, list(tables.values()), "sheet", list(tables))
    if len(sheets) > 1:
        table.part = f"the sheet {' and '.join(tables)}"
    return table


def _with_formulas_blank(sheet: Sheet) -> Sheet:
    rows = (
        (line, ["" if cell == UNCOMPUTED else cell for cell in cells]) for line, cells in sheet.rows
    )
    return sheet._replace(rows=list(_tidy(rows)))


def _sheet_named(name: str, sheets: list[Sheet], path: Path) -> Sheet:
    """Find a sheet by its title in any letter case, as spreadsheets do."""
    for sheet in sheets:
        if sheet.title.strip().casefold() == name.strip().casefold():
            return sheet
    titles = [sheet.title for sheet in sheets]
    raise UserError(f"{path} has no sheet '{name}' (data.sheet). {suggest(name, titles)}")


def _likeliest_sheet(
    sheets: list[Sheet], path: Path, is_header: RowTest, is_data: RowTest
) -> Sheet:
    """Take the active sheet if it lists images, else a visible one, and warn of any other."""

    def lists_images(sheet: Sheet, test: RowTest) -> bool:
        top = [cells for _, cells in sheet.rows[:_ROWS_SEARCHED]]
        is_mostly_data = 2 * sum(map(test, top)) >= max(1, len(top))  # unlike a page of notes
        return is_mostly_data or any(map(is_header, top[:-1]))

    def is_data_by_a_name(cells: list[str]) -> bool:
        return is_data(["" if cell.isdigit() else cell for cell in cells])

    in_order = sorted(sheets, key=lambda sheet: (sheet.is_hidden, not sheet.is_active))
    # A count of 40 in a summary would pass for the image 40.png, so numbers are the last resort.
    lists = [sheet for sheet in in_order if lists_images(sheet, is_data_by_a_name)]
    lists = lists or [sheet for sheet in in_order if lists_images(sheet, is_data)]
    if not lists:
        return in_order[0]
    chosen, *others = lists
    if others:
        named = [f"'{s.title}' (hidden)" if s.is_hidden else f"'{s.title}'" for s in others]
        message = (
            f"{path.name}: only the sheet '{chosen.title}' is read, though images are also listed "
            f"in {some_of(named)}. Set data.sheet to the one that you mean."
        )
        visible = [sheet.title for sheet in lists if not sheet.is_hidden]
        if len(visible) > 1:
            titles = json.dumps(visible, ensure_ascii=False, separators=(",", ":"))
            message += f" To read them together, set {shlex.quote(f'data.sheet={titles}')}."
        doubt(message)
    elif chosen.is_hidden:
        doubt(
            f"{path.name}: the hidden sheet '{chosen.title}' is read, as no other lists images. "
            "If that is right, set data.sheet to it."
        )
    return chosen


def _find_start(tops: list[list[Row]], is_header: RowTest, is_data: RowTest) -> _Start | None:
    """Search the first rows, as cut in each way, for a known header, and then for data."""
    for way, top in enumerate(tops):
        for row, (_, cells) in enumerate(top):
            if is_header(cells):
                return _Start(way, row, is_header=True)
    for way, top in enumerate(tops):
        data = [row for row, (_, cells) in enumerate(top) if is_data(cells)]
        if any(len(top[row][1]) > 1 for row in data):  # a wrong separator leaves lines whole
            return _Start(way, data[0], is_header=False)
    return None


def _no_table_in(path: Path, tops: list[list[Row]]) -> UserError:
    """Make the error for a file whose first rows, in each sheet, name no image."""
    if any(UNCOMPUTED in cells for top in tops for _, cells in top):
        return UserError(f"{path} has no cell that names an image. {formula_advice()}")
    widest = max((top[0][1] for top in tops if top), key=len, default=[])
    return UserError(
        f"{path} needs a header row that names the columns 'path' and 'label': no cell in it names "
        f"an image nearby. Its first row has {', '.join(widest[:12])[:200] or 'nothing'}. "
        "Set data.columns.path, data.columns.label and data.image_dir. For rows of numbers, use "
        "the preset `signals`. capsctl takes no text."
    )


def _table(path: Path, rows: list[Row], start: _Start, as_released: bool) -> Table:
    """Part the header from the rows below it, and blank the cells that hold no real value."""
    at = start.row if start.is_header else _header_above(rows, start.row)
    if at is None:
        body = rows[start.row :]
        header = [str(n + 1) for n in range(max(len(cells) for _, cells in rows))]
    else:
        header = list(rows[at][1])
        # Files that were joined end to end repeat their header.
        body = [(line, cells) for line, cells in rows[at + 1 :] if cells != header]
    unknown = {} if as_released else unknown_cells(body)
    if unknown:
        body = [
            (line, ["" if (line, n) in unknown else cell for n, cell in enumerate(cells)])
            for line, cells in body
        ]
        body = list(_tidy(body))
    if not body:
        raise UserError(f"{path} has a header but no rows.")
    return Table(path, header, body, has_header=at is not None, unknown=unknown)


def _header_above(rows: list[Row], first_data: int) -> int | None:
    """Find a header of unknown names by its width, as the titles above it are narrower."""
    width = len(rows[first_data][1])
    narrowest = width - 1 if width > 2 else width  # a header may leave one column unnamed
    wide_enough = [at for at in range(first_data) if len(rows[at][1]) >= narrowest]
    return max(wide_enough, key=lambda at: len(rows[at][1]), default=None)


def _tidy(rows: Iterable[Row]) -> Iterator[Row]:
    """Remove the spaces around cells, the blank cells at the end of a row, and blank rows."""
    for line, cells in rows:
        cells = list(map(str.strip, cells))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _separated(text: str, delimiter: str) -> Iterator[Row]:
    """Parse text with this delimiter into rows, each with its line's number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return _tidy((reader.line_num, cells) for cells in reader)


def _spaced(text: str) -> Iterator[Row]:
    """Cut lines at their spaces, as in Caffe's lists, but for those in a path that leads a line."""

    def cells(line: str) -> list[str]:
        words = re.findall(r"\S+\s*", line)
        end = next((n for n, word in enumerate(words) if has_image_suffix(word.strip())), 0) + 1
        return ["".join(words[:end]), *words[end:]]

    return _tidy((number, cells(line)) for number, line in enumerate(text.splitlines(), start=1))
