"""Predictions on stdout, each written as soon as it is known."""

import csv
import json
import sys
from collections.abc import Iterable
from typing import Any

from capsctl.figures.console import printable, say
from capsctl.files import inert

Rows = Iterable[dict[str, Any]]


def write_plain(rows: Rows) -> None:
    for row in rows:
        guesses = (f"{guess['label']}\t{guess['score']:.3f}" for guess in row.get("top_k", [row]))
        is_set = "labels" in row and "top_k" not in row
        say("\t".join([row["path"], *([", ".join(row["labels"]) or "-"] if is_set else guesses)]))


def write_json(rows: Rows) -> None:
    print("[", end="")
    for number, row in enumerate(rows):
        print(",\n " if number else "\n ", json.dumps(row), sep="", end="")
    print("\n]")


def write_csv(rows: Rows, top_k: int, multi_label: bool) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    others = [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "score")]
    writer.writerow(["path", "label", "score", *others, *["labels"] * multi_label])
    for row in rows:
        guesses = [(guess["label"], guess["score"]) for guess in row.get("top_k", [row])]
        cells = [row["path"], *(cell for guess in guesses for cell in guess)]
        cells += ["|".join(row["labels"])] if multi_label else []
        writer.writerow([inert(printable(c)) if isinstance(c, str) else c for c in cells])
