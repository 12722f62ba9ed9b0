"""The losses of capsule networks, for B images and J classes."""

from typing import Literal, get_args

import torch
from torch import Tensor

from capsctl.ops.kernels import at_least_float32, check_choice

Reduction = Literal["mean", "none"]


def multi_hot(labels: Tensor, classes: int) -> Tensor:
    """Turn class indices [B] or [B,K] into rows [B,J] that are 1 at those classes, and else 0."""
    if labels.dim() == 1:
        labels = labels[:, None]
    return torch.zeros(len(labels), classes, device=labels.device).scatter_(1, labels.long(), 1.0)


def _as_multi_hot(scores: Tensor, targets: Tensor) -> Tensor:
    """Return targets of either form as multi-hot rows [B,J], of the same type as `scores`."""
    present = multi_hot(targets, scores.shape[1]) if targets.dim() == 1 else targets
    if present.shape != scores.shape:
        raise ValueError(f"targets {list(targets.shape)} do not fit scores {list(scores.shape)}")
    return present.to(scores.dtype)


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    """Return the mean of the images' losses [B], or the losses themselves."""
    check_choice("reduction", reduction, get_args(Reduction))
    return losses.mean() if reduction == "mean" else losses


def margin_loss(
    lengths: Tensor,
    targets: Tensor,
    *,
    reduction: Reduction = "mean",
    margin: Tensor | float = 0.1,
    absent_weight: Tensor | float = 0.5,
    upper: Tensor | float | None = None,
) -> Tensor:
    """Return the margin loss, which wants long capsules for the classes present, and else short.

    This is equation 4 of Sabour et al. (2017), summed over the classes.

    Args:
        lengths: The length of each class's capsule [B,J].
        targets: Class indices [B], or multi-hot rows [B,J] if an image can hold several classes.
        reduction: "mean" averages over the images, and "none" gives each image's loss [B].
        margin: A present class should be longer than 1 - margin, and an absent one shorter than
            margin.
        absent_weight: The weight of the absent classes, the paper's lambda. Below 1, it keeps early
            training from shrinking every capsule.
        upper: The length that a present class should reach, if it is not 1 - margin.
    """
    lengths = at_least_float32(lengths)
    present = _as_multi_hot(lengths, targets)
    upper = 1 - margin if upper is None else upper
    too_short = (upper - lengths).relu().square()
    too_long = (lengths - margin).relu().square()
    losses = present * too_short + absent_weight * (1 - present) * too_long
    return _reduce(losses.sum(1), reduction)


def spread_loss(
    activations: Tensor, targets: Tensor, margin: Tensor | float, *, reduction: Reduction = "mean"
) -> Tensor:
    """Return the spread loss, which wants the true class to lead every other by a margin.

    As in Hinton et al. (2018), it is the sum over the wrong classes of max(0, margin - (true -
    wrong))^2.

    Args:
        activations: The activation of each class's capsule [B,J].
        targets: Class indices [B], or multi-hot rows [B,J] if an image can hold several classes.
        margin: The lead that is wanted. The paper raises it from 0.2 to 0.9 during training.
        reduction: "mean" averages over the images, and "none" gives each image's loss [B].
    """
    activations = at_least_float32(activations)
    present = _as_multi_hot(activations, targets)
    gaps = activations[:, :, None] - activations[:, None, :]  # [B, true, wrong]
    true_and_wrong = present[:, :, None] * (1 - present[:, None, :])  # 1 for the pairs that count
    losses = true_and_wrong * (margin - gaps).relu().square()
    return _reduce(losses.sum((1, 2)), reduction)


def reconstruction_loss(drawn: Tensor, images: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """Return the sum, not the mean, of each image's squared pixel errors.

    Args:
        drawn: The decoder's reconstructions [B,C,H,W].
        images: What it should have drawn [B,C,H,W].
        reduction: "mean" averages over the images, and "none" gives each image's loss [B].
    """
    squared_errors = (at_least_float32(drawn) - images).square()
    return _reduce(squared_errors.flatten(1).sum(1), reduction)
