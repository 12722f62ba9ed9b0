"""Which of the user's images train, validate and test."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.holdout import hold_out, validation_part
from capsctl.data.own.catalog import Item
from capsctl.data.own.stratify import Units
from capsctl.data.own.targets import targets_for
from capsctl.errors import UserError


def _numbered(values: Iterable[str]) -> Tensor:
    """Replace each value by its rank among the distinct values."""
    return torch.from_numpy(np.unique(list(values), return_inverse=True)[1])


def assign_splits(items: Sequence[Item], config: DataConfig, seed: int) -> dict[str, str]:
    """Keep the splits that were given, and cut the missing ones from the training images."""
    splits = given_splits(items, config)
    for missing in splits_to_cut(splits, config):
        pool = [item for item in items if splits[item.name] == "train"]
        splits |= dict.fromkeys(cut_out(pool, missing, config, seed), missing)
    if "test" not in splits.values():
        raise UserError(
            f"{config.path} has too few images or groups to test on any and still train on every "
            "class. Add more, or give the splits yourself."
        )
    return splits


def given_splits(items: Sequence[Item], config: DataConfig) -> dict[str, str]:
    """Give each image the split that it or its group was given, or else training."""
    group_splits = {item.group: item.split for item in items if item.group and item.split}
    splits = {i.name: i.split or group_splits.get(i.group or "") or "train" for i in items}
    if config.folds is not None:  # the folds take in any validation images that were given
        splits = {name: "train" if split == "val" else split for name, split in splits.items()}
    return splits


def splits_to_cut(splits: dict[str, str], config: DataConfig) -> list[str]:
    """Name the splits that must still be cut from the training images, in their order."""
    missing = [name for name in ("test", "val") if name not in splits.values()]
    if missing and "train" not in splits.values():
        raise UserError(f"{config.path} has no training images. data.resplit=true cuts new splits.")
    return [name for name in missing if name == "test" or config.folds or config.val_fraction]


def cut_out(pool: Sequence[Item], split: str, config: DataConfig, seed: int) -> list[str]:
    """Name those of these training images that go to `split`."""
    targets = targets_for(config)
    pool = sorted(pool, key=lambda item: (targets.sorting_key(item), item.name))
    return [pool[index].name for index in _cut(pool, targets.strata(pool), split, config, seed)]


def _cut(
    pool: list[Item], strata: list[tuple[str, ...]], split: str, config: DataConfig, seed: int
) -> list[int]:
    """Choose the images of `pool` that go to `split`, with `strata` in proportion.

    scikit-learn's stratified split is taken where it suits the data, and else that of `Units`.
    """
    groups = _numbered(f"group {i.group}" if i.group else f"image {i.name}" for i in pool)
    units = Units(strata, groups.numpy(), seed)
    usual = None
    if targets_for(config).has_one_stratum:
        classes = _numbered(row[0] for row in strata)
        given_groups = groups if any(item.group for item in pool) else None
        with suppress(UserError):
            if split == "test":
                usual = hold_out(classes, config.test_fraction, seed, given_groups).numpy()
            else:
                usual = validation_part(classes, config, seed, given_groups).numpy()

    if split == "val" and config.folds:
        # Between them the folds must cover every image, so none is swapped for a better one.
        if usual is not None:
            return units.sparing_training(usual)
        if len(units) < config.folds:
            raise UserError(
                f"data.folds={config.folds} is more than the {len(units)} images or groups to cut."
            )
        return units.sparing_training(units.fold(config.folds, config.fold))
    if usual is not None and units.suits(usual):
        return usual.tolist()
    return units.share(config.test_fraction if split == "test" else config.val_fraction)
