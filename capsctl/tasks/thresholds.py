"""Choosing where a score means yes."""

from collections.abc import Callable

from torch import Tensor

DEFAULT_THRESHOLD = 0.5  # midway between the margin loss's two margins
_FEWEST_EXAMPLES = 5  # of yes and of no, to choose from

Merit = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def f1(hits: Tensor, false_alarms: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return 2 * hits / (hits + false_alarms + yes)


def youden(hits: Tensor, false_alarms: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """Sensitivity plus specificity, less one."""
    return hits / yes - false_alarms / no


def can_choose(present: Tensor) -> bool:
    return min(int(present.sum()), int((1 - present).sum())) >= _FEWEST_EXAMPLES


def best_threshold(scores: Tensor, present: Tensor, merit: Merit) -> float:
    """Choose the threshold of the highest merit, and of equals, the one nearest to the default.

    `scores` and `present`, which is the truth, are each [n].
    """
    if not can_choose(present):
        return DEFAULT_THRESHOLD
    yes, no = present.sum(), (1 - present).sum()
    ranked, order = scores.double().sort(descending=True)
    merits = merit(present[order].cumsum(0), (1 - present[order]).cumsum(0), yes, no)
    merits = merits[:-1].where(ranked[:-1] > ranked[1:], -2)  # none can part equal scores
    between = ((ranked[:-1] + ranked[1:]) / 2)[merits == merits.max()]
    return float(between[(between - DEFAULT_THRESHOLD).abs().argmin()])
