"""From a table's cell to its image, though the cell may lack the folder or the suffix."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from capsctl.data.image_files import has_image_suffix, image_files
from capsctl.data.own.catalog import composed, split_named_by
from capsctl.errors import UserError, some_of


def plain_number(text: str) -> str:
    """`7`, `007` and `7.0` are one number to a spreadsheet. Other text stays."""
    match = re.fullmatch(r"0*(\d+)(\.0*)?", text)
    return match[1] if match else text


def _parts(name: str) -> list[str]:
    return composed(name).casefold().split("/")


class Finder:
    def __init__(self, folder: Path, table: Path) -> None:
        self.folder, self.table = folder, table

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in image_files(self.folder):
            base = _parts(name)[-1]
            for key in {base, plain_number(base.rpartition(".")[0])}:
                index[key].append(name)
        return index

    def matches(self, cell: str) -> list[str]:
        """Names relative to the folder."""
        name = cell.replace("\\", "/").removeprefix("./")
        if os.path.isfile(os.path.join(self.folder, name)):  # noqa: PTH113, PTH118 (faster)
            return [name]
        *folders, base = _parts(name)
        # The cell may have fewer folders than the file, or those of another computer above them.
        found = [
            other
            for other in self._by_name.get(plain_number(base), ())
            if all(a == b for a, b in zip(folders[::-1], _parts(other)[-2::-1], strict=False))
        ]
        found = [n for n in found if Path(n).stem == Path(name).name] or found
        if len(found) > 1 and (split := split_named_by(self.table.stem)):  # train.csv and train/
            return [n for n in found if split in map(split_named_by, n.split("/")[:-1])] or found
        return found

    def names_an_image(self, cell: str) -> bool:
        return has_image_suffix(cell) or bool(cell and self.matches(cell))

    def find(self, cell: str, place: str) -> str:
        """A file that is not there keeps its name, and is reported with the unreadable ones."""
        found = self.matches(cell)
        if len(found) > 1:
            raise UserError(f"{place}: '{cell}' could be {some_of(found, 3)}. Set data.image_dir.")
        return found[0] if found else cell.replace("\\", "/").removeprefix("./")
