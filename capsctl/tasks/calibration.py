"""From scores to probabilities, by beta calibration (Kull et al. 2017). n images, J classes.

A score s becomes the evidence a log(s) - b log(1 - s) + c, with the same three numbers for every
class. It rises with s, so the order of an image's classes stays as it is. Classes are `exclusive`
if each image has exactly one.
"""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

BINS = 10
_NEAREST = 1e-7  # that a score comes to 0 or 1, which float32 can still tell apart
_BOUNDS = [(1e-3, 100), (0, 100), (-100, 100)]  # of a, b and c
_SPREAD_OF_LOG_A = 0.5  # the prior's standard deviation; that of b and of c is 1


def _uncalibrated(exclusive: bool) -> tuple[float, float, float]:
    """Give the numbers that leave scores as they are, or divide exclusive ones by their sum."""
    return (1, 0, 0) if exclusive else (1, 1, 0)


def _evidence(scores: Tensor, numbers: Sequence[float]) -> Tensor:
    """Turn scores into log odds, by the formula above."""
    a, b, c = numbers
    return a * scores.clamp_min(_NEAREST).log() - b * (1 - scores).clamp_min(_NEAREST).log() + c


def probabilities(scores: Tensor, numbers: Sequence[float] | None, exclusive: bool) -> Tensor:
    """Turn scores [n,J] into probabilities, with the fitted `numbers` if there are any."""
    evidence = _evidence(scores, numbers or _uncalibrated(exclusive))
    return evidence.softmax(1) if exclusive else evidence.sigmoid()


def fit(
    scores: Tensor, present: Tensor, exclusive: bool, known: Tensor | None = None
) -> tuple[float, float, float]:
    """Find the three most probable numbers. Labels that are not `known` are left out.

    A few images say little: without a mistake among them, they would make every answer certain.
    So a prior draws the numbers towards those that take a score at its word, and counts for less
    the more images there are.
    """
    from scipy.optimize import minimize

    scores, targets = scores.cpu().double(), present.cpu().double()
    # A softmax already weighs each class against the others. Capsules' lengths are separate odds.
    is_softmax = exclusive and bool(((scores.sum(1) - 1).abs() < 1e-3).all())
    usual_b = 0 if is_softmax else 1
    if known is not None and not known.all():
        scores, targets = scores[known], targets[known]
    loss = F.cross_entropy if exclusive else F.binary_cross_entropy_with_logits

    def surprise(numbers: Sequence[float]) -> float:
        """Give the negative log of the posterior, for each image."""
        a, b, c = numbers
        prior = (math.log(a) / _SPREAD_OF_LOG_A) ** 2 + (b - usual_b) ** 2 + c**2
        data = float(loss(_evidence(scores, numbers), targets, reduction="sum"))
        return (data + prior / 2) / len(present)

    found = minimize(surprise, (1, usual_b, 0), bounds=_BOUNDS)
    a, b, c = (round(float(number), 4) for number in found.x)
    return (a, b, 0.0) if exclusive else (a, b, c)  # a softmax cancels c


def reliability(predicted: Tensor, present: Tensor, exclusive: bool) -> list[dict[str, float]]:
    """Sort the answers into ten bins by their probability [n,J], for a reliability diagram.

    Each bin has its count, its mean probability, and the share that is right. An answer is an
    image's best class, or else each of its labels.
    """
    if exclusive:
        predicted, best = predicted.max(1, keepdim=True)
        present = present.gather(1, best)
    predicted, present = predicted.flatten().double(), present.flatten().double()
    bins = (predicted * BINS).long().clamp(max=BINS - 1)
    return [
        {
            "count": int(inside.sum()),
            "probability": float(predicted[inside].mean()),
            "right": float(present[inside].mean()),
        }
        for inside in (bins == number for number in bins.unique())
    ]


def calibration_error(bins: list[dict[str, float]]) -> float:
    """Give the mean gap between the probability and the share that is right."""
    gaps = sum(row["count"] * abs(row["probability"] - row["right"]) for row in bins)
    return gaps / sum(row["count"] for row in bins)
