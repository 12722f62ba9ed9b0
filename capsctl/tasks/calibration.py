"""From scores to probabilities, by beta calibration (Kull et al. 2017). n images, J classes.

A score s becomes the evidence a log(s) - b log(1 - s) + c, with the same three numbers for every
class. It rises with s, so the order of an image's classes stays as it is. Classes are `exclusive`
if each image has exactly one.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

BINS = 10
_NEAREST = 1e-7  # that a score comes to 0 or 1, which float32 can still tell apart
_BOUNDS = [(1e-3, 100), (0, 100), (-100, 100)]  # of a, b and c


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
    """Find the three numbers by maximum likelihood. Labels that are not `known` are left out.

    The targets are softened as Platt does, or a small set without a mistake would make every
    answer certain.
    """
    from scipy.optimize import minimize

    scores, softening = scores.cpu().double(), 2 / (len(scores) + 2)
    targets = (1 - softening) * present.cpu().double() + softening / max(2, present.shape[1])
    if known is not None and not known.all():
        scores, targets = scores[known], targets[known]
    loss = F.cross_entropy if exclusive else F.binary_cross_entropy_with_logits
    found = minimize(
        lambda numbers: float(loss(_evidence(scores, numbers), targets)),
        _uncalibrated(exclusive),
        bounds=_BOUNDS,
    )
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
