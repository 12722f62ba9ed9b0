"""Accounts for the files that were not used: images without labels, and tables or lists.

A list that nobody read is the commonest way to train on a data set's official test images.
"""

import itertools
import logging
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capsctl.config.data import DataConfig
from capsctl.data.image_files import count_by_suffix, has_image_suffix
from capsctl.data.own.catalog import SPLITS, Catalog, composed, split_named_by
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.doubts import doubt
from capsctl.data.own.finder import Finder
from capsctl.data.own.folders import NO_IMAGE, NO_LABEL
from capsctl.data.own.lists import IN_NO_LIST, as_table, look_up_in
from capsctl.data.own.mentions import LIST_SUFFIXES, Mentions, find_mentions
from capsctl.data.own.paths import is_excluded
from capsctl.errors import UserError, counted, some_of

log = logging.getLogger(__name__)

_SPEAKS_OF_SPLITS = re.compile(r"split|partition|fold(?!er)|setid|train|test|(?<![a-z])val", re.I)
_ONLY_FOR_PEOPLE = re.compile(
    r"readme|licen[cs]e|copying|citation|changelog|requirements|submission", re.I
)
_HOLDS_ONLY_IMAGES = re.compile(r"(jpeg|raw|all)?[_ -]?(images?|imgs?|jpe?g|png)(_?\d+|_align\w*)?")
_MOST_FILES_READ = 60
_LINES_SAMPLED = 500  # to pass quickly over a large table of something else
_MOST_ENTRIES_LISTED = 300  # of each folder around the data, which may be anyone's home folder
_MOST_FOLDERS_LISTED = 100


class UnusedTable(NamedTuple):
    """A file that names some of the images, and that nothing read."""

    name: str  # its path from the data's folder
    split: str | None  # the split that it is named after
    mentions: Mentions

    def __str__(self) -> str:
        return f"{self.name} ({counted(len(self.mentions.found), 'entry', 'entries')})"


def account_for_files(catalog: Catalog, config: DataConfig) -> list[UnusedTable]:
    """Warn of every file that was passed over but may matter. Return the unused tables."""
    if not catalog.has_files:
        return []
    _warn_of_images_left_out(catalog)
    if not catalog.source.is_dir():
        _note_unlisted_images(catalog, config)
    files = _other_files(catalog, config)
    tables = list(_tables_that_name_images(catalog, files))
    unused = []
    labelled = {item.name for item in catalog.items}
    for table in tables:
        if not (table.mentions.has_other_columns or table.mentions.names & labelled):
            log.warning(f"{table} only names images without labels. `capsctl predict` takes those.")
        elif not table.split or not (config.resplit or _repeats_splits(table, catalog)):
            unused.append(table)
        elif _adds_labels(table, catalog, config):
            unused.append(table._replace(split=None))
    _warn_of_lists([table for table in unused if table.split])
    _warn_of_tables([table for table in unused if not table.split])

    named = {table.name for table in tables}
    rest = [name for name in files if name not in named]
    if not config.resplit and all(item.split != "test" for item in catalog.items):
        named |= _warn_of_splits_by_id(catalog, rest, has_tables=bool(tables))
    skipped = [name for name in files if name not in named and catalog.skipped.get(name)]
    if skipped:
        example = f" (such as {skipped[0]})"
        log.warning(
            f"Skipped, as capsctl reads no such images: {count_by_suffix(skipped)}{example}."
        )
    return unused


def _warn_of_images_left_out(catalog: Catalog) -> None:
    """Warn of the images that nothing gave a label, and of those that no list names."""
    if names := [name for name, reason in catalog.skipped.items() if reason == NO_LABEL]:
        giver = "no table or class folder" if catalog.tables else "no class folder"
        doubt(
            f"{counted(len(names), 'image is', 'images are')} left out, as {giver} gives their "
            f"labels: {some_of(names, 3)}. If that is right, add them to data.exclude."
        )
    if names := [name for name, reason in catalog.skipped.items() if reason == IN_NO_LIST]:
        images_are = counted(len(names), "image is", "images are")
        log.warning(f"{images_are} in no list, and left out: {some_of(names, 3)}.")


def _note_unlisted_images(catalog: Catalog, config: DataConfig) -> None:
    """Count the images that lie beside a table's own, but have no row in it."""
    listed = {composed(item.name).casefold() for item in catalog.items}
    unlisted = []
    for folder in dict.fromkeys(posixpath.dirname(item.name) for item in catalog.items):
        with suppress(OSError, ValueError), os.scandir(catalog.folder / folder) as scan:
            images = [e.name for e in scan if has_image_suffix(e.name) and e.name[0] != "."]
            names = (posixpath.join(folder, name) for name in sorted(images))
            unlisted += [name for name in names if composed(name).casefold() not in listed]
    unlisted = [
        n for n in unlisted if n not in catalog.skipped and not is_excluded(n, config.exclude)
    ]
    if unlisted:
        catalog.skipped |= dict.fromkeys(unlisted, "no usable row of the table names it")
        how_many = counted(len(unlisted), "image")
        log.info(f"The table has no row for {how_many} beside its own: {some_of(unlisted, 3)}.")


def _other_files(catalog: Catalog, config: DataConfig) -> list[str]:
    """List the unused files in and around the data, by their paths from the data's folder."""
    home = catalog.home
    if catalog.source.is_dir():
        names = [name for name, reason in catalog.skipped.items() if reason == NO_IMAGE]
        # A folder called `images` is a part of a data set. Others may lie among unrelated ones.
        levels = 2 if _HOLDS_ONLY_IMAGES.fullmatch(home.resolve().name.lower()) else 0
        beside = _files_near(home.resolve().parent, levels, skip=home.resolve())
        names += [f"../{name}" for name in beside if _SPEAKS_OF_SPLITS.search(Path(name).stem)]
    else:
        # A file that only differs in its suffix is the same table in another format.
        names = [n for n in _files_near(home) if n.rpartition(".")[0] != catalog.source.stem]
    used = {table.resolve() for table in catalog.tables}
    used_names = {table.name for table in used}
    return [
        name
        for name in names
        if not _ONLY_FOR_PEOPLE.search(name.rpartition("/")[2])
        and not is_excluded(name, config.exclude)
        and not (name.rpartition("/")[2] in used_names and (home / name).resolve() in used)
    ]


def _files_near(top: Path, levels: int = 2, skip: Path | None = None) -> Iterator[str]:
    """Yield what may be lists in a folder and so many levels below it, but not in a run."""
    folders = [Path()]
    for folder in itertools.islice(folders, _MOST_FOLDERS_LISTED):  # the list grows meanwhile
        entries = []
        with suppress(OSError), os.scandir(top / folder) as scan:
            entries = list(itertools.islice(scan, _MOST_ENTRIES_LISTED))
            if len(entries) == _MOST_ENTRIES_LISTED and not folder.parts:
                entries += [entry for entry in scan if not has_image_suffix(entry.name)]
        if {"config.yaml", "checkpoints"} <= {entry.name for entry in entries}:
            continue
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = folder / entry.name
            if entry.name.startswith((".", "~$")) or top / path == skip:
                continue
            if entry.is_dir():
                if len(path.parts) <= levels:
                    folders.append(path)
            elif path.suffix and path.suffix.lower() in LIST_SUFFIXES:
                yield path.as_posix()


def _split_of_file(name: str) -> str | None:
    """Return the split that a list is named after, as in `testlist01.txt` or `test/labels.csv`."""
    path = Path(name)
    stem = re.sub(r"(?i)lists?|ids|files", " ", path.stem)
    if "partition" in path.stem.lower():  # it gives every image's split
        return None
    if re.search(r"(?i)train\W?_?val", path.stem) and "test" not in path.stem.lower():
        return "train"
    return split_named_by(path.stem) or split_named_by(stem) or split_named_by(path.parent.name)


def _tables_that_name_images(catalog: Catalog, files: list[str]) -> Iterator[UnusedTable]:
    """Read the files that may be lists, but not those that describe one image of the same name."""
    files = [name for name in files if Path(name).suffix.lower() in LIST_SUFFIXES]
    if not files:
        return
    stems = {item.name.rpartition("/")[2].rpartition(".")[0] for item in catalog.items}
    files = [name for name in files if Path(name).stem.partition(".")[0] not in stems]
    files.sort(key=lambda name: (not _SPEAKS_OF_SPLITS.search(Path(name).stem), len(name)))
    in_catalog, finder = look_up_in(catalog), Finder(catalog.home, catalog.source)

    def anywhere(cell: str) -> list[str]:
        return in_catalog(cell) or finder.matches(cell) or finder.images_in_folder(cell)

    for name in files[:_MOST_FILES_READ]:
        path, split = catalog.home / name, _split_of_file(name)
        # Another split's table names images that the user's table leaves out.
        look_up = anywhere if split and not catalog.source.is_dir() else in_catalog
        with suppress(UserError):  # what is no text or table names no image
            if path.is_file() and find_mentions(path, look_up, _LINES_SAMPLED).found:
                mentions = find_mentions(path, look_up)
                if _is_about_images(mentions, catalog, is_outside=name.startswith("../")):
                    yield UnusedTable(name, split, mentions)


def _is_about_images(mentions: Mentions, catalog: Catalog, is_outside: bool) -> bool:
    """Tell a list of images from one of classes, or of numbers that happen to be files' names."""
    classes = {name.casefold() for name in catalog.classes()}
    cells = [cell for cell in mentions.found if cell.casefold() not in classes]
    if all(cell.isdigit() for cell in cells):
        is_mostly_found = len(cells) > len(mentions.unknown)
        return is_mostly_found and len(cells) > len(classes) + 1 and not is_outside
    return len(cells) >= max(2, len(mentions.unknown) / 20)


def _repeats_splits(table: UnusedTable, catalog: Catalog) -> bool:
    """Say whether a split's list only says what the data's splits already are."""
    own_split = None if catalog.source.is_dir() else split_named_by(catalog.source.stem)
    splits = {item.name: item.split or own_split for item in catalog.items}
    found = {splits[name] for name in table.mentions.names if name in splits}
    allowed = {"train": {"train", "val"}, "val": {"val", "test"}, "test": {"test"}}
    return bool(found) and found <= allowed[str(table.split)]


def _adds_labels(table: UnusedTable, catalog: Catalog, config: DataConfig) -> bool:
    """Say whether a list has labels that are not just other names for the data's classes."""
    if not table.mentions.has_other_columns:
        return False
    known = {item.name: item.labels for item in catalog.items}
    try:
        items = as_table(catalog.home / table.name, catalog, config).items
    except UserError:
        return True
    pairs = {(item.labels, known[item.name]) for item in items if item.name in known}
    return not len(pairs) == len(dict(pairs)) == len({ours for _, ours in pairs})


def list_settings(lists: list[UnusedTable]) -> str:
    """Write the settings that would use one list for each split.

    Of several partitions, as in train1.txt to test10.txt, lists that share no image go together.
    """
    taken: set[str] = set()

    def merit(table: UnusedTable) -> tuple[bool, bool, bool, int]:
        is_apart = taken.isdisjoint(table.mentions.names)
        is_plain = table.name.lower().endswith(TABLE_SUFFIXES)
        return is_apart, is_plain, table.mentions.has_other_columns, len(table.mentions.found)

    settings = []
    for split in SPLITS:
        if candidates := [table for table in lists if table.split == split]:
            best = max(candidates, key=merit)
            taken |= best.mentions.names
            settings.append(shlex.quote(f"data.lists.{split}={best.name}"))
    return " ".join(settings)


def _warn_of_lists(lists: list[UnusedTable]) -> None:
    """Warn of unused lists of splits, with the settings that would use them."""
    if lists:
        doubt(
            f"These files list splits, but are not used: {some_of(lists, 4)}. The test images may "
            f"not be the official ones. To use them, set {list_settings(lists)}. To pass over "
            "them, add them to data.exclude."
        )


def _warn_of_tables(tables: list[UnusedTable]) -> None:
    """Warn of unused tables, which may hold labels, splits or patients."""
    if not tables:
        return
    is_readable = any(table.name.lower().endswith(TABLE_SUFFIXES) for table in tables)
    remedy = (
        "give it as data.path" if is_readable else "save that as a CSV and give it as data.path"
    )
    doubt(
        f"These files name the images, but are not used: {some_of(tables, 4)}. If one holds "
        f"labels, splits or patients, {remedy}, with all of those among its columns. If it lists "
        "a split's members, give it as data.lists.train, .val or .test. To pass over it, add "
        "it to data.exclude."
    )


def _warn_of_splits_by_id(catalog: Catalog, files: list[str], has_tables: bool) -> set[str]:
    """Warn of files that are named like splits but name no image, and return their names.

    They give images by number, as CUB's and the Oxford flowers' do. Beside a table that the user
    chose, such a file counts only if it lies in the same folder.
    """
    found = [
        name
        for name in files
        if _SPEAKS_OF_SPLITS.search(Path(name).stem)
        and Path(name).suffix.lower() in (*LIST_SUFFIXES, ".mat", ".npy", ".pkl")
        and (name in catalog.skipped or (has_tables and "/" not in name))
    ]
    if not found or len(found) > len(catalog.items) / 4:  # so many describe one image each
        return set()
    doubt(
        f"These files may hold the official splits, but are not used: {some_of(found, 4)}. They "
        "name no image, and capsctl joins no tables by id. Write the test images' names into a "
        "file, one on each line, and give it as data.lists.test. To pass over them, add them to "
        "data.exclude."
    )
    return set(found)
