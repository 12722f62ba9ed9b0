"""From `data.path` to a data set."""

import logging
import statistics
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from capsctl.config.data import DataConfig
from capsctl.data.holdout import limited
from capsctl.data.images import ImageFormat, peek
from capsctl.data.own.cache import Decoded, decode
from capsctl.data.own.catalog import Catalog
from capsctl.data.own.folders import read_folders
from capsctl.data.own.npz import read_npz
from capsctl.data.own.splitting import assign_splits, warn_of_leaks
from capsctl.data.own.table import read_table
from capsctl.data.spec import DataSpec, make_spec
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

_LONGEST_INFERRED_SIDE = 224
_IMAGES_SURVEYED = 1000


def read_catalog(path: Path) -> Catalog:
    if path.is_dir():
        return read_folders(path)
    if not path.exists():
        raise UserError(f"{path} does not exist. Point data.path at a folder, a CSV or an NPZ.")
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path)
    raise UserError(f"{path} is not a folder, a CSV or an NPZ. If it is an archive, unpack it.")


def own_spec(config: DataConfig, catalog: Catalog) -> DataSpec:
    """The classes, and the channels and median size of images from all over the set."""
    classes = catalog.class_order(item.label for item in catalog.items)
    if len(classes) < 2:
        raise UserError(
            f"{catalog.source} has only the class '{classes[0]}'. It needs two or more."
        )
    folded = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if folded[name.casefold()] > 1]:
        log.warning(f"These classes differ only in letter case: {some_of(alike)}.")
    channels, size = config.channels, config.image_size
    if channels is None or size is None:
        found_channels, found_size = _survey(catalog)
        channels, size = channels or found_channels, size or found_size
    return make_spec(config, classes, channels, size)


def _survey(catalog: Catalog) -> tuple[int, tuple[int, int]]:
    heights, widths, grey, failure = [], [], True, None
    for index in range(0, len(catalog.items), -(-len(catalog.items) // _IMAGES_SURVEYED)):
        source = catalog.image(index)
        try:
            height, width, this_is_grey = peek(source)
        except UserError as error:  # listed with the others when all are decoded
            failure = failure or error
            continue
        heights.append(height)
        widths.append(width)
        grey = grey and this_is_grey
    if not heights:
        raise UserError(f"No image of {catalog.source} can be read. {failure}")
    height, width = statistics.median_low(heights), statistics.median_low(widths)
    zoom = min(1, _LONGEST_INFERRED_SIDE / max(height, width))
    return 1 if grey else 3, (max(1, round(height * zoom)), max(1, round(width * zoom)))


def _decode(catalog: Catalog, config: DataConfig, spec: DataSpec) -> Decoded:
    decoded = decode(catalog, ImageFormat.of(config, spec))
    if count := len(decoded.problems):
        lines = "\n  ".join(list(decoded.problems.values())[:50])
        listing = f"{lines}\n  and {count - 50:,} more" if count > 50 else lines
        if not config.skip_unreadable:
            raise UserError(
                f"{count:,} of the images cannot be read. Mend or remove them, or set "
                f"data.skip_unreadable=true:\n  {listing}"
            )
        log.warning(f"Skipping {count:,} unreadable images:\n  {listing}")
    return decoded


def _split(catalog: Catalog, decoded: Decoded, spec: DataSpec, rows: list[int]) -> Split:
    numbers = {name: number for number, name in enumerate(spec.classes)}
    if unknown := {catalog.items[row].label for row in rows} - set(numbers):
        raise UserError(
            f"{catalog.source} has classes unknown to the model: {some_of(sorted(unknown))}. "
            f"It knows {some_of(spec.classes, 12)}."
        )
    labels = torch.tensor([numbers[catalog.items[row].label] for row in rows])
    return replace(Split.of(decoded.images, labels), rows=torch.tensor(rows))


def load_own(
    catalog: Catalog,
    config: DataConfig,
    seed: int,
    spec: DataSpec | None = None,
    saved: dict[str, str] | None = None,
) -> Dataset:
    """A trained run passes its `spec` and `saved` splits, so that new files change neither."""
    spec = spec or own_spec(config, catalog)
    decoded = _decode(catalog, config, spec)
    readable = {
        item.name: row for row, item in enumerate(catalog.items) if row not in decoded.problems
    }
    if saved is None:
        assignments = assign_splits([catalog.items[row] for row in readable.values()], config, seed)
        warn_of_leaks(catalog.items, decoded.digests, assignments)
    else:
        assignments = saved
        if gone := [name for name in saved if name not in readable]:
            log.warning(f"These images of the run are gone: {some_of(gone)}.")
        if new := [name for name in readable if name not in saved]:
            log.warning(f"These images are newer than the run, and left out: {some_of(new)}.")

    splits = {}
    for name, limit in (("train", config.train_limit), ("val", None), ("test", config.test_limit)):
        if rows := [row for item, row in readable.items() if assignments.get(item) == name]:
            splits[name] = limited(_split(catalog, decoded, spec, rows), limit, seed)
    if saved is None:
        trained = {item.label for item in catalog.items if assignments.get(item.name) == "train"}
        if unseen := [name for name in spec.classes if name not in trained]:
            raise UserError(
                f"{catalog.source} has no training image of the classes {some_of(unseen)}. Check "
                "their spelling in each split, and that each has more than one group."
            )
    return Dataset(spec, splits, assignments)


def load_foreign(catalog: Catalog, config: DataConfig, spec: DataSpec, split: str) -> Split:
    """Other images for a trained model: the named split of them, or all if they have none."""
    decoded = _decode(catalog, config, spec)
    given = {item.split for item in catalog.items if item.split}
    rows = [
        row
        for row, item in enumerate(catalog.items)
        if row not in decoded.problems and (not given or (item.split or "train") == split)
    ]
    if not rows:
        raise UserError(f"{catalog.source} has no {split} images. Choose another --split.")
    return _split(catalog, decoded, spec, rows)
