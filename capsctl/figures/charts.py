"""Figures made of numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capsctl.figures.canvas import styled
from capsctl.figures.names import distinct
from capsctl.metrics import Metric


@styled
def confusion_chart(confusion: Sequence[Sequence[int]], classes: Sequence[str]) -> Figure:
    counts = np.array(confusion)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    side = min(12.0, max(4.0, 0.42 * len(classes) + 1))
    side += 0.07 * min(32, max(map(len, classes)))  # for the names
    figure = Figure(figsize=(side + 0.8, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ticks = range(0, len(classes), -(-len(classes) // 100))
    names, size = distinct(classes, 32)[:: ticks.step], 9 if len(classes) <= 30 else 6
    turned = max(map(len, names)) > 2 or len(classes) > 30
    axes.set_xticks(ticks, names, rotation=90 * turned, fontsize=size)
    axes.set_yticks(ticks, names, fontsize=size)
    axes.set(xlabel="predicted class", ylabel="true class")
    for row, column in zip(*counts.nonzero(), strict=True) if len(classes) <= 26 else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=7)
    figure.colorbar(image, shrink=0.7, label="share of the true class")
    return figure


@styled
def attack_chart(reports: Sequence[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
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
    figure = Figure(figsize=(10, 3.2 + 0.2 * len(groups)), layout="constrained")
    legend, names = {}, distinct(names, 90)
    for number, (key, title) in enumerate(titles.items()):
        axes = figure.add_subplot(1, len(titles), number + 1, title=title, xlabel="step")
        for index, runs in enumerate(groups):
            for metrics in runs:
                if points := [(record["step"], record[key]) for record in metrics if key in record]:
                    dashes = ("-", "--", ":")[index // 10 % 3]
                    style = f"C{index % 10}{'.' * (len(points) < 20)}{dashes}"
                    (legend[f"{index + 1}. {names[index]}"],) = axes.plot(
                        *np.transpose(points), style, lw=1
                    )
        axes.grid(alpha=0.3)
    figure.legend(legend.values(), legend.keys(), loc="outside lower left")
    return figure
