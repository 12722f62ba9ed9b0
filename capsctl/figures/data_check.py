"""The text of `capsctl check-data`."""

from typing import Any

from capsctl.figures.console import say, table

_MOST_CLASSES_LISTED = 30


def show_data(report: dict[str, Any]) -> None:
    sizes = {name: "x".join(map(str, size)) for name, size in report["sizes"].items()}
    found = " to ".join(dict.fromkeys([sizes["smallest"], sizes["largest"]]))
    colour = "grey" if report["channels"] == 1 else "colour"
    for note in report["layout"]:
        say(f"Layout   {note}")
    say(f"Images   {found}, used as {sizes['used']} {colour}")
    say("Values   {:g} is black and {:g} is white".format(*report["value_range"]))
    say(f"Skipped  {len(report['skipped']):,} files. Duplicates: {len(report['duplicates']):,}\n")
    rows = [[name, *counts.values()] for name, counts in report["class_counts"].items()]
    if len(rows) > _MOST_CLASSES_LISTED:
        rows[_MOST_CLASSES_LISTED - 1 :] = [[f"and {len(rows) - _MOST_CLASSES_LISTED + 1:,} more"]]
    rows.append(["all images", *report["counts"].values()])
    if any(report["groups"].values()):
        rows.append(["groups", *report["groups"].values()])
    kind = "labels" if report["multi_label"] else "classes"
    header = [f"{len(report['classes']):,} {kind}", *report["counts"]]
    table(header, ([name, *(f"{count:,}" for count in counts)] for name, *counts in rows))
