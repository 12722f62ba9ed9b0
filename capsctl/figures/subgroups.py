"""The table of `eval --by`."""

from collections.abc import Sequence
from typing import Any

from capsctl.figures.console import say, table
from capsctl.metrics import METRICS


def subgroup_cells(
    by: str, rows: Sequence[dict[str, Any]], metric_name: str
) -> tuple[list[str], list[list[str]]]:
    """Give the header and the cells of a table with a row for each subgroup."""
    metric = METRICS[metric_name]
    others = [other for name, other in METRICS.items() if name in rows[0] and other != metric]
    header = [by, "samples", metric.title, "95% interval", *(other.title for other in others)]
    cells = [
        [
            row["name"],
            f"{row['total']:,}",
            metric.format(row["value"]),
            " to ".join(map(metric.format, row["interval_95"] or ())) or "-",
            *(other.format(row[other.name]) for other in others),
        ]
        for row in rows
    ]
    return header, cells


def show_subgroups(report: dict[str, Any]) -> None:
    """Print an evaluation's subgroups, if it has any."""
    if "subgroups" in report:
        say()
        table(*subgroup_cells(report["by"], report["subgroups"], report["metric"]["name"]))
