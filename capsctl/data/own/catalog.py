"""A list of the user's labelled images, whatever form they came in."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsctl.data.image_readers import Source
from capsctl.data.readers.values import Values, with_alpha
from capsctl.errors import UserError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_RARER_SPLIT_NAMES = {
    "trainval": "train",
    "dev": "val",
    "eval": "test",
    "evaluation": "test",
    "holdout": "test",
}


class UnfitKeyError(UserError):
    """A key of the `data` section does not fit this data, as when it names an absent column.

    A trained model that is given other data then reads it without that key.
    """

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def words_of(name: str) -> list[str]:
    """Cut a name such as `seg_train`, `TestSet` or `val2017` into its words, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_named_by(name: str) -> str | None:
    """Return the split that a word of a file's or folder's name stands for, if just one does."""
    known = SPLIT_NAMES | _RARER_SPLIT_NAMES
    words = (re.sub(r"(set|data|dataset|images|imgs)$", "", word) for word in words_of(name))
    found = {known[word] for word in words if word in known}
    return found.pop() if len(found) == 1 else None


def split_of_cell(cell: str) -> str | None:
    """Return the split that a cell stands for. `dev` and `eval` are too vague to count here."""
    if re.search("train|val|test", cell.lower()):
        return SPLIT_NAMES.get(cell.lower()) or split_named_by(cell)
    return None


def composed(text: str) -> str:
    """Give each accent one spelling. macOS writes names decomposed, and other systems composed."""
    return unicodedata.normalize("NFC", text)


def is_place_in_array(name: str) -> bool:
    """Say whether an image is known only by its row, so that a new order makes it another."""
    return bool(re.fullmatch(r"\w+\[\d+\]|row \d+", name))


def natural_order(name: str) -> tuple[list[str], str]:
    """Return a sorting key by which the numbers in names go by value: 2 before 10."""
    parts = re.split(r"(\d+)", name)
    return [part.rjust(20) if part.isdigit() else part for part in parts], name


class Item(NamedTuple):
    """One image, and what the user's data says of it."""

    name: str  # a path relative to the catalog's folder, or a place in an array
    labels: tuple[str, ...]  # its classes; or in regression, each target's value as text
    split: str | None = None
    group: str | None = None  # such as a patient, whose images all stay in one split
    uncertain: tuple[str, ...] = ()  # classes that are neither learned nor scored for this image
    # All that its table's row and `data.pattern` say of it, for `eval --by`.
    columns: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()

    def cell(self, column: str) -> str:
        """Return what a column says of this image, or "" if it has no such column."""
        return self.cells[self.columns.index(column)] if column in self.columns else ""

    def agrees_with(self, other: "Item") -> bool:
        """Say whether two rows say the same in all that training reads."""
        return self._replace(columns=other.columns, cells=other.cells) == other


@dataclass
class Catalog:
    """A list of images that lie in files, with notes on how it was made."""

    source: Path  # what `data.path` names
    folder: Path
    items: list[Item]
    notes: list[str] = field(default_factory=list)  # how it was understood
    skipped: dict[str, str] = field(default_factory=dict)  # why each file is left out
    class_names: list[str] = field(default_factory=list)  # in the source's order, if it has one
    doubts: list[str] = field(default_factory=list)  # see `doubts.py`
    target_names: list[str] = field(default_factory=list)  # in regression, one for each label
    label_column: str = ""  # the name of the one column or array that the labels came from
    absent_labels: list[str] = field(default_factory=list)  # that `data.label_map` names in vain
    lines: dict[str, str] = field(default_factory=dict)  # each image's line in its table
    tables: list[Path] = field(default_factory=list)  # the tables and lists that were used
    has_exact_paths: bool = True  # no image had to be searched for by a part of its name

    @property
    def has_files(self) -> bool:
        """Say whether each image is a file, whose name may tell something."""
        return True

    @property
    def home(self) -> Path:
        """Return the folder that `data.path` names or lies in."""
        return self.source if self.source.is_dir() else self.source.parent

    def image(self, index: int) -> Source:
        """Return what the image loader needs to read this item."""
        return self.folder / self.items[index].name

    def read_ahead(self, indices: range) -> None:
        """Ask the disk for these files together: waiting for each takes longer than decoding it."""
        if not hasattr(os, "posix_fadvise"):
            return
        for index in indices:
            with suppress(OSError, ValueError):  # reported when it is decoded
                file = os.open(f"{self.folder}/{self.items[index].name}", os.O_NONBLOCK)
                with suppress(OSError):
                    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_WILLNEED)
                os.close(file)

    def place(self, name: str) -> str:
        """Return what the commands' output calls an image."""
        return str(self.folder / name)

    def row_of(self, item: Item) -> str:
        """Name an image for a message, with its line if it came from a table."""
        line = self.lines.get(item.name)
        return f"line {line} ({item.name})" if line else item.name

    def stamp(self) -> str:
        """Return a digest that changes whenever an image does, or "" if they lie in no file."""
        return stamp_files(str(self.folder), (item.name for item in self.items))

    def classes(self) -> tuple[str, ...]:
        """Return what a model has an output for: the classes, or in regression the targets.

        Classes keep the source's order if it has one, and are otherwise sorted.
        """
        if self.target_names:
            return tuple(self.target_names)
        present = {label for item in self.items for label in item.labels}
        named = [name for name in dict.fromkeys(self.class_names) if name in present]
        return (*named, *sorted(present - set(named), key=natural_order))

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        """Take these images off the list, and record why."""
        left_out = dict.fromkeys(names, reason)
        self.skipped |= left_out
        self._keep([row for row, item in enumerate(self.items) if item.name not in left_out])

    def _keep(self, rows: list[int]) -> None:
        self.items = [self.items[row] for row in rows]

    def name_of(self, file: Path) -> str:
        """Return a file's path relative to the catalog's folder."""
        return Path(os.path.relpath(file, self.folder)).as_posix()

    def move_to(self, folder: Path) -> None:
        """Rename the images so that their paths start at another folder."""
        prefix = Path(os.path.relpath(self.folder, folder))
        self.items = [item._replace(name=(prefix / item.name).as_posix()) for item in self.items]
        self.lines = {(prefix / name).as_posix(): line for name, line in self.lines.items()}
        self.folder = folder

    def mark_as_used(self, table: Path) -> None:
        """Record that a table or a list was read, so that it is not reported as unused."""
        self.tables.append(table)
        self.skipped.pop(self.name_of(table), None)

    def take_notes_of(self, table: "Catalog") -> None:
        """Take over what a table, whose images join this catalog, says of them and their labels."""
        if self.target_names and self.target_names != table.target_names:
            raise UserError(
                f"{table.source} has the targets {', '.join(table.target_names)}, and the other "
                f"images have {', '.join(self.target_names)}. Give the columns the same names."
            )
        self.target_names = table.target_names
        self.class_names += table.class_names
        self.label_column = self.label_column or table.label_column
        self.has_exact_paths &= table.has_exact_paths
        self.notes += table.notes
        self.lines |= {name: f"{line} of {table.source.name}" for name, line in table.lines.items()}
        self.mark_as_used(table.source)

    def finds_its_images(self) -> bool:
        """Say whether most of the images are where the list has them, judging by a sample."""
        if not self.has_files:
            return True
        sample = self.items[:: max(1, len(self.items) // 50)]
        found = [item for item in sample if os.path.isfile(self.folder / item.name)]  # noqa: PTH113
        return len(found) > len(sample) / 2


@dataclass
class ArrayCatalog(Catalog):
    """A list of images that are held in arrays."""

    arrays: list[np.ndarray] = field(default_factory=list)  # [H,W,C] for each item
    may_have_alpha: bool = True  # if so, that is what a fourth channel is

    @property
    def has_files(self) -> bool:
        return False

    def image(self, index: int) -> Source:
        array = self.arrays[index]
        if self.may_have_alpha and array.shape[2] == 4:
            return with_alpha(array)
        return Values(array, place=self.place(self.items[index].name))

    def read_ahead(self, indices: range) -> None:
        pass

    def place(self, name: str) -> str:
        return f"{self.source}:{name}"

    def stamp(self) -> str:
        if not self.source.is_file():
            return ""
        return stamp_files(str(self.folder), [self.source.name, *self.notes])

    def _keep(self, rows: list[int]) -> None:
        super()._keep(rows)
        self.arrays = [self.arrays[row] for row in rows]


def stamp_files(folder: str, names: Iterable[str]) -> str:
    """Return a digest of the files' names, sizes and times of change."""
    digest = hashlib.sha256()
    for name in names:
        try:
            status = os.stat(os.path.join(folder, name))  # noqa: PTH116, PTH118 (pathlib is slower)
            facts = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except (OSError, ValueError):
            facts = (-1, -1, -1)  # reported when it is decoded
        digest.update(repr((name, facts)).encode())
    return digest.hexdigest()[:16]
