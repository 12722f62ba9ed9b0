"""Losses. B images, J classes; targets are class indices [B] or multi-hot rows [B,J]."""

from typing import Literal, get_args

import torch
from torch import Tensor

from capsctl.ops.kernels import at_least_float32, check_choice

Reduction = Literal["mean", "none"]


def multi_hot(labels: Tensor, classes: int) -> Tensor:
    """Class indices [B] or [B,K] -> [B,J] of zeros and ones."""
    labels = labels[:, None] if labels.dim() == 1 else labels
    return torch.zeros(len(labels), classes, device=labels.device).scatter_(1, labels.long(), 1.0)


def _present(scores: Tensor, targets: Tensor) -> Tensor:
    present = multi_hot(targets, scores.shape[1]) if targets.dim() == 1 else targets
    if present.shape != scores.shape:
        raise ValueError(f"targets {list(targets.shape)} do not fit scores {list(scores.shape)}")
    return present.to(scores.dtype)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    check_choice("reduction", reduction, get_args(Reduction))
    return losses.mean() if reduction == "mean" else losses


def margin_loss(
    lengths: Tensor,
    targets: Tensor,
    *,
    reduction: Reduction = "mean",
    margin: Tensor | float = 0.1,
    absent_weight: Tensor | float = 0.5,
) -> Tensor:
    """Equation 4 of Sabour et al. (2017), summed over classes: `lengths` [B,J] are |v|."""
    lengths = at_least_float32(lengths)
    present = _present(lengths, targets)
    too_short = (1 - margin - lengths).relu().square()
    too_long = (lengths - margin).relu().square()
    losses = present * too_short + absent_weight * (1 - present) * too_long
    return _reduce(losses.sum(1), reduction)


def spread_loss(
    activations: Tensor, targets: Tensor, margin: Tensor | float, *, reduction: Reduction = "mean"
) -> Tensor:
    """Hinton et al. (2018): the sum over wrong classes of max(0, margin - (true - wrong))^2."""
    activations = at_least_float32(activations)
    present = _present(activations, targets)
    gaps = activations[:, :, None] - activations[:, None, :]  # [B, true, wrong]
    counted = present[:, :, None] * (1 - present[:, None, :])
    return _reduce((counted * (margin - gaps).relu().square()).sum((1, 2)), reduction)


def reconstruction_loss(drawn: Tensor, images: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The sum, not the mean, of each image's squared pixel errors."""
    return _reduce((at_least_float32(drawn) - images).square().flatten(1).sum(1), reduction)
