"""Which of the user's images train, validate and test."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.holdout import hold_out, validation_part
from capsctl.data.own.catalog import Item
from capsctl.data.own.stratify import Units
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)


def _codes(values: Iterable[str]) -> Tensor:
    return torch.from_numpy(np.unique(list(values), return_inverse=True)[1])


def without_folders(item: Item) -> tuple[str, str]:
    """An order for clustering, where the folder of an image's class must change nothing."""
    return item.name.rpartition("/")[2], item.name


def assign_splits(items: Sequence[Item], config: DataConfig, seed: int) -> dict[str, str]:
    """Keep the splits that were given, and cut the missing ones from the training images."""
    group_splits = {item.group: item.split for item in items if item.group and item.split}
    splits = {i.name: i.split or group_splits.get(i.group or "") or "train" for i in items}
    if config.folds is not None:  # the folds take in any validation images that were given
        splits = {name: "train" if split == "val" else split for name, split in splits.items()}

    for missing in [name for name in ("test", "val") if name not in splits.values()]:
        pool = sorted(
            (item for item in items if splits[item.name] == "train"), key=lambda i: i.name
        )
        if config.clusters:
            pool = [item._replace(labels=("",)) for item in sorted(pool, key=without_folders)]
        if not pool:
            raise UserError(f"{config.path} has no training images.")
        if missing == "test" or config.folds or config.val_fraction:
            splits |= {pool[index].name: missing for index in _cut(pool, missing, config, seed)}
    if "test" not in splits.values():
        raise UserError(
            f"{config.path} has too few images or groups to test on any and still train on every "
            "class. Add more, or give the splits yourself."
        )
    return splits


def _cut(pool: list[Item], split: str, config: DataConfig, seed: int) -> list[int]:
    """scikit-learn's stratified split where that suits the data, and else our own."""
    groups = _codes(f"group {i.group}" if i.group else f"image {i.name}" for i in pool)
    has_groups, folds = any(item.group for item in pool), config.folds if split == "val" else None
    usual = None
    if not config.multi_label:
        labels = _codes(item.labels[0] for item in pool)
        with suppress(UserError):
            if split == "test":
                usual = hold_out(labels, config.test_fraction, seed, groups if has_groups else None)
            else:
                usual = validation_part(labels, config, seed, groups if has_groups else None)
    units = Units([item.labels for item in pool], groups.numpy(), seed)
    if folds and (usual is not None or len(units) >= folds):  # the folds must still cover all
        return units.sparing_training(
            units.fold(folds, config.fold) if usual is None else usual.numpy()
        )
    if folds:
        raise UserError(
            f"data.folds={folds} is more than the {len(units)} images or groups to cut."
        )
    if usual is not None and units.suits(usual.numpy()):
        return usual.tolist()
    return units.share(config.test_fraction if split == "test" else config.val_fraction)


def check_splits(items: Sequence[Item], splits: dict[str, str], config: DataConfig) -> None:
    """Every class must train. Say what would make the scores too good, or too vague."""
    classes: dict[str, set[str]] = defaultdict(set)
    groups: dict[str | None, set[str]] = defaultdict(set)
    for item in items:
        if (split := splits.get(item.name)) in ("train", "val", "test"):
            classes[split].update(item.labels)
            groups[item.group].add(split)
    everything = sorted({label for item in items for label in item.labels})
    unseen = [name for name in everything if name not in classes["train"]]
    if unseen and not config.clusters:
        raise UserError(
            f"{config.path} has no training image of the classes {some_of(unseen)}. Check their "
            "spelling in each split."
        )
    if untested := [name for name in everything if name not in classes["test"]]:
        log.warning(f"No test image has the classes {some_of(untested)}, so no figure covers them.")
    if config.val_fraction and "val" not in splits.values():
        log.warning("There are too few images or groups to hold any out for validation.")
    if shared := [group for group, sides in groups.items() if group and len(sides) > 1]:
        log.warning(f"These groups are in more than one of the given splits: {some_of(shared)}.")
