"""A list of the user's labelled images, whatever form they came in."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsctl.data.image_readers import Source, Values, with_alpha
from capsctl.data.value_range import Range, first_range, to_8_bits

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_MORE_SPLIT_NAMES = {
    "trainval": "train",
    "dev": "val",
    "eval": "test",
    "evaluation": "test",
    "holdout": "test",
}


def split_named_by(name: str) -> str | None:
    """By any of its words, as in `seg_train`, `TestSet` or `val2017`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    bare = (re.sub(r"(set|data|dataset|images|imgs)$", "", word.lower()) for word in words)
    found = {(SPLIT_NAMES | _MORE_SPLIT_NAMES).get(word) for word in bare} - {None}
    return found.pop() if len(found) == 1 else None


def composed(text: str) -> str:
    """One spelling of each accent: macOS writes names decomposed, and other systems composed."""
    return unicodedata.normalize("NFC", text)


def is_place_in_array(name: str) -> bool:
    """Such an image has no name of its own, so a new order of the rows makes it another."""
    return bool(re.fullmatch(r"\w+\[\d+\]|row \d+", name))


class Item(NamedTuple):
    name: str  # a path relative to the catalog's folder, or a place in an array
    labels: tuple[str, ...]
    split: str | None = None
    group: str | None = None


@dataclass
class Catalog:
    """Images in files."""

    source: Path  # what `data.path` names
    folder: Path
    items: list[Item]
    notes: list[str] = field(default_factory=list)  # how it was understood
    skipped: dict[str, str] = field(default_factory=dict)  # why each file is left out
    class_names: list[str] = field(default_factory=list)  # in the source's order, if it has one
    doubts: list[str] = field(default_factory=list)  # see `doubts.py`

    def image(self, index: int, first_loader: bool = False) -> Source:
        return self.folder / self.items[index].name

    def read_ahead(self, indices: range) -> None:
        """Ask the disk for these files together: waiting for each takes longer than decoding it."""
        for index in indices if hasattr(os, "posix_fadvise") else ():
            with suppress(OSError, ValueError):  # reported when it is decoded
                file = os.open(f"{self.folder}/{self.items[index].name}", os.O_NONBLOCK)
                with suppress(OSError):
                    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_WILLNEED)
                os.close(file)

    def place(self, name: str) -> str:
        """How output names an image."""
        return str(self.folder / name)

    def stamp(self) -> str:
        """Changes whenever an image does. It is empty for images that lie in no file."""
        return stamp_files(str(self.folder), (item.name for item in self.items))

    def classes(self) -> tuple[str, ...]:
        """In the source's order, or sorted with numbers by value: 2 before 10."""
        present = {label for item in self.items for label in item.labels}

        def key(label: str) -> tuple[list[str], str]:
            parts = re.split(r"(\d+)", label)
            return [part.rjust(20) if part.isdigit() else part for part in parts], label

        named = [name for name in dict.fromkeys(self.class_names) if name in present]
        return (*named, *sorted(present - set(named), key=key))


@dataclass
class ArrayCatalog(Catalog):
    """Images in arrays."""

    arrays: list[np.ndarray] = field(default_factory=list)  # [H,W,C] for each item

    def image(self, index: int, first_loader: bool = False) -> Source:
        array = self.arrays[index]
        if first_loader and array.dtype != np.uint8:
            array = to_8_bits(array, self._first_range)
        return with_alpha(array) if array.shape[2] == 4 else Values(array)

    def read_ahead(self, indices: range) -> None:
        pass

    @cached_property
    def _first_range(self) -> Range:
        return first_range(
            min(float(a.min()) for a in self.arrays), max(float(a.max()) for a in self.arrays)
        )

    def place(self, name: str) -> str:
        return f"{self.source}:{name}"

    def stamp(self) -> str:
        if not self.source.is_file():
            return ""
        return stamp_files(str(self.folder), [self.source.name, *self.notes])


def stamp_files(folder: str, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        try:
            status = os.stat(os.path.join(folder, name))  # noqa: PTH116, PTH118 (pathlib is slower)
            facts = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except (OSError, ValueError):
            facts = (-1, -1, -1)  # reported when it is decoded
        digest.update(repr((name, facts)).encode())
    return digest.hexdigest()[:16]
