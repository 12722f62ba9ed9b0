"""The text of `capsctl check-data`."""

from typing import Any

from capsctl.data.bands.spec import BandSpec
from capsctl.errors import counted, some_of
from capsctl.figures.console import say, table

_MOST_CLASSES_LISTED = 30
_FIGURES = {"min": "lowest", "mean": "mean", "max": "highest", "std": "standard deviation"}


def show_data(report: dict[str, Any]) -> None:
    """Print how the data was understood, and then a table of each split's labels."""
    sizes = {name: "x".join(map(str, size)) for name, size in report["sizes"].items()}
    found = " to ".join(dict.fromkeys([sizes["smallest"], sizes["largest"]]))
    colour = "grey" if report["channels"] == 1 else "colour"
    for note in report["layout"]:
        say(f"Layout   {note}")
    if report.get("bands"):
        colour = "with bands"
    say(f"Images   {found}, used as {sizes['used']} {report.get('used_as', colour)}")
    if report.get("bands"):
        show_bands(report["bands"])
    elif report["windowed"]:
        say("Values   each DICOM file's own window gives black and white")
    else:
        say("Values   {:g} is black and {:g} is white".format(*report["value_range"]))
    skipped = counted(len(report["skipped"]), "file")
    say(f"Skipped  {skipped}. Duplicates: {len(report['duplicates']):,}\n")

    show_counts(report, "images")


def show_counts(report: dict[str, Any], samples: str) -> None:
    """Print a table of each split's labels. `samples` is what its total counts."""
    title, rows = _target_rows(report) if report["targets"] else _class_rows(report)
    rows.append(_counts(f"all {samples}", report["counts"]))
    if any(report["groups"].values()):
        rows.append(_counts("groups", report["groups"]))
    table([title, *report["counts"]], rows)


def show_bands(bands: dict[str, Any]) -> None:
    """Print which bands are read, and the scales of the first few."""
    spec = BandSpec(**bands)
    scales = zip(spec.numbers, spec.ranges, strict=True)
    listed = some_of((f"{low:.5g} to {high:.5g} in band {n}" for n, (low, high) in scales), 3)
    say(f"Bands    {spec.describe()}")
    say(f"Values   black to white is {listed}")


def _counts(name: str, by_split: dict[str, int]) -> list[str]:
    return [name, *(f"{count:,}" for count in by_split.values())]


def _class_rows(report: dict[str, Any]) -> tuple[str, list[list[str]]]:
    """Return a title, and a row with the number of each class's images in each split."""
    rows = [_counts(name, counts) for name, counts in report["class_counts"].items()]
    if len(rows) > _MOST_CLASSES_LISTED:
        rows[_MOST_CLASSES_LISTED - 1 :] = [[f"and {len(rows) - _MOST_CLASSES_LISTED + 1:,} more"]]
    kind = "labels" if report["multi_label"] else "classes"
    return f"{len(report['classes']):,} {kind}", rows


def _target_rows(report: dict[str, Any]) -> tuple[str, list[list[str]]]:
    """Return a title, and rows with the range, mean and spread of each target in each split."""
    rows = []
    for name, by_split in report["targets"].items():
        for key, word in _FIGURES.items():
            cells = (f"{by_split[s][key]:.5g}" if s in by_split else "" for s in report["counts"])
            rows.append([f"{name}: {word}", *cells])
    return "to predict", rows
