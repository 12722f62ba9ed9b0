"""Dice and IoU, from counts of pixels. n images or volumes, J classes, R resamples.

The counts [n,J,3] are each class's pixels in both masks, in the predicted one, and in the true one.
A class that an image has in neither mask has no score there, and is left out of that class's mean.
A class in only one of them scores 0. The background is in no mean over the classes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsctl.data.masks.spec import IGNORED
from capsctl.tasks.evaluator import Groups
from capsctl.tasks.intervals import group_numbers, interval, resampled

_FIGURES = ("dice", "iou", "pooled_dice", "pooled_iou")
_FEWEST_FOR_AN_INTERVAL = 10  # images or groups with a class; with fewer it would be too narrow


def count_pixels(predicted: np.ndarray, true: np.ndarray, classes: int) -> Tensor:
    """Compare two masks of uint8 [S,H,W], less the ignored pixels, and give their counts [J,3]."""
    counts = np.zeros((classes, 3), np.int64)
    for found, wanted in zip(predicted, true, strict=True):
        known = wanted != IGNORED
        for column, pixels in enumerate((wanted[found == wanted], found[known], wanted[known])):
            counts[:, column] += np.bincount(pixels, minlength=classes)
    return torch.from_numpy(counts)


def dice_of(counts: Tensor) -> Tensor:
    """Turn counts [...,3] into Dice scores, which are NaN where both masks are empty."""
    both, predicted, true = counts.double().unbind(-1)
    return 2 * both / (predicted + true)


def iou_of(counts: Tensor) -> Tensor:
    """Turn counts [...,3] into intersections over unions, which are NaN where both are empty."""
    both, predicted, true = counts.double().unbind(-1)
    return both / (predicted + true - both)


def weighted_figures(counts: Tensor, weights: Tensor) -> dict[str, Tensor]:
    """Give each of `_FIGURES` for each class [R,J], where the images count by `weights` [R,n]."""
    weights, figures = weights.double(), {}
    pooled = torch.einsum("rn,njc->rjc", weights, counts.double())
    for name, score_of in (("dice", dice_of), ("iou", iou_of)):
        scores = score_of(counts)
        figures[name] = (weights @ scores.nan_to_num()) / (weights @ scores.isfinite().double())
        figures[f"pooled_{name}"] = score_of(pooled)
    return figures


def mean_figures(counts: Tensor) -> dict[str, float]:
    """Give each figure's mean over the classes. If no mask has any object, all are right: 1."""
    by_class = weighted_figures(counts, torch.ones(1, len(counts)))
    return {name: float(by_class[name][0, 1:].nanmean().nan_to_num(1)) for name in _FIGURES}


def image_dice(counts: Tensor) -> Tensor:
    """Give each image's mean Dice [n] over its classes, or NaN if both its masks are empty."""
    return dice_of(counts[:, 1:]).nanmean(1)


def parts_of_dice(counts: Tensor) -> Tensor:
    """Give a number for each image [n], whose mean is `dice` and whose spread gives its error.

    If every image has every class, it is that image's own Dice.
    """
    scores = dice_of(counts[:, 1:])
    scores = scores[:, scores.isfinite().any(0)]
    means, shares = scores.nanmean(0), scores.isfinite().double().mean(0)
    return (means + (scores - means).nan_to_num() / shares).mean(1).nan_to_num(1)


def report(counts: Tensor, names: tuple[str, ...], groups: Groups) -> dict[str, Any]:
    """Give the figures of `capsctl eval`, with bootstrap intervals over images or groups."""
    units = group_numbers(groups)
    actual = weighted_figures(counts, torch.ones(1, len(counts)))
    resamples = resampled(lambda weights: weighted_figures(counts, weights), units)

    found: dict[str, Any] = dict(mean_figures(counts))
    for name in _FIGURES:
        found[f"{name}_95"] = interval(resamples[name][:, 1:].nanmean(1))
    per_class = []
    for number in range(1, len(names)):
        row: dict[str, Any] = {"class": names[number]}
        scored_units = len(units[dice_of(counts[:, number]).isfinite()].unique())
        for name in _FIGURES:
            value = actual[name][0, number]
            row[name] = None if value.isnan() else float(value)
            ends = interval(resamples[name][:, number])
            row[f"{name}_95"] = ends if scored_units >= _FEWEST_FOR_AN_INTERVAL else None
        _, predicted, true = counts[:, number].T
        row["total"] = int((true > 0).sum())
        row["false_alarms"] = int(((true == 0) & (predicted > 0)).sum())
        row["pixel_share"] = float(true.sum() / counts[..., 2].sum().clamp_min(1))
        per_class.append(row)
    found |= {"total": len(counts), "empty": int(image_dice(counts).isnan().sum())}
    if any(groups):
        found["groups"] = int(units.max()) + 1
    return found | {"classes": list(names), "per_class": per_class}
