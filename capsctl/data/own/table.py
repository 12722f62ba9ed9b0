"""A table of images and their labels, perhaps with splits and groups, as people really save it."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from capsctl import limits
from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import (
    ArrayCatalog,
    Catalog,
    Item,
    UnfitKeyError,
    split_of_cell,
)
from capsctl.data.own.cells import Table, read_cells
from capsctl.data.own.columns import NAMES, ColumnChooser, Columns, bare, choose_columns
from capsctl.data.own.doubts import doubt, silenced
from capsctl.data.own.embedded import EmbeddedCatalog
from capsctl.data.own.finder import Finder, as_path
from capsctl.data.own.flags import Labels
from capsctl.data.own.label_cells import column_cells
from capsctl.data.own.paths import EXCLUDED, is_excluded, pattern_gives
from capsctl.data.own.pixel_rows import holds_pixels, pixel_columns, read_pixels
from capsctl.data.own.rows import without_unknown_cells
from capsctl.data.own.split_cells import read_groups, read_splits
from capsctl.data.own.targets import targets_for
from capsctl.data.sample_files import sample_files
from capsctl.errors import UserError, some_of
from capsctl.files import read_text

log = logging.getLogger(__name__)


def read_table(
    path: Path, config: DataConfig, labelled: bool = True, as_released: bool = False
) -> Catalog:
    """List a table's images, whose paths start at the table's folder or at `data.image_dir`.

    Labels stay text, so `01`, `NA` and `no` are kept. `as_released` is `read_cells`'s.
    """
    folder = path.parent / (config.image_dir or "")
    if not folder.is_dir():
        raise UnfitKeyError("image_dir", f"data.image_dir is {folder}, which is no folder.")
    finder = Finder(folder, path, config.exclude, sample_files(config))
    has_labels = labelled and not pattern_gives(config.pattern, "label")
    table = _read_rows(path, config, finder, has_labels, as_released)
    finder.embedded = table.images
    pixels = pixel_columns(table) if config.columns.path is None else []

    def find_label(chooser: ColumnChooser) -> list[int]:
        return targets_for(config).find_columns(chooser) if has_labels else []

    columns = choose_columns(
        table, config.columns, finder, pixels, find_label if labelled else None
    )
    table = without_unknown_cells(
        table, [columns.path, *columns.label], [*columns.split, columns.group]
    )
    table = _without_withheld_test(table, columns, config)
    catalog = (ArrayCatalog if pixels else Catalog)(path, folder, [], tables=[path])
    if table.images:
        catalog = EmbeddedCatalog(path, folder, [], files=table.images)
    title = f"{path.name}, {table.part}" if table.part else path.name
    catalog.notes.append(f"the table {title}. {columns.describe(table.header)}")

    if isinstance(catalog, ArrayCatalog):
        images = read_pixels(table, pixels)
        catalog.arrays = list(images)
        catalog.notes.append(f"each row holds an image of {'x'.join(map(str, images.shape[1:]))}")
        names = [f"row {number + 1}" for number in range(len(table.rows))]
    else:
        table, names = _a_row_for_each_image(table, columns, finder, catalog)
    catalog.items = items_of_rows(table, columns, names, catalog, config)
    return catalog


def _read_rows(
    path: Path, config: DataConfig, finder: Finder, has_labels: bool, as_released: bool
) -> Table:
    """Read the cells. The table starts at a header of known names, or where images are named."""
    given = config.columns
    label_names = [given.label] if isinstance(given.label, str) else given.label or NAMES["label"]
    path_names = [given.path] if given.path else NAMES["path"]

    def is_header(cells: list[str]) -> bool:
        """Say whether a row names the column of paths, and that of labels if one is needed."""
        names = set(map(bare, cells))
        if not names & set(map(bare, path_names)):
            return False
        are_numbers = all(map(str.isdigit, label_names))  # of columns, in a table with no header
        return not has_labels or (bool(names & set(map(bare, label_names))) and not are_numbers)

    def is_data(cells: list[str]) -> bool:
        """Say whether a row names an image or holds one."""
        if holds_pixels(cells):  # a header may number its pixels
            return not any(cells[at : at + 9] == list("123456789") for at in range(4))
        if len(cells) == 1 and _counts_the_rows(cells[0], path):
            return False
        images = [cell for cell in cells if finder.names_an_image(cell)]
        # Cut at its decimal comma, `7.png;1,5` would leave a 5, which may be an image's name too.
        lead, *rest = re.split(r"[;\t| ]", cells[0])
        if rest and all(map(str.isdigit, images)) and finder.names_an_image(lead):
            return False
        return bool(images) and bare(cells[0]) not in NAMES["path"]

    def is_data_of_folders(cells: list[str]) -> bool:
        return any(map(finder.images_in_folder, cells))

    try:
        return read_cells(path, is_header, is_data, config.sheet, as_released)
    except UserError:
        # Only as a last resort, since a label or a column's name may well be a folder's name too.
        return read_cells(
            path,
            is_header,
            lambda cells: is_data(cells) or is_data_of_folders(cells),
            config.sheet,
            as_released,
        )


def _counts_the_rows(cell: str, path: Path) -> bool:
    """Tell a line that says how many rows follow, as CelebA's first does, from an image's id."""
    if not (cell.isdecimal() and path.suffix.lower() == ".txt"):
        return False
    with silenced():
        lines = read_text(path, limits.TABLE_BYTES).strip().splitlines()
    return lines[0].strip() == cell == str(len(lines) - 2)


def _without_withheld_test(table: Table, columns: Columns, config: DataConfig) -> Table:
    """Leave out a test split in which every label is blank, as competitions publish theirs."""
    if not columns.label or len(columns.split) != 1 or "" in (config.label_map or {}):
        return table
    splits = table.column(columns.split[0])
    test_names = {cell for cell in set(splits) if split_of_cell(cell) == "test"}
    tested = {row for row, cell in enumerate(splits) if cell in test_names}
    if not 0 < len(tested) < len(splits):
        return table
    if any(cells[row] for cells in map(table.column, columns.label) for row in tested):
        return table
    if config.multi_label:  # the released versions read these as images of nothing
        doubt("No test image has a label. If those are withheld, leave the test rows out.")
        return table
    doubt(
        f"The {len(tested):,} test rows of {table.path.name} have no labels, and are left out. "
        """The score is on other images. To confirm that, set "data.label_map={'': null}"."""
    )
    return replace(table, rows=[row for at, row in enumerate(table.rows) if at not in tested])


def _a_row_for_each_image(
    table: Table, columns: Columns, finder: Finder, catalog: Catalog
) -> tuple[Table, list[str]]:
    """Return the table with each row's image, less the rows that `data.exclude` matches.

    A row that names a folder is repeated for each image inside, and the folder is their group.
    """
    assert columns.path is not None
    rows, names, folders = [], [], []
    for row, cell in zip(table.rows, column_cells(table, columns.path), strict=True):
        place = f"{table.path}, line {row[0]}"
        if not cell:
            raise UserError(f"{place} has no path. Fill it in, or remove the row.")
        found = finder.find(cell, place)
        is_folder = found != [as_path(cell)] and not finder.matches(cell)
        catalog.has_exact_paths &= found == [as_path(cell)]
        for name in found:
            if is_excluded(name, finder.exclude):
                catalog.skipped[name] = EXCLUDED
                continue
            rows.append(row)
            names.append(name)
            folders.append(as_path(cell).strip("/") if is_folder else "")
    if not rows:
        raise UnfitKeyError("exclude", f"data.exclude leaves no image of {table.path}.")
    if not any(folders):
        return replace(table, rows=rows), names
    catalog.notes.append("rows name folders, and stand for all the images inside")
    if columns.group is not None:
        return replace(table, rows=rows), names
    columns.group = width = len(table.header)
    rows = [
        (line, [*cells, *[""] * (width - len(cells)), folder or name])
        for (line, cells), folder, name in zip(rows, folders, names, strict=True)
    ]
    return replace(table, header=[*table.header, "folder"], rows=rows), names


def items_of_rows(
    table: Table, columns: Columns, names: list[str], catalog: Catalog, config: DataConfig
) -> list[Item]:
    """Give each row's image its labels, split and group, and tell the catalog of the labels."""
    labels = Labels([()] * len(names))
    if columns.label:
        labels = targets_for(config).from_table(table, columns.label)
        catalog.class_names = list(
            labels.class_names or table.class_names.get(columns.label[0], ())
        )
        catalog.target_names = list(labels.target_names)
        if len(columns.label) == 1 and not labels.class_names:
            catalog.label_column = table.header[columns.label[0]]
        if labels.note:
            catalog.notes.append(labels.note)
    catalog.lines = {name: str(line) for name, (line, _) in zip(names, table.rows, strict=True)}
    facts = zip(
        names,
        labels.rows,
        read_splits(table, columns.split),
        read_groups(table, columns.group),
        labels.uncertain or [()] * len(names),
        strict=True,
    )
    roles = (*columns.label, *columns.split, columns.group, *columns.ignored)
    kept = sorted(at for at in roles if at is not None)
    header = tuple(table.header[at] for at in kept)
    rows = list(zip(*map(table.column, kept), strict=True)) or [()] * len(names)
    items = [Item(*fact, header, row) for fact, row in zip(facts, rows, strict=True)]
    return _merged(table, items, config)


def _merged(table: Table, items: list[Item], config: DataConfig) -> list[Item]:
    """Join the rows of each image. With `data.multi_label`, each of them may add a label."""
    merged: dict[str, Item] = {}
    repeated = []
    for (line, _), item in zip(table.rows, items, strict=True):
        earlier = merged.get(item.name)
        if earlier is None:
            merged[item.name] = item
        elif earlier.agrees_with(item):
            repeated.append(item.name)
        elif config.multi_label and (earlier.split, earlier.group) == (item.split, item.group):
            merged[item.name] = item._replace(
                labels=tuple(dict.fromkeys(earlier.labels + item.labels)),
                uncertain=tuple(dict.fromkeys(earlier.uncertain + item.uncertain)),
            )
        else:
            raise UserError(
                f"{table.path}, line {line} contradicts an earlier row for {item.name}. If an "
                "image may have several labels, set data.multi_label=true."
            )
    if repeated:
        log.warning(
            f"{table.path} lists these more than once, and each counts once: {some_of(repeated)}."
        )
    return list(merged.values())
