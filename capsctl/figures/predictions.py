"""Prints predictions, each as soon as it is known."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from capsctl.figures.console import printable, say
from capsctl.files import inert

Row = dict[str, Any]


def _with_windows(rows: Iterable[Row]) -> Iterator[Row]:
    """Follow the row of each long recording by those of its windows."""
    for row in rows:
        yield row
        yield from row.get("windows", ())


def write_plain(rows: Iterable[Row], cells: Callable[[Row], Sequence[str]]) -> None:
    """Print each row's path and its `cells`, with tabs between them."""
    for row in _with_windows(rows):
        say("\t".join([row["path"], *cells(row)]))


def write_json(rows: Iterable[Row]) -> None:
    """Print the rows as one JSON list."""
    print("[", end="")
    separator = ""
    for row in rows:
        print(f"{separator}\n {json.dumps(row)}", end="")
        separator = ","
    print("\n]")


def write_csv(
    rows: Iterable[Row], columns: Sequence[str], cells: Callable[[Row], Sequence[object]]
) -> None:
    """Print each row's path and its `cells` as CSV, under a header that names the `columns`."""
    writer = csv.writer(sys.stdout, lineterminator="\n")

    def write(line: Sequence[object]) -> None:
        writer.writerow([inert(printable(c)) if isinstance(c, str) else c for c in line])

    write(["path", *columns])
    for row in _with_windows(rows):
        write([row["path"], *cells(row)])
