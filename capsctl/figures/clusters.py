"""An autoencoder's results as text for the terminal."""

from typing import Any

from capsctl.figures.console import say, table


def show_headline(report: dict[str, Any]) -> None:
    """What comes after the accuracy, or in its place."""
    where = f"{report['data']}, {report['split']}"
    if "clusters" not in report:
        counts = f"{report['correct']:,} of {report['total']:,}"
        say(f"Points given to the right shape on {where}: {report['accuracy']:.2%} ({counts})")
    elif report["accuracy"] is None:
        say(f"{where} has no labels, so there is no accuracy. Its {report['total']:,} images:")
    else:
        say(
            "That is unsupervised: k-means and its matching to classes were fitted on training "
            f"images.\nThe same on raw pixels: {report['pixel_accuracy']:.2%}. "
            f"A linear probe on the presences, with labels: {report['probe_accuracy']:.2%}"
        )
    if "clusters" in report:
        sizes = [cluster["images"] for cluster in report["clusters"]]
        apart = "" if report["silhouette"] is None else f"; silhouette {report['silhouette']:.2f}"
        say(f"{len(sizes)} clusters of {min(sizes):,} to {max(sizes):,} images{apart}")


def show_details(report: dict[str, Any]) -> None:
    if clusters := report.get("clusters"):
        say()
        table(list(clusters[0]), (list(cluster.values()) for cluster in clusters))
    say()
    table(["term", "mean"], ([name, f"{value:.3f}"] for name, value in report["losses"].items()))


def show_capsules(report: dict[str, Any]) -> None:
    for kind in ("part", "object"):
        means = report[f"{kind}_presences"]
        idle = sum(mean < 0.01 for mean in means)
        say(f"{len(means)} {kind}s: {sum(means):.1f} present in an image, {idle} all but unused")
    say("\n".join(report["figures"]))
