"""A CSV of path and label, with optional split and group columns, as people really save it."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from capsctl import limits
from capsctl.data.images import SUFFIXES
from capsctl.data.own.catalog import SPLIT_NAMES, Catalog, Item
from capsctl.errors import UserError, some_of
from capsctl.files import read_text

log = logging.getLogger(__name__)

# Header names, compared without case, spaces or punctuation. The earlier name wins.
_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "imagename"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
}
_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 50

Row = tuple[int, list[str]]  # a line number and its cells


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _columns(header: list[str]) -> dict[str, int]:
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return {
        column: names.index(found)
        for column, aliases in _COLUMNS.items()
        if (found := next((alias for alias in aliases if alias in names), None))
    }


def _find_table(text: str, path: Path) -> tuple[list[str], list[Row]]:
    """The header and the rows under it. The delimiter is the one that reveals a header."""
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        for _, cells in itertools.islice(rows, _ROWS_BEFORE_HEADER):
            if {"path", "label"} <= set(_columns(cells)):
                return cells, list(rows)
    for delimiter in _DELIMITERS:
        _, cells = next(_rows(text, delimiter), (0, []))
        if len(cells) == 2 and cells[0].lower().endswith(SUFFIXES):
            return ["path", "label"], list(_rows(text, delimiter))
    raise UserError(f"{path} needs a header row that names the columns 'path' and 'label'.")


def _item(cells: list[str], header: list[str], columns: dict[str, int], place: str) -> Item:
    if len(cells) > len(header):
        raise UserError(
            f"{place} has {len(cells)} cells under a header of {len(header)}. "
            "Put quotes round any cell that contains the separator."
        )
    found = {name: cells[at] for name, at in columns.items() if at < len(cells) and cells[at]}
    for name in ("path", "label"):
        if name not in found:
            raise UserError(f"{place} has no {name}. Fill it in, or remove the row.")
    if any("\n" in cell or "\r" in cell for cell in found.values()):
        raise UserError(f"{place} has a cell that runs over several lines. Look for a stray quote.")
    split = found.get("split")
    if split is not None and split.lower() not in SPLIT_NAMES:
        raise UserError(f"{place} has the split '{split}'. Use train, val or test.")
    name = found["path"].replace("\\", "/").removeprefix("./")
    return Item(name, found["label"], split and SPLIT_NAMES[split.lower()], found.get("group"))


def read_table(path: Path) -> Catalog:
    """Paths are relative to the file. Labels stay text, so `01`, `NA` and `no` are kept."""
    try:
        header, rows = _find_table(read_text(path, limits.TABLE_BYTES), path)
    except csv.Error as error:
        raise UserError(
            f"{path} cannot be read as CSV: {error}. Look for a stray quote."
        ) from error
    columns = _columns(header)
    items: dict[str, Item] = {}
    repeated = []
    for line, cells in rows:
        if cells == header:  # files joined end to end
            continue
        item = _item(cells, header, columns, f"{path}, line {line}")
        if item.name in items:
            if items[item.name] != item:
                raise UserError(f"{path}, line {line} contradicts an earlier row for {item.name}.")
            repeated.append(item.name)
        items[item.name] = item
    if not items:
        raise UserError(f"{path} has a header but no rows.")
    if repeated:
        log.warning(
            f"{path} lists these more than once, and each counts once: {some_of(repeated)}."
        )
    return Catalog(path, path.parent, list(items.values()))
