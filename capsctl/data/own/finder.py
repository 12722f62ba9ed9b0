"""From a table's cell to its image, though the cell may lack the folder or the suffix."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from capsctl.data.image_files import has_image_suffix, image_files
from capsctl.data.own.catalog import composed, split_named_by
from capsctl.data.own.numbers import plain_number
from capsctl.data.own.paths import is_excluded
from capsctl.errors import UserError, some_of


def as_path(cell: str) -> str:
    """Write a cell's path with forward slashes, and without a leading `./`."""
    return cell.replace("\\", "/").removeprefix("./")


def _parts(name: str) -> list[str]:
    return composed(name).casefold().split("/")


class NameIndex:
    """Looks up paths by any ending of them, and by the folders that they lie in."""

    def __init__(self, names: Iterable[str]) -> None:
        self._files: dict[str, list[str]] = defaultdict(list)
        self._folders: dict[str, list[str]] = defaultdict(list)
        self._whole_paths: set[str] = set()
        for name in names:
            *folders, base = _parts(name)
            for last in {base, plain_number(base.rpartition(".")[0] or base)}:
                self._add(self._files, [*folders, last], name)
            for depth in range(len(folders)):
                self._add(self._folders, folders[: depth + 1], name)

    def _add(self, index: dict[str, list[str]], parts: list[str], name: str) -> None:
        self._whole_paths.add("/".join(parts))
        for start in range(len(parts)):
            index["/".join(parts[start:])].append(name)

    def _look_up(self, index: dict[str, list[str]], parts: list[str]) -> list[str]:
        """Find a path, which may start with the folders of another computer."""
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if ending in index and (start == 0 or ending in self._whole_paths):
                return index[ending]
        return []

    def files(self, cell: str) -> list[str]:
        """Return the files that a cell may name. It may have no suffix, or another image's."""
        *folders, base = _parts(as_path(cell).lstrip("/"))
        stem = base.rpartition(".")[0] if has_image_suffix(base) else base
        found = self._look_up(self._files, [*folders, base])
        return found or self._look_up(self._files, [*folders, plain_number(stem)])

    def inside(self, cell: str) -> list[str]:
        """Return the files inside the folders that a cell names."""
        return self._look_up(self._folders, _parts(as_path(cell).strip("/")))


class Finder:
    """Finds the images below a folder that the cells of a table name."""

    def __init__(self, folder: Path, table: Path, exclude: Sequence[str] | None = None) -> None:
        self.folder, self.table, self.exclude = folder, table, exclude
        self.embedded: Container[str] = ()  # the images that lie inside the table's own file

    @cached_property
    def _images(self) -> list[str]:
        return list(image_files(self.folder))

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        """Return the images by their names without folders, both with and without the suffix."""
        index = defaultdict(list)
        for name in self._images:
            base = _parts(name)[-1]
            for key in {base, plain_number(base.rpartition(".")[0])}:
                index[key].append(name)
        return index

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(self._images)

    def matches(self, cell: str) -> list[str]:
        """Return the images that a cell may name, as paths relative to the folder."""
        if cell in self.embedded:
            return [cell]
        name = as_path(cell)
        if os.path.isfile(os.path.join(self.folder, name)):  # noqa: PTH113, PTH118 (faster)
            return [name]
        *folders, base = _parts(name)
        # The cell may have fewer folders than the file, or those of another computer above them.
        found = [
            other
            for other in self._by_base_name.get(plain_number(base), ())
            if all(a == b for a, b in zip(folders[::-1], _parts(other)[-2::-1], strict=False))
        ]
        # Each of these narrows the choice, unless it would leave nothing.
        found = [other for other in found if not is_excluded(other, self.exclude)] or found
        found = [other for other in found if Path(other).stem == Path(name).name] or found
        return in_split_folder(found, split_named_by(self.table.stem)) or found

    def names_an_image(self, cell: str) -> bool:
        return has_image_suffix(cell) or bool(cell and self.matches(cell))

    def images_in_folder(self, cell: str) -> list[str]:
        """Return the images inside the folder that a cell names, if it names one."""
        return self._index.inside(cell) if cell and not has_image_suffix(cell) else []

    def find(self, cell: str, place: str) -> list[str]:
        """Return the one image that a cell names, or all the images of the folder that it names.

        A file that is not there keeps its name, and is later reported with the unreadable ones.
        """
        found = self.matches(cell)
        if len(found) > 1:
            raise UserError(
                f"{place}: '{cell}' could be {some_of(found, 3)}. Set data.image_dir to the "
                "images' folder, or data.exclude to the files that are no samples."
            )
        return found or self.images_in_folder(cell) or [as_path(cell)]


def in_split_folder(names: list[str], split: str | None) -> list[str]:
    """Return those of several paths that lie in a folder named after the split, such as train/."""
    if len(names) < 2 or split is None:
        return names
    return [name for name in names if split in map(split_named_by, name.split("/")[:-1])]
