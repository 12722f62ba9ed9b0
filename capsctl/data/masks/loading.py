"""From the `data` section to a data set of images with masks."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig, ListsConfig
from capsctl.config.registry import DATASETS
from capsctl.data.holdout import within_limits
from capsctl.data.masks.pairs import Pairs, pairs_in_arrays, read_pairs
from capsctl.data.masks.pixels import SliceFormat
from capsctl.data.masks.split import MaskSplit
from capsctl.data.masks.store import Store, decode
from capsctl.data.masks.survey import new_spec, with_value_range
from capsctl.data.own import contents
from capsctl.data.own.cache import Decoded
from capsctl.data.own.catalog import SPLITS, Catalog, UnfitKeyError
from capsctl.data.own.doubts import doubt, keeping_doubts, silenced
from capsctl.data.own.duplicates import handle_duplicates
from capsctl.data.own.leaks import warn_of_leaks
from capsctl.data.own.loading import match_saved_splits, rows_in
from capsctl.data.own.reading import without
from capsctl.data.own.split_checks import check_groups_in_splits
from capsctl.data.own.splitting import assign_splits
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

_MOST_PROBLEMS_LISTED = 20


def pairs_of(config: DataConfig) -> Pairs:
    """List the user's images and masks, or make those of a generated data set."""
    if config.path is not None:
        return read_pairs(Path(config.path), config)
    if config.folds is not None:
        raise UserError(f"{config.name} has a validation split of its own. Leave out data.folds.")
    arrays = DATASETS[str(config.name)].code()(config)
    pairs = pairs_in_arrays(arrays, Path(str(config.name)), config)
    pairs.catalog.notes = ["generated"]
    return pairs


def describe_masks(config: DataConfig) -> DataSpec:
    """Give the classes and shapes, without decoding the images."""
    return new_spec(pairs_of(config), config)


def load_masks(pairs: Pairs, config: DataConfig, seed: int) -> Dataset:
    """Plan, split and decode the images of a new run."""
    catalog = pairs.catalog
    with keeping_doubts(catalog.doubts):
        spec = new_spec(pairs, config)
        assignments = _assign_splits(catalog, {}, config, seed)
        spec = with_value_range(spec, pairs, rows_in(catalog, assignments, "train"), config)
        store, problems = _decode(pairs, config, spec)
        if problems:
            assignments = _assign_splits(catalog, problems, config, seed)
        duplicates = ""
        if config.path is not None:
            warn_of_leaks(_as_one_class(catalog), assignments, config)
            duplicates = handle_duplicates(catalog, _thumbnails(store), assignments, config, spec)
        splits = _make_splits(store, spec, assignments, config, seed)
        _check_splits(catalog, splits, spec, config)
    seen: dict[str, Tensor] = {
        name: contents.digests_of(splits[name]) for name in ("train", "val") if name in splits
    }
    held_out = rows_in(catalog, assignments, "val", "test")
    seen["held_out"] = contents.record_contents(catalog, store.digests, {}, held_out)["held_out"]
    spec = spec.model_copy(update={"doubts": tuple(catalog.doubts)})
    return Dataset(spec, splits, assignments, seen, duplicates, catalog.items)


def reload_masks(
    config: DataConfig,
    seed: int,
    spec: DataSpec,
    saved: dict[str, str] | None,
    seen: dict[str, Tensor],
) -> Dataset:
    """Load the data of a run that has begun. Its `spec` and `saved` splits still hold."""
    with silenced():
        pairs = pairs_of(config)
    catalog, (store, problems) = pairs.catalog, _decode(pairs, config, spec)
    if saved is None:  # a checkpoint on its own
        saved = _assign_splits(catalog, problems, config, seed)
        if config.duplicates == "drop":
            with silenced():
                handle_duplicates(catalog, _thumbnails(store), saved, config, spec)
    readable = [item.name for row, item in enumerate(catalog.items) if row not in problems]
    assignments = match_saved_splits(readable, saved)
    if "held_out" in seen:
        held_out = rows_in(catalog, assignments, "val", "test")
        contents.warn_of_changes(catalog, store.digests, held_out, seen["held_out"])
    splits = _make_splits(store, spec, assignments, config, seed)
    return Dataset(spec, splits, saved, seen, items=catalog.items)


def load_other_masks(
    data: Path | dict[str, np.ndarray], config: DataConfig, spec: DataSpec, split: str
) -> Dataset:
    """Decode one split of other images for a trained model, or all of them if they have none."""
    pairs = _other_pairs(data, config.model_copy(update={"lists": ListsConfig(), "resplit": False}))
    catalog = pairs.catalog
    if any(item.split for item in catalog.items):
        others = [item.name for item in catalog.items if (item.split or "train") != split]
        catalog.leave_out(others, "it is of another split")
    if not catalog.items:
        raise UserError(f"{catalog.source} has no {split} images. Choose another --split.")
    store, problems = _decode(pairs, config, spec)
    rows = [row for row in range(len(catalog.items)) if row not in problems]
    splits: dict[str, Split] = {split: MaskSplit.from_store(store, rows, spec.size, config)}
    spec = spec.model_copy(update={"doubts": tuple(catalog.doubts)})
    return Dataset(spec, splits, {catalog.items[r].name: split for r in rows}, items=catalog.items)


def _other_pairs(data: Path | dict[str, np.ndarray], config: DataConfig) -> Pairs:
    """Read other data by those of the run's keys that fit it."""
    if not isinstance(data, Path):
        return pairs_in_arrays(data, Path("arrays"), config)
    try:
        return read_pairs(data, config)
    except UnfitKeyError as error:
        if without(config, error.key) == config:
            raise
        return _other_pairs(data, without(config, error.key))


def _as_one_class(catalog: Catalog) -> Catalog:
    """Give every image the same label, for the code that splits and checks labelled images."""
    return replace(catalog, items=[item._replace(labels=("",)) for item in catalog.items])


def _assign_splits(
    catalog: Catalog, problems: dict[int, UserError], config: DataConfig, seed: int
) -> dict[str, str]:
    """Cut the missing splits at random. A volume is one item, so its slices stay together."""
    items = [item for row, item in enumerate(_as_one_class(catalog).items) if row not in problems]
    return assign_splits(items, config, seed)


def _thumbnails(store: Store) -> Decoded:
    """Give a small copy and a digest of each image, for the search for duplicates."""
    return Decoded(torch.from_numpy(store.index.thumbnails), store.digests, {})


def _decode(pairs: Pairs, config: DataConfig, spec: DataSpec) -> tuple[Store, dict[int, UserError]]:
    """Decode every pair, and refuse the faulty ones unless `data.skip_unreadable` is set."""
    assert spec.masks is not None
    store, problems = decode(pairs, SliceFormat.of(config, spec), spec.masks)
    if not problems:
        return store, problems
    listing = "\n  ".join(map(str, list(problems.values())[:_MOST_PROBLEMS_LISTED]))
    if len(problems) > _MOST_PROBLEMS_LISTED:
        listing += f"\n  and {len(problems) - _MOST_PROBLEMS_LISTED:,} more"
    items = pairs.catalog.items
    if not config.skip_unreadable or len(problems) == len(items):
        raise UserError(
            f"{len(problems):,} of the {len(items):,} images cannot be used. Mend or remove them, "
            f"or set data.skip_unreadable=true:\n  {listing}"
        )
    log.warning(f"Skipping {len(problems):,} images:\n  {listing}")
    pairs.catalog.skipped |= {items[row].name: str(why) for row, why in problems.items()}
    return store, problems


def _make_splits(
    store: Store, spec: DataSpec, assignments: dict[str, str], config: DataConfig, seed: int
) -> dict[str, Split]:
    """Make each split that has images, within `data.train_limit` and `data.test_limit`."""
    splits: dict[str, Split] = {}
    for name in SPLITS:
        if not (rows := rows_in(store.pairs.catalog, assignments, name)):
            continue
        split = MaskSplit.from_store(store, rows, spec.size, config)
        splits[name] = replace(split, is_training=name == "train")
    return within_limits(splits, config, seed)


def _check_splits(
    catalog: Catalog, splits: dict[str, Split], spec: DataSpec, config: DataConfig
) -> None:
    """Refuse training masks with nothing to learn, and warn of a class that a split lacks."""
    members = {
        name: [catalog.items[row] for row in splits[name].rows.tolist()] if name in splits else []
        for name in SPLITS
    }
    check_groups_in_splits(members, config)
    for name, effect in (("train", "they cannot be learned"), ("test", "no figure covers them")):
        split = splits[name]
        assert isinstance(split, MaskSplit)
        pixels = split.class_counts().sum(0)
        lacking = [title for title, count in zip(spec.classes, pixels, strict=True) if not count]
        if name == "train" and np.count_nonzero(pixels) < 2:
            raise UserError(
                f"The training masks have nothing to learn: none has {some_of(lacking)}. "
                "Check them, and the keys under data.masks."
            )
        if lacking:
            doubt(f"No {name} mask has the classes {some_of(lacking)}, so {effect}.")
