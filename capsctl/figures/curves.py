"""ROC, precision-recall and reliability curves."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from capsctl.figures.canvas import Axes, Figure, new_figure, styled
from capsctl.figures.names import distinct

Columns = Mapping[str, tuple[np.ndarray, np.ndarray]]  # each class's truth [n] and score [n]
# From a class's truth and score to a curve's x, its y, and the area under it.
Curve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, float]]

_MOST_NAMED = 10


def _square(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    """Make an empty chart whose axes both run from 0 to 1."""
    figure = new_figure(4, 4, layout=None)
    limits = (-0.02, 1.02)
    axes = figure.add_subplot(title=title, xlabel=x, ylabel=y, xlim=limits, ylim=limits)
    axes.grid(alpha=0.3)
    return figure, axes


def _draw_classes(axes: Axes, columns: Columns, curve: Curve, area: str, style: str) -> None:
    """Draw a curve for each class. Of many classes, the worst are named and the others are grey."""
    names = dict(zip(columns, distinct(list(columns), 32), strict=True))
    curves = {
        name: curve(truth, scores)
        for name, (truth, scores) in columns.items()
        if 0 < truth.mean() < 1  # a curve needs images with the class and without it
    }
    worst = sorted(curves, key=lambda name: curves[name][2])[:_MOST_NAMED]
    legend = {}
    for name, (x, y, value) in curves.items():
        if name in worst:
            (line,) = axes.plot(x, y, drawstyle=style, lw=1.3)
            legend[f"{names[name]} ({value:.3f})"] = line
        else:
            axes.plot(x, y, drawstyle=style, lw=0.6, color="0.8", zorder=1)
    title = f"class ({area})"
    if len(curves) > _MOST_NAMED:
        title += f", the {_MOST_NAMED} worst"
    axes.legend(legend.values(), legend, title=title, loc="upper left", bbox_to_anchor=(1, 1))


@styled
def roc_chart(columns: Columns) -> Figure:
    """Draw each class's ROC curve against all the other classes."""
    from sklearn.metrics import auc, roc_curve

    def curve(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        false_alarms, hits, _ = roc_curve(truth, scores)
        return false_alarms, hits, auc(false_alarms, hits)

    figure, axes = _square("ROC: each class against the rest", "1 - specificity", "sensitivity")
    axes.plot([0, 1], [0, 1], ":", color="0.5")
    _draw_classes(axes, columns, curve, "AUC", "default")
    return figure


@styled
def precision_recall_chart(columns: Columns) -> Figure:
    """Draw each class's precision against its recall."""
    from sklearn.metrics import average_precision_score, precision_recall_curve

    def curve(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        precision, recall, _ = precision_recall_curve(truth, scores)
        return recall, precision, average_precision_score(truth, scores)

    figure, axes = _square("Precision and recall", "recall (sensitivity)", "precision")
    _draw_classes(axes, columns, curve, "average precision", "steps-post")
    return figure


@styled
def reliability_chart(report: Mapping[str, Any]) -> Figure:
    """Plot how often answers are right against the probability that the model gave them."""
    state = "" if report["calibrated"] else ", not calibrated"
    title = f"Reliability: error {report['calibration_error']:.3f}{state}"
    figure, axes = _square(title, "probability given", "share that is right")
    axes.plot([0, 1], [0, 1], ":", color="0.5", label="perfect")
    points = [(row["probability"], row["right"]) for row in report["reliability"]]
    axes.plot(*np.transpose(points), "o-", label="this model (with the number of answers)")
    for point, row in zip(points, report["reliability"], strict=True):
        axes.annotate(f"{row['count']:,}", point, (4, -11), textcoords="offset points", size=7)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.13))
    return figure
