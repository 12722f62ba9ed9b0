"""The figures of a diagnostic test, with bootstrap intervals. n images, J classes, R resamples.

A resample is a weight for each image: how often it, or its group, was drawn.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsctl.tasks import Scored, Task, calibration
from capsctl.tasks.base import wilson

_RESAMPLES = 1000
_MOST_IMAGES = 100_000
_WEIGHTS_AT_ONCE = 1 << 21


def _share(weights: Tensor, right: Tensor, among: Tensor) -> Tensor:
    """weights [R,n] and masks [n,J] -> [R,J]."""
    return (weights @ (right & among).float()) / (weights @ among.float())


class _Ranking:
    """One class's scores [n], sorted once for all the resamples."""

    def __init__(self, scores: Tensor, present: Tensor) -> None:
        self.yes = present.nonzero()[:, 0]
        ranked, order = scores[~present].sort()
        self.no = (~present).nonzero()[order, 0]
        self.places = [
            torch.searchsorted(ranked, scores[self.yes], side=s) for s in ("left", "right")
        ]

    def area(self, weights: Tensor) -> Tensor:
        """[n,R] -> [R]: the chance that a yes outranks a no, with a tie as half."""
        below = torch.nn.functional.pad(weights[self.no], (0, 0, 1, 0)).cumsum(0)
        beaten = (below[self.places[0]] + below[self.places[1]]) / 2
        return (weights[self.yes] * beaten).sum(0) / (weights[self.yes].sum(0) * below[-1])


class _Figures:
    def __init__(self, task: Task, scored: Scored) -> None:
        self.present, self.decided = task.present(scored.labels).bool(), task.decide(scored.scores)
        self.correct = task.correct(scored)[:, None]
        self.rankings = list(map(_Ranking, scored.scores.T.contiguous(), self.present.T))
        self.over = None
        if (point := task.spec.operating_point) is not None:
            self.over = task.probabilities(scored.scores)[:, 1:] >= point

    def __call__(self, weights: Tensor) -> dict[str, Tensor]:
        """[R,n] -> each figure, as [R,J] or [R,1]."""
        by_image, present = weights.T.contiguous(), self.present
        figures = {
            "accuracy": _share(weights, self.correct, torch.ones_like(self.correct)),
            "sensitivity": _share(weights, self.decided, present),
            "specificity": _share(weights, ~self.decided, ~present),
            "auc": torch.stack([ranking.area(by_image) for ranking in self.rankings], 1),
        }
        if self.over is not None:
            figures["point sensitivity"] = _share(weights, self.over, present[:, 1:])
            figures["point specificity"] = _share(weights, ~self.over, ~present[:, 1:])
        return figures


def _resampled(figures: _Figures, units: Tensor) -> dict[str, Tensor]:
    """`units` [n] numbers each image's group."""
    generator, count, parts = torch.Generator().manual_seed(0), int(units.max()) + 1, []
    resamples = _RESAMPLES if len(units) <= _MOST_IMAGES else 1  # which gives no interval
    for chunk in torch.arange(resamples).split(max(1, _WEIGHTS_AT_ONCE // len(units))):
        drawn = torch.randint(count, (len(chunk), count), generator=generator)
        times = torch.zeros(drawn.shape).scatter_add_(1, drawn, torch.ones(drawn.shape))
        parts.append(figures(times[:, units]))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _interval(values: Tensor) -> list[float] | None:
    """None where every resample agrees, as after no mistake: that shows no certainty."""
    low, high = values.nanquantile(torch.tensor([0.025, 0.975])).tolist()
    return [low, high] if low < high else None


def add_diagnostics(
    report: dict[str, Any], task: Task, scored: Scored, groups: Sequence[str | None]
) -> None:
    """To a task's report. An image without a group is a group of its own."""
    named = [f"group {group}" if group else str(n) for n, group in enumerate(groups)]
    units = torch.from_numpy(np.unique(named, return_inverse=True)[1])
    figures = _Figures(task, scored)
    actual, resampled = figures(torch.ones(1, len(units))), _resampled(figures, units)

    def with_intervals(column: int, *names: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in names:
            value, key = actual[name][0, column], name.removeprefix("point ")
            found[key] = None if value.isnan() else float(value)
            found[f"{key}_95"] = _interval(resampled[name][:, column])
        return found

    for number, row in enumerate(report["per_class"]):
        row |= with_intervals(number, "sensitivity", "specificity", "auc") | row
    for mean, name in (("auc", "auc"), ("balanced_accuracy", "sensitivity")):
        if mean in report:  # a resample that lacks one of the classes has no such mean
            report[f"{mean}_95"] = _interval(resampled[name][:, ~actual[name][0].isnan()].mean(1))
    if any(groups):  # images of one group err together, which Wilson's interval does not know
        count = int(units.max()) + 1
        by_group = _interval(resampled["accuracy"][:, 0]) or wilson(
            round(report["accuracy"] * count), count
        )
        ends = report["interval_95"] + by_group
        report |= {"groups": count, "interval_95": [min(ends), max(ends)]}
    if task.spec.operating_point is not None:
        where = {"class": task.spec.classes[1], "probability": task.spec.operating_point}
        report["threshold"] = where | with_intervals(0, "point sensitivity", "point specificity")
    chances = task.probabilities(scored.scores)
    bins = calibration.reliability(chances, figures.present, task.spec.has_one_label)
    report["calibrated"] = task.spec.calibration is not None
    report |= {"calibration_error": calibration.calibration_error(bins), "reliability": bins}
