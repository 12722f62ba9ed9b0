"""A CSV, a list or a workbook as rows of text, and where its header is."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from capsctl import limits
from capsctl.data.image_files import has_image_suffix
from capsctl.errors import UserError
from capsctl.files import check_unpacked_size, read_text, reading, require

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_ROWS_SEARCHED = 60

Row = tuple[int, list[str]]  # a line number and its cells
Test = Callable[[list[str]], bool]


@dataclass
class Table:
    path: Path
    header: list[str]  # "1", "2"... if the file has none
    rows: list[Row]
    has_header: bool

    def column(self, at: int, most: int | None = None) -> list[str]:
        """Its cells, or about `most` of them from all over the table."""
        rows = self.rows[:: -(-len(self.rows) // most)] if most else self.rows
        return [cells[at] if at < len(cells) else "" for _, cells in rows]


def read_cells(path: Path, is_header: Test, is_data: Test) -> Table:
    """The separator is the one that reveals a known header, or else a row of data."""
    try:
        ways = _ways_to_read(path)
        starts = [list(itertools.islice(way(), _ROWS_SEARCHED)) for way in ways]
        for test in (is_header, is_data):
            for way, start in zip(ways, starts, strict=True):
                at = next((n for n, (_, cells) in enumerate(start) if test(cells)), None)
                if at is not None and any(len(c) > (test is is_data) and test(c) for _, c in start):
                    return _table(path, list(way()), at, test is is_header)
    except csv.Error as error:
        raise UserError(
            f"{path} cannot be read as CSV: {error}. Look for a stray quote."
        ) from error
    widest = max((start[0][1] for start in starts[:4] if start), key=len, default=[])
    raise UserError(
        f"{path} needs a header row that names the columns 'path' and 'label': no cell in it names "
        f"an image nearby. Its first row has {', '.join(widest[:12])[:200] or 'nothing'}. "
        "Set data.columns.path, data.columns.label and data.image_dir."
    )


def _table(path: Path, rows: list[Row], at: int, is_header: bool) -> Table:
    if not is_header:  # titles above the header are narrower than it
        width = len(rows[at][1])
        above = [n for n in range(at) if len(rows[n][1]) >= width - (width > 2)]
        if not above:
            header = [str(n + 1) for n in range(max(len(cells) for _, cells in rows))]
            return Table(path, header, rows[at:], has_header=False)
        at = max(above, key=lambda n: len(rows[n][1]))
    header = rows[at][1]
    body = [row for row in rows[at + 1 :] if row[1] != header]  # files joined end to end repeat it
    if not body:
        raise UserError(f"{path} has a header but no rows.")
    for line, cells in body:
        if len(cells) > len(header):
            raise UserError(
                f"{path}, line {line} has {len(cells)} cells under a header of {len(header)}. "
                "Put quotes round any cell that contains the separator."
            )
    return Table(path, header, body, has_header=True)


def _ways_to_read(path: Path) -> Sequence[Callable[[], Iterator[Row]]]:
    if path.suffix.lower() == ".xlsx":
        return [partial(_tidy, sheet) for sheet in _sheets(path)]
    text = read_text(path, limits.TABLE_BYTES)
    return [partial(_separated, text, mark) for mark in ",;\t|"] + [partial(_spaced, text)]


def _tidy(rows: Iterable[Row]) -> Iterator[Row]:
    for line, cells in rows:
        cells = list(map(str.strip, cells))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _separated(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return _tidy((reader.line_num, cells) for cells in reader)


def _spaced(text: str) -> Iterator[Row]:
    """Caffe's lists. A path may hold spaces, and ends at its suffix."""

    def cells(line: str) -> list[str]:
        words = re.findall(r"\S+\s*", line)
        end = next((n for n, word in enumerate(words) if has_image_suffix(word.strip())), 0) + 1
        return ["".join(words[:end]), *words[end:]]

    return _tidy((number, cells(line)) for number, line in enumerate(text.splitlines(), start=1))


def _sheets(path: Path) -> list[list[Row]]:
    """Every row of a merged range gets its value."""
    openpyxl = require("openpyxl", "xlsx", f"Reading {path}")
    sheets = []
    with reading(path, "a workbook"):
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(archive, path)
        for sheet in openpyxl.load_workbook(path, data_only=True).worksheets:
            rows = [
                ["" if v is None else str(v) for v in row]
                for row in sheet.iter_rows(values_only=True)
            ]
            for merged in sheet.merged_cells.ranges:
                for row in rows[merged.min_row : merged.max_row]:
                    row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
            sheets.append(list(enumerate(rows, start=1)))
    return sheets
