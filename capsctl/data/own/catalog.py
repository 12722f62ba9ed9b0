"""A list of the user's labelled images, whatever form they came in."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Item(NamedTuple):
    name: str  # a path relative to the catalog's folder, or a place in an array
    label: str
    split: str | None = None
    group: str | None = None


@dataclass
class Catalog:
    """Images in files."""

    source: Path  # what `data.path` names
    folder: Path
    items: list[Item]

    def image(self, index: int) -> Path | Image.Image:
        return self.folder / self.items[index].name

    def stamp(self) -> str:
        """Changes whenever an image does. It is empty for images that lie in no file."""
        return stamp_files(str(self.folder), (item.name for item in self.items))

    def class_order(self, labels: Iterable[str]) -> tuple[str, ...]:
        """Sorted, with numbers by value: 2 before 10."""

        def key(label: str) -> tuple[list[str], str]:
            return [
                part.rjust(20) if part.isdigit() else part for part in re.split(r"(\d+)", label)
            ], label

        return tuple(sorted(set(labels), key=key))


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
