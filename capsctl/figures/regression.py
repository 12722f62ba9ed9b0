"""A regression's results as text and as a chart. n images, T targets."""

from typing import Any

from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.figures.canvas import Figure, new_figure, styled
from capsctl.figures.names import short
from capsctl.metrics import four_digits

_FIGURES = {"mae": "MAE", "rmse": "RMSE", "r2": "R2", "spearman": "Spearman"}
_MOST_TARGETS_DRAWN = 12
_COLUMNS = 3


def with_interval(figures: dict[str, Any], name: str, words: str = "") -> str:
    """Write a figure, and after it in brackets, `words` and its 95% interval."""
    if figures[name] is None:
        return "-"
    if (ends := figures[f"{name}_95"]) is None:
        return four_digits(figures[name])
    return f"{four_digits(figures[name])} ({words}{four_digits(ends[0])} to {four_digits(ends[1])})"


def target_cells(report: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Give the header and rows of a table with each figure of each target."""
    rows = [
        [target["target"], title, with_interval(target, name)]
        for target in report["per_target"]
        for name, title in _FIGURES.items()
    ]
    return ["target", "figure", "value (95% interval)"], rows


@styled
def predicted_chart(report: dict[str, Any], predicted: Tensor, true: Tensor) -> Figure:
    """Plot predicted values [n,T] against the true ones, with a panel for each target."""
    targets = report["per_target"][:_MOST_TARGETS_DRAWN]
    columns, rows = min(len(targets), _COLUMNS), divide_rounding_up(len(targets), _COLUMNS)
    figure = new_figure(4.2 * columns, 4.2 * rows)
    opacity = min(0.7, max(0.05, 10 / len(true) ** 0.5))
    for number, target in enumerate(targets):
        axes, name = figure.add_subplot(rows, columns, number + 1), short(target["target"], 30)
        x, y = true[:, number].numpy(), predicted[:, number].numpy()
        ends = [min(x.min(), y.min()), max(x.max(), y.max())]
        axes.plot(ends, ends, ":", color="0.4", label="perfect")
        axes.scatter(x, y, s=12, alpha=opacity, linewidths=0, label="an image", rasterized=True)
        r2 = "" if target["r2"] is None else f", R2 {target['r2']:.3f}"
        title = f"Mean absolute error {four_digits(target['mae'])}{r2}"
        axes.set(title=title, xlabel=f"true {name}", ylabel=f"predicted {name}", box_aspect=1)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")
    return figure
