"""From `data.path` to a data set."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from capsctl.config.data import ColumnsConfig, DataConfig
from capsctl.data.holdout import limited, training_subset
from capsctl.data.images import ImageFormat
from capsctl.data.own import contents
from capsctl.data.own.cache import Decoded, decode
from capsctl.data.own.catalog import Catalog, Item, composed
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.doubts import keeping_doubts
from capsctl.data.own.folders import read_folders, read_unlabelled
from capsctl.data.own.labels import check_labels, split_joined
from capsctl.data.own.npz import read_npz
from capsctl.data.own.splitting import assign_splits, check_splits, without_folders
from capsctl.data.own.survey import own_spec, with_value_range
from capsctl.data.own.table import read_table
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset, LabelSets, Split
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

_BLANK_LEVELS = 20  # of 255, from an image's darkest pixel to its brightest


def read_catalog(path: Path, config: DataConfig, labelled: bool = True) -> Catalog:
    doubts: list[str] = []
    with keeping_doubts(doubts):
        catalog = _read_catalog(path, config, labelled)
    catalog.doubts += doubts
    return catalog


def _read_catalog(path: Path, config: DataConfig, labelled: bool) -> Catalog:
    if not path.exists():
        raise UserError(f"{path} does not exist. Point data.path at a folder, a table or an NPZ.")
    if config.clusters and labelled:
        return _with_labels_if_any(path, config)
    if path.is_dir():
        catalog = read_folders(path, config) if labelled else read_unlabelled(path)
    elif path.suffix.lower() == ".npz":
        catalog = read_npz(path, labelled)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        catalog = read_table(path, config, labelled)
    else:
        raise UserError(
            f"{path} is not a folder, a table ({', '.join(TABLE_SUFFIXES)}) or an NPZ. "
            "If it is an archive, unpack it."
        )
    if config.multi_label:
        split_joined(catalog, config.label_separator)
    return catalog


def _with_labels_if_any(path: Path, config: DataConfig) -> Catalog:
    """Clustering needs none, and scores with them only if every image has one."""
    catalog = read_catalog(path, config, labelled=False)
    catalog.items = [item._replace(labels=()) for item in catalog.items]
    if config.use_labels:
        with _already_said(), suppress(UserError):
            labelled = read_catalog(path, config.model_copy(update={"clusters": None}))
            counts = [len(item.labels) for item in labelled.items]
            if counts == [1] * len(catalog.items) and len(labelled.classes()) > 1:
                labelled.notes.append("the labels are only for scoring")
                return labelled
        catalog.notes.append("not every image has one label, so there will be no accuracy")
    return catalog


def new_spec(config: DataConfig, catalog: Catalog) -> DataSpec:
    with keeping_doubts(catalog.doubts):
        if catalog.classes() or not config.clusters:
            check_labels(catalog, config)
        return own_spec(config, catalog)


def load_own(
    catalog: Catalog, config: DataConfig, seed: int, spec: DataSpec | None = None
) -> Dataset:
    """For a new run. `spec` is `new_spec`'s, if the caller has it already."""
    with keeping_doubts(catalog.doubts):
        dataset = _load_own(catalog, config, seed, spec or new_spec(config, catalog))
    return replace(dataset, spec=dataset.spec.model_copy(update={"doubts": tuple(catalog.doubts)}))


def _load_own(catalog: Catalog, config: DataConfig, seed: int, spec: DataSpec) -> Dataset:
    items = catalog.items
    assignments = assign_splits(items, config, seed)
    training = [row for row, item in enumerate(items) if assignments[item.name] == "train"]
    spec = with_value_range(spec, catalog, training)
    decoded = _decode(catalog, config, spec)
    if decoded.problems:
        items = [item for row, item in enumerate(items) if row not in decoded.problems]
        assignments = assign_splits(items, config, seed)
    _warn_if_blank(catalog, decoded, spec)
    sets = contents.find_duplicates(catalog, decoded.digests, assignments)
    duplicates = contents.handle_duplicates(catalog, sets, assignments, config.duplicates == "drop")
    check_splits(catalog.items, assignments, config)
    splits = _splits(catalog, decoded, spec, assignments, config, seed)
    seen = contents.record_contents(
        catalog, decoded.digests, splits, _held_out(catalog, assignments)
    )
    return Dataset(spec, splits, assignments, seen, duplicates, catalog.items)


def reload_own(
    config: DataConfig,
    seed: int,
    spec: DataSpec,
    saved: dict[str, str] | None,
    seen: dict[str, Tensor],
) -> Dataset:
    """For a run that has begun: its `spec` and `saved` splits hold, whatever files are new."""
    path = Path(str(config.path))
    if spec.first_loader and saved and path.is_file():  # a doubt about these must not refuse it
        config = config.model_copy(update={"columns": ColumnsConfig(split="none", group="none")})
    with _already_said():
        catalog = read_catalog(path, config)
    decoded = _decode(catalog, config, spec)
    readable = {
        item.name: item for row, item in enumerate(catalog.items) if row not in decoded.problems
    }
    if saved is None:  # a checkpoint on its own
        saved = assign_splits(list(readable.values()), config, seed)
        with _already_said():
            sets = contents.find_duplicates(catalog, decoded.digests, saved)
            contents.handle_duplicates(catalog, sets, saved, config.duplicates == "drop")
    by_spelling = {composed(name): split for name, split in saved.items()}
    assignments = {
        n: split for n in readable if (split := saved.get(n) or by_spelling.get(composed(n)))
    }
    if gone := sorted(set(by_spelling) - set(map(composed, assignments))):
        log.warning(f"These images of the run are gone: {some_of(gone)}.")
    if new := [name for name in readable if name not in assignments]:
        log.warning(f"These images are newer than the run, and left out: {some_of(new)}.")
    if "held_out" in seen:
        contents.warn_of_changes(
            catalog, decoded.digests, _held_out(catalog, assignments), seen["held_out"]
        )
    splits = _splits(catalog, decoded, spec, assignments, config, seed)
    return Dataset(spec, splits, saved, seen, items=catalog.items)


def read_foreign(path: Path, config: DataConfig, labelled: bool = True) -> Catalog:
    """Other data for a trained model. The run's own columns are tried, but need not be there."""
    config = config.model_copy(update={"image_dir": None})
    if config.columns != ColumnsConfig():
        with suppress(UserError):
            return read_catalog(path, config, labelled)
    return read_catalog(path, config.model_copy(update={"columns": ColumnsConfig()}), labelled)


def load_foreign(catalog: Catalog, config: DataConfig, spec: DataSpec, split: str) -> Split:
    """The named split of other images, or all if they have none."""
    if not spec.has_one_label:
        split_joined(catalog, config.label_separator)
    decoded = _decode(catalog, config, spec)
    given = {item.split for item in catalog.items if item.split}
    rows = [
        row
        for row, item in enumerate(catalog.items)
        if row not in decoded.problems and (not given or (item.split or "train") == split)
    ]
    if not rows:
        raise UserError(f"{catalog.source} has no {split} images. Choose another --split.")
    _warn_if_blank(catalog, decoded, spec)
    return _split(catalog, decoded, spec, rows)


@contextmanager
def _already_said() -> Iterator[None]:
    """The warnings about how the data was understood came when the run began."""
    package = logging.getLogger(__package__)
    level = package.level
    package.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package.setLevel(level)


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
        catalog.skipped |= {catalog.items[row].name: why for row, why in decoded.problems.items()}
    return decoded


def _warn_if_blank(catalog: Catalog, decoded: Decoded, spec: DataSpec) -> None:
    spans = torch.cat(
        [part.amax((1, 2, 3)) - part.amin((1, 2, 3)) for part in decoded.images.split(1024)]
    )
    rows = [
        row
        for row in (spans < _BLANK_LEVELS).nonzero()[:, 0].tolist()
        if row not in decoded.problems
    ]
    # An image of nothing is a fair example of no label.
    if blank := [catalog.items[row].name for row in rows if catalog.items[row].labels]:
        low, high = spec.value_range or (0, 255)
        log.warning(
            f"{len(blank):,} of {len(spans):,} images come out nearly blank: {some_of(blank, 3)}. "
            f"Black to white is {low:g} to {high:g}; if that is wrong, set data.value_range. "
            "Transparency is laid on data.background."
        )


def _held_out(catalog: Catalog, assignments: dict[str, str]) -> list[int]:
    return [
        row
        for row, item in enumerate(catalog.items)
        if assignments.get(item.name) in ("val", "test")
    ]


def _splits(
    catalog: Catalog,
    decoded: Decoded,
    spec: DataSpec,
    assignments: dict[str, str],
    config: DataConfig,
    seed: int,
) -> dict[str, Split]:
    splits = {}
    for name in ("train", "val", "test"):
        rows = [r for r, item in enumerate(catalog.items) if assignments.get(item.name) == name]
        if config.clusters:
            rows.sort(key=lambda row: without_folders(catalog.items[row]))
        if not rows:
            continue
        split = _split(catalog, decoded, spec, rows)
        if name == "train":
            split = training_subset(split, config, seed)
        splits[name] = limited(split, config.test_limit if name == "test" else None, seed)
    return splits


def _split(catalog: Catalog, decoded: Decoded, spec: DataSpec, rows: list[int]) -> Split:
    if spec.clusters and not (spec.labelled and catalog.items[rows[0]].labels):
        return replace(Split.of(decoded.images, torch.zeros(len(rows))), rows=torch.tensor(rows))
    numbers = {composed(name): number for number, name in enumerate(spec.classes)}
    labels = [_known_as(catalog.items[row], spec, numbers) for row in rows]
    if spec.first_loader:
        numbers |= {name: number for number, name in enumerate(spec.classes)}
    if unknown := {label for row in labels for label in row} - set(numbers):
        raise UserError(
            f"{catalog.source} has classes unknown to the model: {some_of(sorted(unknown))}. "
            f"It knows {some_of(spec.classes, 12)}."
        )
    if not spec.multi_label and (
        odd := [r for r, s in zip(rows, labels, strict=True) if len(s) != spec.objects]
    ):
        item = catalog.items[odd[0]]
        raise UserError(
            f"{catalog.source} gives {item.name} {len(item.labels)} labels, "
            f"and this model takes {spec.objects}."
        )
    numbered = [tuple(numbers[label] for label in row) for row in labels]
    if spec.has_one_label:
        return replace(
            Split.of(decoded.images, torch.tensor(numbered)[:, 0]), rows=torch.tensor(rows)
        )
    sets = {
        row: number for number, row in enumerate(sorted({tuple(sorted(row)) for row in numbered}))
    }
    table = (
        [[int(j in row) for j in range(len(spec.classes))] for row in sets]
        if spec.multi_label
        else list(sets)
    )
    split = Split.of(decoded.images, torch.tensor([sets[tuple(sorted(row))] for row in numbered]))
    return replace(split, rows=torch.tensor(rows), scene=LabelSets(torch.tensor(table)))


def _known_as(item: Item, spec: DataSpec, numbers: dict[str, int]) -> tuple[str, ...]:
    """Format 1 took the first folder for the class, as it was spelt, even if it was a split."""
    first = item.name.partition("/")[0]
    is_other = item.labels != (composed(first),) and set(item.labels) <= set(numbers)
    return (first,) if spec.first_loader and first in spec.classes and not is_other else item.labels
