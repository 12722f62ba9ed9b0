"""The figures of a diagnostic test, each with its interval. n images, J classes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsctl.tasks import calibration
from capsctl.tasks.evaluator import Groups, Scored
from capsctl.tasks.intervals import Estimate, group_numbers

if TYPE_CHECKING:
    from capsctl.tasks.classes import ClassTask


def area_under_roc(scores: Tensor, present: Tensor, absent: Tensor) -> Estimate | None:
    """Estimate one class's AUC from columns [n], or give None if all images are on one side.

    The AUC is the chance that an image with the class outscores one without, a tie counting half.
    Each image pulls it by how well that image itself is ranked (DeLong et al. 1988).
    """
    with_class, without = scores[present], scores[absent]
    yes, no = len(with_class), len(without)
    if yes == 0 or no == 0:
        return None
    ranked_well = torch.zeros(len(scores), dtype=torch.double)
    ranked_well[present] = _share_below(with_class, without)
    ranked_well[absent] = 1 - _share_below(without, with_class)
    value = float(ranked_well[present].mean())
    weights = present.double() / yes + absent.double() / no
    # So many answers vary as much as the AUC of random scores does (Mann and Whitney 1947).
    count = 3 * yes * no / (yes + no + 1)
    return Estimate(value, count, weights, weights * (ranked_well - value))


def _share_below(scores: Tensor, others: Tensor) -> Tensor:
    """Give the share of `others` that lies below each of `scores`, a tie counting half."""
    ranked = others.sort().values
    below = torch.searchsorted(ranked, scores, side="left")
    below_or_tied = torch.searchsorted(ranked, scores, side="right")
    return (below + below_or_tied).double() / (2 * len(others))


class _MeanOverClasses:
    """Averages the classes' estimates as they come, so that memory does not grow with J."""

    def __init__(self, images: int) -> None:
        self.values: list[float] = []
        self.counts: list[float] = []
        self.weights = torch.zeros(images, dtype=torch.double)
        self.pulls = torch.zeros(images, dtype=torch.double)
        # Each image's part in its own classes, and the same times those classes' values.
        self.own_parts = torch.zeros(images, dtype=torch.double)
        self.own_values = torch.zeros(images, dtype=torch.double)

    def add(self, estimate: Estimate | None, present: Tensor) -> None:
        """Take in one class's estimate, if it has one. `present` [n] marks its images."""
        if estimate is None:
            return
        self.values.append(estimate.value)
        self.counts.append(estimate.count)
        self.weights += estimate.weights
        self.pulls += estimate.pulls
        parts = present.double() / present.sum()
        self.own_parts += parts
        self.own_values += estimate.value * parts

    def estimate(self) -> Estimate | None:
        """Give the mean's estimate, or None if no class had one.

        A class of a few images hides much of their spread, as its own value follows them. So each
        image pulls from the mean of all classes, and not from its own class's value.
        """
        if not self.values:
            return None
        classes = len(self.values)
        value = sum(self.values) / classes
        count = classes**2 / sum(1 / count for count in self.counts)
        pulls = self.pulls + self.own_values - value * self.own_parts
        return Estimate(value, count, self.weights / classes, pulls / classes)


def add_diagnostics(
    report: dict[str, Any], task: ClassTask, scored: Scored, groups: Groups
) -> None:
    """Add sensitivity, specificity, AUC, calibration and their intervals to a task's report."""
    numbers = group_numbers(groups)
    present = task.multi_hot(scored.targets).bool()
    absent = ~present & task.known(scored.targets)
    decided = task.decide(scored.scores)

    sensitivities, areas = _MeanOverClasses(len(numbers)), _MeanOverClasses(len(numbers))
    for column, row in enumerate(report["per_class"]):
        yes, no = present[:, column].contiguous(), absent[:, column].contiguous()
        estimates = _sensitivity_and_specificity(decided[:, column], yes, no)
        estimates["auc"] = area_under_roc(scored.scores[:, column], yes, no)
        row |= _with_intervals(estimates, numbers) | row
        sensitivities.add(estimates["sensitivity"], yes)
        areas.add(estimates["auc"], yes)

    mean_area, balanced = areas.estimate(), sensitivities.estimate()
    if mean_area and task.spec.has_one_label and (classes := len(areas.values)) > 1:
        # One class's AUC follows from the others': of two classes, both say much the same.
        mean_area = replace(mean_area, count=mean_area.count * (classes - 1) / classes)
    for name, mean in (("auc", mean_area), ("balanced_accuracy", balanced)):
        if name in report:
            report[f"{name}_95"] = mean.interval(numbers) if mean else None

    if (point := task.spec.operating_point) is not None:
        is_over = task.probabilities(scored.scores)[:, 1] >= point
        estimates = _sensitivity_and_specificity(is_over, present[:, 1], absent[:, 1])
        where = {"class": task.spec.classes[1], "probability": point}
        report["threshold"] = where | _with_intervals(estimates, numbers)
    _add_calibration(report, task, scored)


def _sensitivity_and_specificity(
    said_yes: Tensor, present: Tensor, absent: Tensor
) -> dict[str, Estimate | None]:
    """Estimate the shares of right answers among the images with a class, and without it."""
    return {
        "sensitivity": Estimate.of_share(said_yes, present),
        "specificity": Estimate.of_share(~said_yes, absent),
    }


def _with_intervals(estimates: dict[str, Estimate | None], groups: Tensor) -> dict[str, Any]:
    """Give each estimate's value under its name, and its interval under that name and `_95`."""
    figures: dict[str, Any] = {}
    for name, estimate in estimates.items():
        figures[name] = estimate.value if estimate else None
        figures[f"{name}_95"] = estimate.interval(groups) if estimate else None
    return figures


def _add_calibration(report: dict[str, Any], task: ClassTask, scored: Scored) -> None:
    """Add the reliability diagram's bins and the calibration error to a report."""
    probabilities, present = task.probabilities(scored.scores), task.multi_hot(scored.targets)
    if not task.spec.has_one_label:
        known = task.known(scored.targets)
        probabilities, present = probabilities[known], present[known]
    bins = calibration.reliability(probabilities, present, task.spec.has_one_label)
    report["calibrated"] = task.spec.calibration is not None
    report |= {"calibration_error": calibration.calibration_error(bins), "reliability": bins}
