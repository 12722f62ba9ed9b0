"""The sheets of an Excel workbook as rows of text."""

import re
import warnings
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from capsctl.data.own.rows import UNCOMPUTED, Row
from capsctl.files import check_unpacked_size, reading, require

Cells = dict[tuple[int, int], Any]  # openpyxl's, by row and column, counted from 1


class Sheet(NamedTuple):
    title: str
    rows: list[Row]
    is_active: bool  # it is the one that shows when the workbook is opened
    is_hidden: bool


def read_sheets(path: Path) -> list[Sheet]:
    """Read every sheet. A formula gives its stored value, or else `UNCOMPUTED`."""
    openpyxl = require("openpyxl", "xlsx", f"Reading {path}")
    # openpyxl warns of styles and validation rules that it would lose in saving.
    with reading(path, "a workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(archive, path)
            awaits_computing = _asks_to_be_computed(archive)
        book = openpyxl.load_workbook(path)
        formulas = {
            sheet.title: [place for place, cell in _cells(sheet).items() if cell.data_type == "f"]
            for sheet in book.worksheets
        }
        if any(formulas.values()):  # openpyxl gives either the formulas or their values
            book = openpyxl.load_workbook(path, data_only=True)
        return [
            Sheet(
                sheet.title,
                _rows(sheet, _uncomputed(sheet, formulas[sheet.title], awaits_computing)),
                is_active=sheet is book.active,
                is_hidden=sheet.sheet_state != "visible",
            )
            for sheet in book.worksheets
        ]


def _cells(sheet: Any) -> Cells:
    """Give the cells that the file holds.

    openpyxl's public ways make every cell up to the last that has a style, which may be a million
    rows down.
    """
    return sheet._cells


def _asks_to_be_computed(archive: zipfile.ZipFile) -> bool:
    """Tell whether a program wrote the workbook, and left its formulas for a spreadsheet."""
    names = [name for name in archive.namelist() if name.endswith("/workbook.xml")]
    return any(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in names)


def _uncomputed(
    sheet: Any, formulas: list[tuple[int, int]], awaits_computing: bool
) -> list[tuple[int, int]]:
    """Pick the formulas without a stored value. XlsxWriter stores a 0 for each of them."""
    cells = [_cells(sheet)[place] for place in formulas]
    if awaits_computing and all(cell.value == 0 and cell.data_type == "n" for cell in cells):
        return formulas
    # A formula that came to "" has no value either, but it has the type of a text.
    return [
        place
        for place, cell in zip(formulas, cells, strict=True)
        if cell.value is None and cell.data_type == "n"
    ]


def _rows(sheet: Any, uncomputed: list[tuple[int, int]]) -> list[Row]:
    """List the rows that hold anything. Every row of a merged range gets the range's value."""
    texts: dict[int, dict[int, str]] = defaultdict(dict)  # by row, and then by column
    for (row, column), cell in _cells(sheet).items():
        if cell.value is not None:
            texts[row][column] = str(cell.value)
    for row, column in uncomputed:
        texts[row][column] = UNCOMPUTED
    for merged in sheet.merged_cells.ranges:
        if value := texts.get(merged.min_row, {}).get(merged.min_col):
            for row in range(merged.min_row, merged.max_row + 1):
                texts[row][merged.min_col] = value
    return [
        (row, [cells.get(column, "") for column in range(1, max(cells) + 1)])
        for row, cells in sorted(texts.items())
    ]
