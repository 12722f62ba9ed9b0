"""The pictures and tables of `capsctl inspect`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from capsctl.errors import counted
from capsctl.figures.canvas import Figure, fitting_size, new_figure, show_image, styled
from capsctl.figures.class_text import percent
from capsctl.figures.console import say, table
from capsctl.figures.names import distinct, short

_COUPLING_FIGURES = ("entropy", "largest_coupling", "variation_between_images")
_POSE_AXES = {
    "rotation": "rotation, degrees",
    "shift": "shift, share of the width",
    "scale": "scale",
    "stretch": "stretch in time",
    "gain": "gain",
}


def show_inspection(report: dict[str, Any]) -> None:
    """Print what `inspect` found in a classifier, as a few tables."""
    say(f"{report['run']} on {counted(report['images'], 'test image')} of {report['data']}\n")
    _show_shares(report)
    _show_couplings(report["couplings"])
    if "pooling" in report:
        _show_pooling(report["pooling"])
    for kind, points in report["pose"].items():
        _show_pose(kind, points)
    say()


def _show_shares(report: dict[str, Any]) -> None:
    """Print the accuracy with and without routing, and the shares of capsules that never vary."""
    capsules = report["capsules"]
    rows = [
        ("accuracy", report["accuracy"]),
        ("accuracy with uniform couplings", report["uniform_accuracy"]),
        ("predictions that routing changes", report["changed_predictions"]),
    ]
    for point in report["accuracy_by_iterations"]:
        rows.append((f"accuracy at iterations={point['iterations']}", point["accuracy"]))
    rows.append((f"dead capsules, of {capsules['count']:,}", capsules["dead_share"]))
    rows.append(("always-on capsules", capsules["always_on_share"]))
    table(["routing", "share"], ([name, percent(value)] for name, value in rows))


def _show_couplings(iterations: list[dict[str, Any]]) -> None:
    """Print how sharp the couplings are after each iteration."""
    header = ["iteration", "entropy (1 = uniform)", "largest coupling", "variation between images"]
    rows = []
    for figures in iterations:
        rows.append([figures["iteration"], *(f"{figures[key]:.4f}" for key in _COUPLING_FIGURES)])
    say()
    table(header, rows)


def _show_pose(kind: str, points: list[dict[str, Any]]) -> None:
    """Print the response to one kind of movement, with a column for each amount."""
    say()
    table(
        [kind, *(f"{point['amount']:g}" for point in points)],
        [
            ["accuracy", *(f"{point['accuracy']:.1%}" for point in points)],
            ["capsule moves by", *(f"{point['capsule_distance']:.2f}" for point in points)],
        ],
    )


def _show_pooling(paths: list[dict[str, Any]]) -> None:
    """Print how evenly each path's capsule types win the pooling."""
    types = len(paths[0]["type_shares"])
    say()
    table(
        ["pooling path", f"commonest type's share (even: {1 / types:.2f})", "types that ever win"],
        (
            [p["path"], f"{p['commonest_type_share']:.2f}", np.count_nonzero(p["type_shares"])]
            for p in paths
        ),
    )


@styled
def routing_chart(report: dict[str, Any], highest_activations: Sequence[float]) -> Figure:
    """Draw accuracy and couplings against the iterations, and how active the children get."""
    figure = new_figure(10, 2.9)
    accuracy, sharpness, activity = figure.subplots(1, 3)

    points = {"uniform": report["uniform_accuracy"]}
    for point in report["accuracy_by_iterations"]:
        points[str(point["iterations"])] = point["accuracy"]
    if not report["accuracy_by_iterations"]:
        points["as trained"] = report["accuracy"]
    percentages = [100 * value for value in points.values()]
    accuracy.plot(list(points), percentages, "o")
    limits = (min(percentages) - 2, min(100.1, max(percentages) + 2))
    accuracy.set(title="Accuracy", xlabel="routing iterations", ylabel="%", ylim=limits)

    iterations = [figures["iteration"] for figures in report["couplings"]]
    for key in _COUPLING_FIGURES:
        values = [figures[key] for figures in report["couplings"]]
        sharpness.plot(iterations, values, "o-", label=key.replace("_", " "))
    sharpness.set(title="Couplings", xlabel="iteration", xticks=iterations, ylim=(-0.03, 1.03))
    sharpness.legend()

    activity.hist(highest_activations, bins=40, range=(0, 1))
    activity.set(
        title="Child capsules", xlabel="highest activation on any image", ylabel="capsules"
    )
    return figure


def _edges(centres: Sequence[float], side: int) -> tuple[float, float]:
    """Find where a row of cells begins and ends, in pixels. A single cell covers the whole side."""
    if len(centres) == 1:
        return -0.5, side - 0.5
    half = (centres[1] - centres[0]) / 2
    return centres[0] - half, centres[-1] + half


@styled
def votes_picture(
    image: Tensor, votes: Sequence[dict[str, Any]], rows: Sequence[float], columns: Sequence[float]
) -> Figure:
    """Draw an image [C,H,W], and beside it a map of the votes for each of some classes.

    Each cell of a map lies at the centre of what it sees, which `rows` and `columns` give in
    pixels.
    """
    figure = new_figure(2.3 * (len(votes) + 1) + 0.7, 2.9)
    cells = figure.subplots(1, len(votes) + 1)
    maps = np.array([vote["support"] for vote in votes])  # [classes,rows,columns]
    height, width = image.shape[1:]
    extent = (*_edges(columns, width), *reversed(_edges(rows, height)))
    names = distinct([vote["class"] for vote in votes], 32)
    strongest = max(float(np.abs(maps).max()), 1e-12)
    show_image(cells[0], image)
    cells[0].set_title("input")
    for axes, vote, name, support in zip(cells[1:], votes, names, maps, strict=True):
        show_image(axes, 1 - 0.35 * image.mean(0, keepdim=True))
        opacity = 0.9 * np.abs(support / strongest) ** 0.5
        heat = axes.imshow(
            support, cmap="RdBu_r", vmin=-strongest, vmax=strongest, extent=extent, alpha=opacity
        )
        axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        title = f"votes for {name}\nscore {vote['score']:.2f}"
        axes.set_title(title, fontsize=fitting_size(title, 2.0, 10))
    figure.colorbar(heat, ax=list(cells), shrink=0.8, label="support")
    return figure


@styled
def pose_chart(response: dict[str, list[dict[str, Any]]]) -> Figure:
    """Plot the accuracy, and below it each capsule dimension, against each kind of movement.

    The three dimensions that move most are named.
    """
    figure = new_figure(10, 5)
    cells = figure.subplots(2, len(response), sharey="row", sharex="col")
    for (above, below), (kind, points) in zip(cells.T, response.items(), strict=True):
        amounts = [point["amount"] for point in points]
        above.plot(amounts, [100 * point["accuracy"] for point in points], "o-")
        changes = np.array([point["dimension_changes"] for point in points])  # [amounts,E]
        below.plot(amounts, changes, color="0.8", linewidth=0.8)
        for dim in np.argsort(-np.ptp(changes, axis=0))[:3]:
            below.plot(amounts, changes[:, dim], label=f"dimension {dim}")
        below.set_xlabel(_POSE_AXES[kind])
        below.legend()
    cells[0, 0].set(ylabel="accuracy, %", ylim=(0, 102))
    cells[1, 0].set_ylabel(f"mean change in the capsule of {short(points[0]['class'])}")
    return figure
