"""The charts of a study, in which each model keeps one colour."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator

from capsctl.figures.canvas import Figure, new_figure, styled
from capsctl.metrics import Metric


class Point(NamedTuple):
    """A mean, with the ends of its interval if it has one."""

    mean: float
    low: float | None
    high: float | None


class Panel(NamedTuple):
    """Each model's score at some amounts of one condition."""

    title: str
    unit: str
    amounts: Sequence[float]
    points: Mapping[str, Sequence[Point]]


def _scale(metric: Metric) -> int:
    return 100 if metric.is_share else 1


def _label(split: str, metric: Metric) -> str:
    return f"{split} {metric.title}, %" if metric.is_share else f"{split} {metric.title}"


@styled
def scores_chart(
    runs: Mapping[str, Sequence[float]], means: Mapping[str, Point], metric: Metric
) -> Figure:
    """Draw each model's test scores in a row: a dot for each run, and the mean in its interval."""
    figure, scale = new_figure(6.5, 0.9 + 0.36 * len(runs)), _scale(metric)
    axes = figure.subplots()
    for row, (name, values) in enumerate(runs.items()):
        mean, low, high = scale * np.array(means[name], float)
        axes.plot([low, high], [row, row], f"C{row}", lw=9, alpha=0.2, solid_capstyle="butt")
        axes.plot(scale * np.array(values), [row] * len(values), f"C{row}o", ms=4, alpha=0.8)
        axes.plot(mean, row, "k|", ms=15)
    axes.set_yticks(range(len(runs)), list(runs))
    axes.set(ylim=(len(runs) - 0.5, -0.5), xlabel=_label("test", metric))
    axes.grid(axis="x", alpha=0.3)
    return figure


@styled
def conditions_chart(panels: Sequence[Panel], metric: Metric) -> Figure:
    """Draw a panel for each condition, with each model's curve inside its intervals."""
    figure, scale = new_figure(1.2 + 3 * len(panels), 3.1), _scale(metric)
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, panel in zip(all_axes, panels, strict=True):
        for number, (name, points) in enumerate(panel.points.items()):
            means, lows, highs = scale * np.array(points, float).T
            axes.plot(panel.amounts, means, f"C{number}{'os'[number % 2]}-", ms=4, label=name)
            axes.fill_between(panel.amounts, lows, highs, color=f"C{number}", alpha=0.15, lw=0)
        axes.set(title=panel.title.capitalize(), xlabel=panel.unit, xticks=panel.amounts)
        axes.grid(alpha=0.3)
    all_axes[0].set_ylabel(_label("test", metric))
    all_axes[0].legend()
    return figure


@styled
def search_chart(
    trials: Mapping[str, Sequence[tuple[int, float]]],
    logs: Mapping[str, Sequence[Sequence[Mapping[str, Any]]]],
    metric: Metric,
) -> Figure:
    """Draw each model's trials by their numbers, and the logged lines of its final trainings."""
    figure, scale, key = new_figure(10, 3.4), _scale(metric), f"val_{metric.name}"
    of_trials, of_loss, of_validation = figure.subplots(1, 3)
    for number, (name, points) in enumerate(trials.items()):
        numbers, scores = np.transpose(points)
        of_trials.plot(numbers, scale * scores, f"C{number}o", ms=4, alpha=0.8, label=name)
        for lines in logs[name]:
            steps, losses = np.transpose([(line["step"], line["loss"]) for line in lines])
            of_loss.plot(steps, losses, f"C{number}", lw=0.7, alpha=0.6)
            steps, scores = np.transpose([(x["step"], x[key]) for x in lines if key in x])
            of_validation.plot(steps, scale * scores, f"C{number}.-", lw=0.7, alpha=0.6)
    of_trials.set(title="The search", xlabel="trial", ylabel=_label("validation", metric))
    of_trials.locator_params(axis="x", integer=True)
    of_loss.set(title="Final trainings", xlabel="step", ylabel="training loss", yscale="log")
    # The usual labels of such an axis are formulas, and our figures show all text as it is.
    of_loss.yaxis.set_major_formatter("{x:g}")
    of_loss.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    of_loss.yaxis.set_minor_formatter("")
    of_validation.set(title="Final trainings", xlabel="step", ylabel=_label("validation", metric))
    of_validation.set_xlim(left=0)
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=6)
    return figure
