"""The figures of a diagnostic test, with bootstrap intervals. n images, J classes, R resamples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsctl.tasks import calibration
from capsctl.tasks.evaluator import Groups, Scored
from capsctl.tasks.intervals import group_numbers, interval, resampled, wilson

if TYPE_CHECKING:
    from capsctl.tasks.classes import ClassTask

_FEW_IMAGES = 32


def _share(weights: Tensor, right: Tensor, among: Tensor) -> Tensor:
    """Give the weighted share [R,J] of the images `among` [n,J] that are `right` [n,J]."""
    return (weights @ (right & among).float()) / (weights @ among.float())


def areas_under_roc(scores: Tensor, present: Tensor, absent: Tensor, weights: Tensor) -> Tensor:
    """Give one class's AUC [R] for each weighting [n,R] of the images.

    That is the chance that an image with the class outscores one without, a tie counting half.
    """
    yes = present.nonzero()[:, 0]
    if len(yes) <= _FEW_IMAGES:  # as among many classes: comparing all pairs is then far quicker
        outscores = ((scores[yes, None] - scores).sign() + 1) / 2
        beaten = (outscores * absent) @ weights
        all_absent = absent.float() @ weights
    else:
        ranked, order = scores[absent].sort()
        no = absent.nonzero()[order, 0]
        below = torch.nn.functional.pad(weights[no], (0, 0, 1, 0)).cumsum(0)
        left, right = (torch.searchsorted(ranked, scores[yes], side=s) for s in ("left", "right"))
        beaten, all_absent = (below[left] + below[right]) / 2, below[-1]
    return (weights[yes] * beaten).sum(0) / (weights[yes].sum(0) * all_absent)


class _Figures:
    """Computes every figure for many weightings of the images at once."""

    def __init__(self, task: ClassTask, scored: Scored) -> None:
        self.present = task.multi_hot(scored.targets).bool()
        self.absent = ~self.present & task.known(scored.targets)
        self.decided, self.correct = task.decide(scored.scores), task.correct(scored)[:, None]
        self.by_class = [x.T.contiguous() for x in (scored.scores, self.present, self.absent)]
        self.over = None  # whether the second of two classes is over its operating point
        if (point := task.spec.operating_point) is not None:
            self.over = task.probabilities(scored.scores)[:, 1:] >= point

    def __call__(self, weights: Tensor) -> dict[str, Tensor]:
        """Turn weights [R,n] into each figure, as [R,J] or [R,1]."""
        by_image = weights.T.contiguous()
        areas = torch.empty(len(weights), self.present.shape[1])
        for number, (scores, present, absent) in enumerate(zip(*self.by_class, strict=True)):
            areas[:, number] = areas_under_roc(scores, present, absent, by_image)
        figures = {
            "accuracy": _share(weights, self.correct, torch.ones_like(self.correct)),
            "sensitivity": _share(weights, self.decided, self.present),
            "specificity": _share(weights, ~self.decided, self.absent),
            "auc": areas,
        }
        if self.over is not None:
            figures["point sensitivity"] = _share(weights, self.over, self.present[:, 1:])
            figures["point specificity"] = _share(weights, ~self.over, self.absent[:, 1:])
        return figures


def add_diagnostics(
    report: dict[str, Any], task: ClassTask, scored: Scored, groups: Groups
) -> None:
    """Add sensitivity, specificity, AUC, calibration and their intervals to a task's report."""
    units, figures = group_numbers(groups), _Figures(task, scored)
    actual, resamples = figures(torch.ones(1, len(units))), resampled(figures, units)

    def with_intervals(column: int, *names: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in names:
            value, key = actual[name][0, column], name.removeprefix("point ")
            found[key] = None if value.isnan() else float(value)
            found[f"{key}_95"] = interval(resamples[name][:, column])
        return found

    for number, row in enumerate(report["per_class"]):
        row |= with_intervals(number, "sensitivity", "specificity", "auc") | row
    for mean, name in (("auc", "auc"), ("balanced_accuracy", "sensitivity")):
        if mean in report:  # a resample that lacks one of the classes has no such mean
            report[f"{mean}_95"] = interval(resamples[name][:, ~actual[name][0].isnan()].mean(1))
    if any(groups):  # images of one group err together, which Wilson's interval does not know
        count = int(units.max()) + 1
        by_group = interval(resamples["accuracy"][:, 0])
        ends = report["interval_95"] + (
            by_group or wilson(round(report["accuracy"] * count), count)
        )
        report |= {"groups": count, "interval_95": [min(ends), max(ends)]}
    if task.spec.operating_point is not None:
        where = {"class": task.spec.classes[1], "probability": task.spec.operating_point}
        report["threshold"] = where | with_intervals(0, "point sensitivity", "point specificity")
    _add_calibration(report, task, scored)


def _add_calibration(report: dict[str, Any], task: ClassTask, scored: Scored) -> None:
    chances, present = task.probabilities(scored.scores), task.multi_hot(scored.targets)
    if not task.spec.has_one_label:
        known = task.known(scored.targets)
        chances, present = chances[known], present[known]
    bins = calibration.reliability(chances, present, task.spec.has_one_label)
    report["calibrated"] = task.spec.calibration is not None
    report |= {"calibration_error": calibration.calibration_error(bins), "reliability": bins}
