"""Seeded subsets and held-out shares. The functions take labels [n] and give indices into them."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.draws import shuffled
from capsctl.data.split import Split
from capsctl.errors import UserError, first_line


def balanced_order(labels: Tensor, seed: int) -> Tensor:
    """Shuffle the samples so that the classes take turns, which makes every prefix balanced."""
    order = shuffled(len(labels), "subset", seed)
    by_class = order[labels[order].argsort(stable=True)]
    counts = labels.bincount()
    class_starts = counts.cumsum(0) - counts
    # A sample's turn is its place within its own class.
    turn = torch.arange(len(labels)) - class_starts.repeat_interleave(counts)
    return by_class[turn.argsort(stable=True)]


def limited(split: Split, limit: int | None, seed: int) -> Split:
    """Take a class-balanced subset. For one seed, a larger subset contains a smaller one."""
    return split if limit is None else split.select(limited_indices(split, limit, seed))


def limited_indices(split: Split, limit: int | None, seed: int) -> Tensor:
    """Give the indices, in order, of the samples that `limited` takes."""
    if limit is None or limit >= len(split):
        return torch.arange(len(split))
    return balanced_order(split.strata.cpu(), seed)[:limit].sort().values


def stratifying_labels(split: Split, config: DataConfig) -> Tensor:
    """Give the labels to balance by. Without supervision, they must not choose the images."""
    return torch.zeros_like(split.strata) if config.is_unsupervised else split.strata


def training_subset(split: Split, config: DataConfig, seed: int) -> Split:
    """Take the training images that `data.train_limit` leaves."""
    stratified = replace(split, strata=stratifying_labels(split, config))
    return split.select(limited_indices(stratified, config.train_limit, seed))


def within_limits(splits: dict[str, Split], config: DataConfig, seed: int) -> dict[str, Split]:
    """Cut the training and test splits down to `data.train_limit` and `data.test_limit`."""
    kept = dict(splits)
    if "train" in splits:
        kept["train"] = training_subset(splits["train"], config, seed)
    if "test" in splits:
        kept["test"] = limited(splits["test"], config.test_limit, seed)
    return kept


def hold_out(labels: Tensor, share: float, seed: int, groups: Tensor | None = None) -> Tensor:
    """Choose a stratified share to hold out. A group stays on one side.

    Without groups, no class is held out whole.
    """
    if groups is not None:
        return _hold_out_groups(labels, share, seed, groups)
    from sklearn.model_selection import train_test_split

    counts = labels.bincount()
    candidates = (counts[labels] > 1).nonzero()[:, 0]  # a class's only image must train
    classes = int((counts > 1).sum())
    if classes == 0:
        raise UserError("Every class has a single image, so none can be held out. Add more images.")
    # Stratifying needs room for an image of each class on both sides.
    size = min(max(classes, round(share * len(labels))), len(candidates) - classes)
    kept, held = train_test_split(
        candidates.numpy(), test_size=size, stratify=labels[candidates].numpy(), random_state=seed
    )
    class_still_trains = np.isin(labels[held].numpy(), labels[kept].numpy())
    return torch.from_numpy(np.sort(held[class_still_trains]))


def _hold_out_groups(labels: Tensor, share: float, seed: int, groups: Tensor) -> Tensor:
    """Hold out whole groups, by cutting folds about as large as the smaller side."""
    smaller_share = min(share, 1 - share)
    folds = max(2, min(round(1 / smaller_share), len(groups.unique())))
    smaller_side = one_fold(labels, folds, 0, seed, groups)
    return smaller_side if share <= 0.5 else complement(smaller_side, len(labels))


def one_fold(labels: Tensor, folds: int, fold: int, seed: int, groups: Tensor | None) -> Tensor:
    """Cut the samples into stratified `folds`, and give the one that is number `fold`."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    splitter = kind(folds, shuffle=True, random_state=seed)
    try:
        with warnings.catch_warnings(action="ignore"):  # of classes smaller than `folds`
            parts = list(splitter.split(labels, labels, None if groups is None else groups.numpy()))
    except ValueError as error:
        raise UserError(
            f"Too few images or groups to cut the data into {folds} parts: {first_line(error)}."
        ) from error
    kept, held = parts[fold]
    if not len(kept) or not len(held):
        raise UserError(f"Too few groups to cut the data into {folds} parts. Add a split column.")
    return torch.from_numpy(held)


def validation_part(
    labels: Tensor, config: DataConfig, seed: int, groups: Tensor | None = None
) -> Tensor:
    """Choose the training images that `data.folds` or `data.val_fraction` holds out, if any."""
    if config.folds is not None:
        return one_fold(labels, config.folds, config.fold, seed, groups)
    if config.val_fraction > 0:
        return hold_out(labels, config.val_fraction, seed, groups)
    return torch.empty(0, dtype=torch.long)


def complement(indices: Tensor, count: int) -> Tensor:
    """Give the numbers below `count` that are not among `indices`."""
    return torch.ones(count, dtype=torch.bool).index_fill_(0, indices, False).nonzero()[:, 0]
