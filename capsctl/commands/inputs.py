"""The images that a command is given: files, folders, and what NPZ files and tables hold."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.bands.sets import holds_several_images
from capsctl.data.batches import plain_batch
from capsctl.data.image_files import all_files, count_by_suffix
from capsctl.data.image_readers import reader_of
from capsctl.data.not_taken import refuse_by_name
from capsctl.data.own.cache import as_read_by
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.npz import holds_arrays
from capsctl.data.own.reading import read_foreign
from capsctl.data.own.records import holds_images_in_parquet
from capsctl.data.sample_files import sample_files
from capsctl.errors import UserError
from capsctl.models import Network
from capsctl.run.trained import TrainedRun

log = logging.getLogger(__name__)


class Input(NamedTuple):
    """One image that the user gave."""

    name: str  # as output gives it
    source: Any  # what the run's kind of input reads it from: a path, or its values
    caption: str = ""  # if it is not to be found in the name

    @property
    def title(self) -> str:
        """Give a name that fits a caption: a file's own, or the place inside a table or NPZ."""
        if self.caption:
            return self.caption
        if isinstance(self.source, Path):
            return self.source.name
        return self.name.rpartition(":")[2]


@dataclass(frozen=True)
class ImageChoice:
    """Says which one image a command is about. By default, it is the first test image."""

    index: int | None = None
    class_name: str | None = None
    file: Path | None = None
    invert: bool = False
    drawing: bool = False


def tested_image(run: TrainedRun, index: int) -> Tensor:
    """Give one test image as the network sees it, [1,C,H,W]."""
    split = run.split("test")
    if not 0 <= index < len(split):
        raise UserError(f"--index must be from 0 to {len(split) - 1}, for this run's test images.")
    return plain_batch(split, torch.tensor([index]), run.network.spec).images


def expand_paths(paths: Sequence[Path], network: Network) -> Iterator[Input]:
    """Check the paths at once, and then give the images in them as they are asked for."""
    samples = sample_files(network.config.data)
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give image files or folders.")
        if _is_folder_of_images(path) and next(samples.below(path), None) is None:
            refuse_by_name(path, all_files(path))
            raise UserError(f"{path} holds no images.")
    return (found for path in paths for found in _inside(path, network))


def _is_folder_of_images(path: Path) -> bool:
    return path.is_dir() and not holds_images_in_parquet(path)


def _holds_a_set(path: Path, config: DataConfig) -> bool:
    """Tell a file of many images. With `data.bands`, a file of arrays may also be one image."""
    if not holds_arrays(path, config):
        return path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES
    return not config.bands or holds_several_images(path, config)


def _inside(path: Path, network: Network) -> Iterator[Input]:
    """Give each image of a folder, a table or an NPZ, or else the one image that `path` is."""
    config = network.config.data
    if _is_folder_of_images(path):
        skipped, samples = [], sample_files(config)
        for name in all_files(path):
            if samples.is_sample(path, name):
                yield Input(str(path / name), path / name)
            else:
                skipped.append(name)
        if skipped:
            log.warning(
                f"Skipped in {path}, as capsctl reads no such images: {count_by_suffix(skipped)}."
            )
    elif _holds_a_set(path, config):
        catalog = read_foreign(path, config, labelled=False)
        catalog = as_read_by(catalog, reader_of(config, network.spec))
        for row, item in enumerate(catalog.items):
            yield Input(catalog.place(item.name), catalog.image(row))
    else:
        yield Input(str(path), path)


def refuse_overwrite(out: Path | None, paths: Iterable[Path]) -> None:
    """Refuse to write `out` if it is one of the files that `paths` are or hold."""
    if out is None or not out.exists():
        return
    for path in paths:
        files = [path / name for name in all_files(path)] if path.is_dir() else [path]
        if any(file.exists() and out.samefile(file) for file in files):
            raise UserError(f"{out} is one of the inputs. Write the result to another file.")
