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
    """A shuffle in which the classes take turns, so that every prefix is balanced."""
    order = shuffled(len(labels), "subset", seed)
    by_class = order[labels[order].argsort(stable=True)]
    counts = labels.bincount()
    turn = torch.arange(len(labels)) - (counts.cumsum(0) - counts).repeat_interleave(counts)
    return by_class[turn.argsort(stable=True)]


def limited(split: Split, limit: int | None, seed: int) -> Split:
    """A class-balanced subset. For one seed, a larger subset contains a smaller one."""
    return split if limit is None else split.select(limited_indices(split, limit, seed))


def limited_indices(split: Split, limit: int | None, seed: int) -> Tensor:
    if limit is None or limit >= len(split):
        return torch.arange(len(split))
    return balanced_order(split.strata.cpu(), seed)[:limit].sort().values


def stratifying_labels(split: Split, config: DataConfig) -> Tensor:
    """In clustering, labels must not even decide which images train."""
    return torch.zeros_like(split.strata) if config.clusters else split.strata


def training_subset(split: Split, config: DataConfig, seed: int) -> Split:
    blind = replace(split, strata=stratifying_labels(split, config))
    return split.select(limited_indices(blind, config.train_limit, seed))


def hold_out(labels: Tensor, share: float, seed: int, groups: Tensor | None = None) -> Tensor:
    """A stratified share. A group stays on one side, and no class is held out whole."""
    if groups is not None:
        folds = min(max(2, round(1 / min(share, 1 - share))), len(groups.unique()))
        first = one_fold(labels, max(2, folds), 0, seed, groups)
        return first if share <= 0.5 else complement(first, len(labels))
    from sklearn.model_selection import train_test_split

    counts = labels.bincount()
    candidates = (counts[labels] > 1).nonzero()[:, 0]
    classes = int((counts > 1).sum())
    if classes == 0:
        raise UserError("Every class has a single image, so none can be held out. Add more images.")
    size = min(max(classes, round(share * len(labels))), len(candidates) - classes)
    kept, held = train_test_split(
        candidates.numpy(), test_size=size, stratify=labels[candidates].numpy(), random_state=seed
    )
    lost = np.setdiff1d(labels[held].numpy(), labels[kept].numpy())
    return torch.from_numpy(np.sort(held[~np.isin(labels[held].numpy(), lost)]))


def one_fold(labels: Tensor, folds: int, fold: int, seed: int, groups: Tensor | None) -> Tensor:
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
    if not len(parts[fold][0]) or not len(parts[fold][1]):
        raise UserError(f"Too few groups to cut the data into {folds} parts. Add a split column.")
    return torch.from_numpy(parts[fold][1])


def validation_part(
    labels: Tensor, config: DataConfig, seed: int, groups: Tensor | None = None
) -> Tensor:
    """What `data.folds` or `data.val_fraction` holds out of the training images. May be empty."""
    if config.folds is not None:
        return one_fold(labels, config.folds, config.fold, seed, groups)
    if config.val_fraction > 0:
        return hold_out(labels, config.val_fraction, seed, groups)
    return torch.empty(0, dtype=torch.long)


def complement(indices: Tensor, count: int) -> Tensor:
    return torch.ones(count, dtype=torch.bool).index_fill_(0, indices, False).nonzero()[:, 0]
