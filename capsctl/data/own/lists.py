"""`data.lists`: files that list the members of a split, and perhaps their labels too."""

from collections import defaultdict
from pathlib import Path

from capsctl.config.data import DataConfig
from capsctl.data.image_files import has_image_suffix
from capsctl.data.own.catalog import Catalog, Item
from capsctl.data.own.doubts import doubt, silenced
from capsctl.data.own.finder import NameIndex, in_split_folder
from capsctl.data.own.mentions import LookUp, find_mentions
from capsctl.data.own.numbers import plain_number
from capsctl.data.own.table import read_table
from capsctl.errors import UserError, counted, some_of

IN_NO_LIST = "it is in none of data.lists"


def list_files(catalog: Catalog, config: DataConfig) -> dict[str, Path]:
    """Return each split's list. A path that does not exist as typed starts at the data's folder."""
    files = {split: catalog.home / name for split, name in config.lists.given().items()}
    for split, file in files.items():
        if not file.is_file():
            raise UserError(f"data.lists.{split} is {file}, which is no file.")
    return files


def add_listed_images(
    catalog: Catalog, config: DataConfig, is_required: bool
) -> dict[str, set[str]]:
    """Read the lists as tables with labels, and add the images that the catalog lacks.

    Returns the members of each split whose list is such a table, as every list `is_required` to be
    when nothing else labels the images.
    """
    members = {}
    for split, file in list_files(catalog, config).items():
        try:
            table = as_table(file, catalog, config)
        except UserError as error:
            if is_required:
                raise UserError(
                    f"The folders give the images no labels, and nor does data.lists.{split}. "
                    f"{error} If the files' names hold the labels, set data.pattern."
                ) from error
            continue
        known = {item.name: item for item in catalog.items}
        new = [item for item in table.items if item.name not in known]
        if new and (is_required or len(new) > len(table.items) / 2):
            catalog.items += new
            catalog.take_notes_of(table)
            members[split] = {item.name for item in table.items}
            for item in new:
                catalog.skipped.pop(item.name, None)
        elif not new and len(table.items) < len(known):
            _warn_of_other_labels(file, table, known)
            members[split] = {item.name for item in table.items}
    return members


def as_table(file: Path, catalog: Catalog, config: DataConfig) -> Catalog:
    """Read a list as a table, with its images in the first of the likely folders that has them."""
    folders = [file.parent, catalog.folder, catalog.home]
    if config.image_dir or catalog.source.is_dir():
        folders.insert(0, catalog.home / (config.image_dir or ""))
    problem = UserError(f"The images of {file} are not in {folders[0]}. Set data.image_dir.")
    errors = []
    for folder in dict.fromkeys(folders):
        keys = {"image_dir": str(folder.absolute()), "sheet": None}
        try:
            with silenced():
                table = read_table(file, config.model_copy(update=keys))
        except UserError as error:
            errors.append(error)
            continue
        if table.has_files and table.finds_its_images():
            table.move_to(catalog.folder)
            return table
    raise errors[0] if errors else problem


def _warn_of_other_labels(file: Path, table: Catalog, known: dict[str, Item]) -> None:
    """Warn if a list gives known images other labels: it may mean other files of the same names."""
    classes = {label for item in known.values() for label in item.labels}
    differing = [item.name for item in table.items if item.labels != known[item.name].labels]
    if differing and len(table.classes()) > 1 and set(table.classes()) <= classes:
        doubt(
            f"{file.name} gives {counted(len(differing), 'image')} other labels than the data "
            f"does, and is not followed in that: {some_of(differing, 3)}. "
            "Are they the images that it means?"
        )


def apply_lists(catalog: Catalog, config: DataConfig, members: dict[str, set[str]]) -> None:
    """Put each listed image into its split. `members` has those of the lists already read.

    An image in no list is left out if there is a list for training, and else trains.
    """
    files = list_files(catalog, config)
    splits: dict[str, str] = {}
    for split, file in files.items():  # training first, so that a held-out list has the last word
        names = members.get(split) or _members(file, split, catalog)
        if split == "test" and (shared := sorted(names & set(splits))):
            doubt(
                f"data.lists.test shares {counted(len(shared), 'image')} with another list. Such "
                f"images are only tested on: {some_of(shared, 3)}."
            )
        splits |= dict.fromkeys(names, split)
        catalog.notes.append(f"{split} as listed in {file.name}")
        catalog.mark_as_used(file)

    unlisted = []
    for row, item in enumerate(catalog.items):
        if item.name in splits:
            catalog.items[row] = item._replace(split=splits[item.name])
        elif item.split in files or (item.split is None and "train" in files):
            unlisted.append(item.name)
        elif item.split is None and "test" in files:  # even if its group is in the test list
            catalog.items[row] = item._replace(split="train")
    catalog.leave_out(unlisted, IN_NO_LIST)


def _members(file: Path, split: str, catalog: Catalog) -> set[str]:
    """Return the images that a list names: by path, by name, by folder or by group."""
    found, unknown, _ = find_mentions(file, look_up_in(catalog))
    if not found or len(unknown) > len(found) + 1:
        raise UserError(
            f"data.lists.{split}: {file} has no column that names labelled images, their folders "
            f"or their groups. It has '{some_of(unknown, 2)}', and the images are like "
            f"{catalog.items[0].name}."
        )
    present = {item.name for item in catalog.items}
    index, members = NameIndex(present), set()
    for cell, names in found.items():
        if len(files := index.files_of_any_format(cell)) > 1:
            names = in_split_folder(files, split)
            if len(names) != 1:
                raise UserError(
                    f"{file}: '{cell}' could be {some_of(sorted(files), 3)}. List the images with "
                    "their folders, or set data.exclude to the files that are no samples."
                )
        members |= present.intersection(names)
    if not members:
        raise UserError(f"data.lists.{split}: none of the images that {file} names has a label.")
    if members == present and split != "train":
        raise UserError(
            f"data.lists.{split}: {file} names every image, but should list only the members of "
            "that split. If a column of it gives the splits, write each split's names into a file."
        )
    if absent := _without_header(unknown):
        doubt(
            f"{counted(len(absent), 'entry', 'entries')} of {file.name} matched no image, so the "
            f"{split} split is smaller than listed: {some_of(absent, 3)}."
        )
    return members


def _without_header(unknown: list[str]) -> list[str]:
    """Drop a list's first unknown cell if it reads like a column's name, which has no digit."""
    is_header = bool(unknown) and not any(mark.isdigit() or mark in "./" for mark in unknown[0])
    return unknown[1:] if is_header else unknown


def look_up_in(catalog: Catalog) -> LookUp:
    """Make a function from a cell to the images that it names, by file, group or folder."""
    skipped = [name for name in catalog.skipped if has_image_suffix(name)]
    index = NameIndex([*(item.name for item in catalog.items), *skipped])
    groups = defaultdict(list)
    for item in catalog.items:
        if item.group:
            groups[plain_number(item.group.casefold())].append(item.name)

    def look_up(cell: str) -> list[str]:
        files = index.files_of_any_format(cell)
        return files or groups.get(plain_number(cell.casefold())) or index.inside(cell)

    return look_up
