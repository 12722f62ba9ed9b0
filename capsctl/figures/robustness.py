"""The chart and the table of scores under rotation, shift and noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from capsctl.errors import counted
from capsctl.figures.canvas import Figure, new_figure, styled
from capsctl.figures.console import say, table
from capsctl.figures.names import distinct
from capsctl.metrics import METRICS

Robustness = Mapping[str, Any]  # what `measure_robustness` gives


@styled
def robustness_chart(models: Mapping[str, Robustness]) -> Figure:
    """Draw a panel for each disturbance, with each model's curve inside its 95% intervals."""
    first = next(iter(models.values()))
    metric, count = METRICS[first["metric"]], len(first["curves"])
    scale = 100 if metric.is_share else 1
    figure = new_figure(3.2 * count, 3.2)
    panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    for name, found in zip(distinct(list(models), 50), models.values(), strict=True):
        for axes, curve in zip(panels, found["curves"], strict=True):
            amounts = [point["amount"] for point in curve["points"]]
            values = np.array([point["value"] for point in curve["points"]], float)
            ends = np.array([p["interval_95"] or [None, None] for p in curve["points"]], float)
            (line,) = axes.plot(amounts, scale * values, "o-", label=name)
            axes.fill_between(amounts, *(scale * ends.T), color=line.get_color(), alpha=0.15, lw=0)
            axes.set(title=curve["name"].capitalize(), xlabel=curve["unit"], xticks=amounts)
            axes.grid(alpha=0.3)
    title = f"{metric.title}, %" if metric.is_share else metric.title
    panels[0].set_ylabel(f"{title} (shaded: 95% interval)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def robustness_cells(found: Robustness) -> tuple[list[str], list[list[str]]]:
    """Give the header and the cells of a table with a row for each amount of each disturbance."""
    metric = METRICS[found["metric"]]
    points = {"none": found["curves"][0]["points"][0]}
    for curve in found["curves"]:
        for point in curve["points"][1:]:
            points[f"{curve['name']} of {point['amount']:g} ({curve['unit']})"] = point
    cells = [
        [
            name,
            metric.format(point["value"]),
            " to ".join(map(metric.format, point["interval_95"] or ())) or "-",
        ]
        for name, point in points.items()
    ]
    return ["disturbance", metric.title, "95% interval"], cells


def show_robustness(report: Mapping[str, Any]) -> None:
    """Print the end of `inspect`'s report: the scores under disturbances, and the pictures."""
    if found := report.get("robustness"):
        say(f"{report['run']} on {counted(found['total'], 'test sample')}, disturbed:\n")
        table(*robustness_cells(found))
        if found["note"]:
            say(f"\n{found['note']}")
    if report["figures"]:
        say("\nPictures: " + ", ".join(report["figures"]))
