"""A table of images and their labels, perhaps with splits and groups, as people really save it."""

import logging
from collections import defaultdict
from pathlib import Path

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import ArrayCatalog, Catalog, Item, composed, split_named_by
from capsctl.data.own.cells import Table, read_cells
from capsctl.data.own.columns import FLAGS, NAMES, Columns, bare, choose_columns, split_of_cell
from capsctl.data.own.finder import Finder, plain_number
from capsctl.data.own.pixel_rows import holds_pixels, pixel_columns, read_pixels
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)


def read_table(path: Path, config: DataConfig, labelled: bool = True) -> Catalog:
    """Paths are relative to the file. Labels stay text, so `01`, `NA` and `no` are kept."""
    folder = path.parent / (config.image_dir or "")
    if not folder.is_dir():
        raise UserError(f"data.image_dir is {folder}, which is no folder.")
    finder, given = Finder(folder, path), config.columns

    def is_header(cells: list[str]) -> bool:
        names = set(map(bare, cells))
        labels = [given.label] if isinstance(given.label, str) else given.label or NAMES["label"]
        has_label = bool(names & set(map(bare, labels))) and not all(map(str.isdigit, labels))
        has_path = bool(names & set(map(bare, [given.path] if given.path else NAMES["path"])))
        return has_path and (has_label or not labelled)

    def is_data(cells: list[str]) -> bool:
        if holds_pixels(cells):  # a header may number its pixels
            return not any(cells[at : at + 9] == list("123456789") for at in range(4))
        return bare(cells[0]) not in NAMES["path"] and any(map(finder.names_an_image, cells))

    table = read_cells(path, is_header, is_data)
    pixels = pixel_columns(table) if given.path is None else []
    columns = choose_columns(table, given, finder, pixels, labelled)
    labels = (
        _labels(table, columns, bool(config.multi_label)) if labelled else [()] * len(table.rows)
    )
    facts = zip(
        _names(table, columns, finder),
        labels,
        _splits(table, columns),
        _groups(table, columns),
        strict=True,
    )
    items = [Item(*fact) for fact in facts]
    classes = [composed(table.header[at]) for at in columns.label] if len(columns.label) > 1 else []
    notes = [f"the table {path.name}. {columns.describe(table.header)}"]
    if not pixels:
        return Catalog(path, folder, _merged(table, items, config), notes, class_names=classes)
    images = read_pixels(table, pixels)
    notes.append(f"each row holds an image of {'x'.join(map(str, images.shape[1:]))}")
    return ArrayCatalog(path, folder, items, notes, class_names=classes, arrays=list(images))


def _cells(table: Table, at: int) -> list[tuple[str, str]]:
    """Each cell of a column, after its place for messages."""
    cells = [
        (f"{table.path}, line {row[0]}", c)
        for row, c in zip(table.rows, table.column(at), strict=True)
    ]
    for place, cell in cells:
        if "\n" in cell or "\r" in cell:
            raise UserError(
                f"{place} has a cell that runs over several lines. Look for a stray quote."
            )
    return cells


def _filled(table: Table, at: int, role: str, remedy: str = "") -> list[tuple[str, str]]:
    for place, cell in (cells := _cells(table, at)):
        if not cell:
            raise UserError(f"{place} has no {role}. Fill it in, or remove the row.{remedy}")
    return cells


def _flags(table: Table, at: int) -> list[bool]:
    for place, cell in (cells := _cells(table, at)):
        if cell and cell.lower() not in FLAGS:
            raise UserError(f"{place} has '{cell}' under '{table.header[at]}'. Use 0 or 1.")
    return [FLAGS.get(cell.lower(), False) for _, cell in cells]


def _names(table: Table, columns: Columns, finder: Finder) -> list[str]:
    if columns.path is None:
        return [f"row {number + 1}" for number in range(len(table.rows))]
    return [finder.find(cell, place) for place, cell in _filled(table, columns.path, "path")]


def _labels(table: Table, columns: Columns, multi_label: bool) -> list[tuple[str, ...]]:
    if len(columns.label) > 1:
        names = [composed(table.header[at]) for at in columns.label]
        rows = zip(*(_flags(table, at) for at in columns.label), strict=True)
        return [tuple(name for name, on in zip(names, row, strict=True) if on) for row in rows]
    remedy = " If images may have none, set data.multi_label=true."
    (at,) = columns.label
    cells = _cells(table, at) if multi_label else _filled(table, at, "label", remedy)
    return [(composed(cell),) if cell else () for _, cell in cells]


def _splits(table: Table, columns: Columns) -> list[str | None]:
    splits: list[str | None] = [None] * len(table.rows)
    for at in columns.split:
        named, cells = split_named_by(table.header[at]), _cells(table, at)
        if named and all(cell.lower() in (*FLAGS, "") for _, cell in cells):
            rest = ("test" if named == "train" else "train") if len(columns.split) == 1 else None
            splits = [
                named if on else old or rest
                for on, old in zip(_flags(table, at), splits, strict=True)
            ]
            continue
        known = {cell: split_of_cell(cell) for cell in set(table.column(at))}
        for place, cell in cells:
            if cell and not known[cell]:
                raise UserError(
                    f"{place} has the split '{cell}'. Use train, val or test, or set "
                    "data.columns.split to another column, or to none."
                )
        _warn_of_blanks(table, at, "are training images, unless their group has a split")
        splits = [known[cell] for _, cell in cells]
    return splits


def _groups(table: Table, columns: Columns) -> list[str | None]:
    """`P1` and `p1` are one group, and so are `7` and `007`. The first spelling names it."""
    if columns.group is None:
        return [None] * len(table.rows)
    _warn_of_blanks(table, columns.group, "belong to no group, so related ones may be split apart")
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    cells = [cell for _, cell in _cells(table, columns.group)]
    keys = [plain_number(composed(cell).casefold()) for cell in cells]
    for key, cell in zip(keys, cells, strict=True):
        spellings[key][cell] = None
    if alike := [" = ".join(found) for found in spellings.values() if len(found) > 1]:
        log.warning(f"{table.path}: these are taken to be the same group: {some_of(alike, 3)}.")
    return [next(iter(spellings[key])) or None for key in keys]


def _warn_of_blanks(table: Table, at: int, effect: str) -> None:
    if lines := [
        row[0] for row, cell in zip(table.rows, table.column(at), strict=True) if not cell
    ]:
        log.warning(
            f"{table.path}: {len(lines):,} cells of the column '{table.header[at]}' are blank "
            f"(lines {some_of(lines, 3)}). Those images {effect}. If the cells were merged, fill "
            "them in, or give the workbook itself."
        )


def _merged(table: Table, items: list[Item], config: DataConfig) -> list[Item]:
    """An image may have several rows. With `data.multi_label`, each may add a label."""
    merged: dict[str, Item] = {}
    repeated = []
    for (line, _), item in zip(table.rows, items, strict=True):
        if (earlier := merged.get(item.name)) == item:
            repeated.append(item.name)
        elif earlier and config.multi_label and earlier[2:] == item[2:]:
            item = item._replace(labels=tuple(dict.fromkeys(earlier.labels + item.labels)))
        elif earlier:
            raise UserError(
                f"{table.path}, line {line} contradicts an earlier row for {item.name}. If an "
                "image may have several labels, set data.multi_label=true."
            )
        merged[item.name] = item
    if repeated:
        log.warning(
            f"{table.path} lists these more than once, and each counts once: {some_of(repeated)}."
        )
    return list(merged.values())
