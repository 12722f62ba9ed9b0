"""From a table's cell to its image, though the cell may lack the folder or the suffix."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from capsctl.data.image_files import has_image_suffix
from capsctl.data.own.catalog import composed, split_named_by
from capsctl.data.own.numbers import plain_number
from capsctl.data.own.paths import is_excluded
from capsctl.data.sample_files import IMAGE_FILES, SampleFiles
from capsctl.errors import UserError, some_of


def as_path(cell: str) -> str:
    """Write a cell's path with forward slashes, and without a leading `./`."""
    return cell.replace("\\", "/").removeprefix("./")


def _parts(name: str) -> list[str]:
    """Split a path into its folders and name, without regard to case or Unicode's forms."""
    return composed(name).casefold().split("/")


class _Endings:
    """Finds paths by their last parts, as a cell may lack the folders above those."""

    def __init__(self) -> None:
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._by_whole_path: dict[str, list[str]] = defaultdict(list)

    def add(self, parts: list[str], names: list[str]) -> None:
        self._by_whole_path["/".join(parts)] += names
        for start in range(len(parts)):
            self._by_ending["/".join(parts[start:])] += names

    def look_up(self, parts: list[str]) -> list[str]:
        """Return what ends with these parts, or else is all of them but another computer's top."""
        found = self._by_ending.get("/".join(parts))
        for start in range(1, len(parts)):
            found = found or self._by_whole_path.get("/".join(parts[start:]))
        return found or []


class NameIndex:
    """Looks up files by their paths, which may lack folders and the suffix, in any letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    @cached_property
    def _files(self) -> _Endings:
        """Index each file under its name, both with and without the suffix."""
        endings = _Endings()
        for name in self._names:
            *folders, base = _parts(name)
            for last in {base, plain_number(base.rpartition(".")[0])}:
                endings.add([*folders, last], [name])
        return endings

    @cached_property
    def _folders(self) -> _Endings:
        """Index each file under every folder that it lies in."""
        inside = defaultdict(list)
        for name in self._names:
            *folders, _ = _parts(name)
            for depth in range(len(folders)):
                inside[tuple(folders[: depth + 1])].append(name)
        endings = _Endings()
        for folder, names in inside.items():
            endings.add(list(folder), names)
        return endings

    def files(self, cell: str) -> list[str]:
        """Return the files that a cell may name."""
        *folders, base = _parts(as_path(cell).lstrip("/"))  # some lists start each path with one
        return self._files.look_up([*folders, plain_number(base)]) if base else []

    def files_of_any_format(self, cell: str) -> list[str]:
        """Return the files that a cell may name, though they were converted, as to PNG."""
        found = self.files(cell)
        return (
            self.files(cell.rpartition(".")[0]) if not found and has_image_suffix(cell) else found
        )

    def inside(self, cell: str) -> list[str]:
        """Return the files inside the folders that a cell names."""
        return self._folders.look_up(_parts(as_path(cell).strip("/")))


class Finder:
    """Finds the images below a folder that the cells of a table name."""

    def __init__(
        self,
        folder: Path,
        table: Path,
        exclude: Sequence[str] | None = None,
        samples: SampleFiles = IMAGE_FILES,
    ) -> None:
        self.folder, self.table, self.exclude, self.samples = folder, table, exclude, samples
        self.embedded: Container[str] = ()  # the images that lie inside the table's own file

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(self.samples.below(self.folder))

    def matches(self, cell: str) -> list[str]:
        """Return the images that a cell may name, as paths relative to the folder."""
        if cell in self.embedded:
            return [cell]
        name = as_path(cell)
        if os.path.isfile(os.path.join(self.folder, name)):  # noqa: PTH113, PTH118 (faster)
            return [name]
        found = self._index.files(cell)
        if len(found) < 2:
            return found
        # Each of these narrows the choice, unless it would leave nothing.
        found = [other for other in found if not is_excluded(other, self.exclude)] or found
        found = [other for other in found if Path(other).stem == Path(name).name] or found
        return in_split_folder(found, split_named_by(self.table.stem)) or found

    def names_an_image(self, cell: str) -> bool:
        return self.samples.has_suffix(cell) or bool(cell and self.matches(cell))

    def images_in_folder(self, cell: str) -> list[str]:
        """Return the images inside the folder that a cell names, if it names one."""
        return self._index.inside(cell) if cell and not self.samples.has_suffix(cell) else []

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
    """Return the paths that lie in a folder named after the split, such as train/."""
    if split is None:
        return []
    return [name for name in names if split in map(split_named_by, name.split("/")[:-1])]
