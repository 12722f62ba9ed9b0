"""Which of the user's images train, validate and test."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.holdout import hold_out, validation_part
from capsctl.data.own.catalog import Item
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)


def _codes(values: Iterable[str]) -> Tensor:
    return torch.from_numpy(np.unique(list(values), return_inverse=True)[1])


def assign_splits(items: Sequence[Item], config: DataConfig, seed: int) -> dict[str, str]:
    """Keep the splits that were given, and cut the missing ones from the training images."""
    group_splits = {item.group: item.split for item in items if item.group and item.split}
    splits = {i.name: i.split or group_splits.get(i.group or "") or "train" for i in items}
    if config.folds is not None:  # the folds take in any validation images that were given
        splits = {name: "train" if split == "val" else split for name, split in splits.items()}

    for missing in [name for name in ("test", "val") if name not in splits.values()]:
        pool = sorted(item for item in items if splits[item.name] == "train")
        if not pool:
            raise UserError(f"{config.path} has no training images.")
        labels, groups = _codes(item.label for item in pool), None
        if any(item.group for item in pool):
            groups = _codes(f"group {i.group}" if i.group else f"image {i.name}" for i in pool)
        if missing == "test":
            held = hold_out(labels, config.test_fraction, seed, groups)
        else:
            held = validation_part(labels, config, seed, groups)
        splits |= {pool[index].name: missing for index in held.tolist()}
    return splits


def warn_of_leaks(items: Sequence[Item], digests: Sequence[str], splits: dict[str, str]) -> None:
    """An image or a group on both sides of a split makes the scores too good."""
    copies: dict[str, dict[str, str]] = defaultdict(dict)
    groups: dict[str | None, set[str]] = defaultdict(set)
    for item, digest in zip(items, digests, strict=True):
        if item.name in splits:
            copies[digest][splits[item.name]] = item.name
            groups[item.group].add(splits[item.name])
    if leaks := [" = ".join(names.values()) for names in copies.values() if len(names) > 1]:
        log.warning(f"Identical images are in different splits: {some_of(leaks, 3)}.")
    if shared := [group for group, sides in groups.items() if group and len(sides) > 1]:
        log.warning(f"These groups are in more than one of the given splits: {some_of(shared)}.")
