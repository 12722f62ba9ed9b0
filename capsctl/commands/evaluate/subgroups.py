"""`eval --by`: the figures of each subgroup of an evaluation's samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from capsctl.metrics import METRICS, Metric
from capsctl.tasks.evaluator import Evaluator, Groups

# With these, a subgroup's row has every figure that a task reports under one of `METRICS`.
_OTHER_FIGURES = ("total", "groups", "auc", "macro_f1", "rmse", "iou")


def headline_figures(metric: Metric, report: Mapping[str, Any]) -> dict[str, Any]:
    """Pick from an evaluator's report the headline's value and interval, and the main figures."""
    interval = report.get(f"{metric.name}_95", report.get("interval_95"))
    others = {name: report[name] for name in (*METRICS, *_OTHER_FIGURES) if name in report}
    return {"value": report[metric.name], "interval_95": interval} | others


def score_subgroups(
    evaluator: Evaluator, metric: Metric, members: Mapping[str, Sequence[int]], groups: Groups
) -> list[dict[str, Any]]:
    """Score each subgroup as if it were the whole test set, from the rows that are at hand."""
    rows = []
    for name, places in members.items():
        report = evaluator.only(torch.tensor(places)).compute([groups[at] for at in places])
        rows.append({"name": name} | headline_figures(metric, report))
    return rows
