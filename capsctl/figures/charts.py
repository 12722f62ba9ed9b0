"""Charts of results: a confusion matrix, accuracy under attack, and training curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from capsctl.arithmetic import divide_rounding_up
from capsctl.figures.canvas import Figure, new_figure, styled
from capsctl.figures.names import distinct
from capsctl.metrics import Metric

_MOST_NAMED_CLASSES = 100  # along a side of a confusion matrix
_MOST_CLASSES_WITH_COUNTS = 26


@styled
def confusion_chart(confusion: Sequence[Sequence[int]], classes: Sequence[str]) -> Figure:
    """Draw counts [true,predicted] as a matrix, shaded by each one's share of its row."""
    counts = np.array(confusion)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    side = min(12.0, max(4.0, 0.42 * len(classes) + 1))
    side += 0.07 * min(32, max(map(len, classes)))  # for the names
    figure = new_figure(side + 0.8, side)
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)

    ticks = range(0, len(classes), divide_rounding_up(len(classes), _MOST_NAMED_CLASSES))
    names = distinct(classes, 32)[:: ticks.step]
    is_crowded = len(classes) > 30
    size = 6 if is_crowded else 9
    rotation = 90 if is_crowded or max(map(len, names)) > 2 else 0
    axes.set_xticks(ticks, names, rotation=rotation, fontsize=size)
    axes.set_yticks(ticks, names, fontsize=size)
    axes.set(xlabel="predicted class", ylabel="true class")

    if len(classes) <= _MOST_CLASSES_WITH_COUNTS:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=7)
    figure.colorbar(image, shrink=0.7, label="share of the true class")
    return figure


@styled
def attack_chart(reports: Sequence[dict[str, Any]]) -> Figure:
    """Plot each evaluation's accuracy against the strength of its attack."""
    figure = new_figure(5.5, 3.6)
    axes = figure.subplots()
    for report in reports:
        points = {0.0: report["accuracy"]}
        points |= {point["epsilon"]: point["accuracy"] for point in report["attack"]["results"]}
        epsilons = sorted(points)
        axes.plot(epsilons, [100 * points[epsilon] for epsilon in epsilons], marker="o")
    axes.legend(axes.lines, distinct([" + ".join(report["runs"]) for report in reports], 50))
    axes.set(xlabel="epsilon (pixels in [0, 1])", ylabel="accuracy, %", ylim=(-2, 102))
    axes.set_title(f"White-box {reports[0]['attack']['method'].upper()}")
    axes.grid(alpha=0.3)
    return figure


@styled
def curves_chart(
    groups: Sequence[Sequence[Sequence[dict[str, Any]]]],
    names: Sequence[str],
    headlines: Sequence[Metric],
) -> Figure:
    """Draw the logged loss and headline metrics of every run, with a colour for each group."""
    titles = {"loss": "training loss"}
    for metric in headlines:
        titles[metric.name] = f"training {metric.title}"
        titles[f"val_{metric.name}"] = f"validation {metric.title}"
    logged = {key for runs in groups for metrics in runs for record in metrics for key in record}
    titles = {key: title for key, title in titles.items() if key in logged}
    figure = new_figure(10, 3.2 + 0.2 * len(groups))
    names = distinct(names, 90)
    legend = {}
    for number, (key, title) in enumerate(titles.items()):
        axes = figure.add_subplot(1, len(titles), number + 1, title=title, xlabel="step")
        for index, runs in enumerate(groups):
            for metrics in runs:
                points = [(record["step"], record[key]) for record in metrics if key in record]
                if points:
                    (line,) = axes.plot(*np.transpose(points), _style(index, len(points)), lw=1)
                    legend[f"{index + 1}. {names[index]}"] = line
        axes.grid(alpha=0.3)
    figure.legend(legend.values(), legend.keys(), loc="outside lower left")
    return figure


def _style(group: int, points: int) -> str:
    """Give a curve's format string. Dashes tell groups apart once the ten colours are used up."""
    marker = "." if points < 20 else ""
    dashes = ("-", "--", ":")[group // 10 % 3]
    return f"C{group % 10}{marker}{dashes}"
