"""An autoencoder's results as text for the terminal."""

from typing import Any

from capsctl.errors import counted
from capsctl.figures.console import say, table

_IDLE_BELOW = 0.01  # a capsule's mean presence


def show_summary(report: dict[str, Any]) -> None:
    """Print how the accuracy was reached, or that there is none, and the clusters' sizes."""
    if report["accuracy"] is None:
        where = f"{report['data']}, {report['split']}"
        images = counted(report["total"], "image")
        say(f"{where} has no labels, so there is no accuracy. Its {images}:")
    else:
        say(
            "That is unsupervised: k-means and its matching to classes were fitted on training "
            f"images.\nThe same on raw pixels: {report['pixel_accuracy']:.2%}. "
            f"A linear probe on the presences, with labels: {report['probe_accuracy']:.2%}"
        )
    sizes = [cluster["images"] for cluster in report["clusters"]]
    apart = "" if report["silhouette"] is None else f"; silhouette {report['silhouette']:.2f}"
    say(f"{len(sizes)} clusters of {min(sizes):,} to {max(sizes):,} images{apart}")


def show_clusters(report: dict[str, Any]) -> None:
    """Print a table with a row for each cluster."""
    say()
    table(list(report["clusters"][0]), (list(row.values()) for row in report["clusters"]))


def show_losses(report: dict[str, Any]) -> None:
    """Print the mean of each term of the loss."""
    say()
    table(["term", "mean"], ([name, f"{value:.3f}"] for name, value in report["losses"].items()))


def show_capsules(report: dict[str, Any]) -> None:
    """Print how many parts and objects `inspect` found in use."""
    for kind in ("part", "object"):
        means = report[f"{kind}_presences"]
        idle = sum(mean < _IDLE_BELOW for mean in means)
        say(f"{len(means)} {kind}s: {sum(means):.1f} present in an image, {idle} all but unused")
    say("\n".join(report["figures"]))
