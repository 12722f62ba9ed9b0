"""The images that a command is given: files, folders, and what NPZ files and tables hold."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from capsctl.data.image_files import all_files, count_by_suffix, image_files, is_image
from capsctl.data.image_readers import Source
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.loading import read_foreign
from capsctl.errors import UserError
from capsctl.models import Network

log = logging.getLogger(__name__)


class Input(NamedTuple):
    name: str  # as output gives it
    source: Source

    @property
    def title(self) -> str:
        return self.source.name if isinstance(self.source, Path) else self.name.rpartition(":")[2]


def expand_paths(paths: Sequence[Path], network: Network) -> Iterator[Input]:
    """A bad path is reported at once, and the images follow as they are asked for."""
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give image files or folders.")
        if path.is_dir() and next(image_files(path), None) is None:
            raise UserError(f"{path} holds no images.")
    return (found for path in paths for found in _inside(path, network))


def _inside(path: Path, network: Network) -> Iterator[Input]:
    if path.is_dir():
        skipped = []
        for name in all_files(path):
            if is_image(path, name):
                yield Input(str(path / name), path / name)
            else:
                skipped.append(name)
        if skipped:
            log.warning(
                f"Skipped in {path}, as capsctl reads no such images: {count_by_suffix(skipped)}."
            )
    elif path.suffix.lower() in (".npz", *TABLE_SUFFIXES):
        catalog = read_foreign(path, network.config.data, labelled=False)
        for row, item in enumerate(catalog.items):
            yield Input(catalog.place(item.name), catalog.image(row, network.spec.first_loader))
    else:
        yield Input(str(path), path)


def refuse_overwrite(out: Path | None, paths: Iterable[Path]) -> None:
    """`paths` are the files and folders that were given."""
    if out is None or not out.exists():
        return
    files = (f for p in paths for f in ([p / n for n in all_files(p)] if p.is_dir() else [p]))
    if any(file.exists() and out.samefile(file) for file in files):
        raise UserError(f"{out} is one of the inputs. Write the result to another file.")
