"""Predictions on stdout, each written as soon as it is known."""

import csv
import json
import sys
from collections.abc import Iterable
from typing import Any

from capsctl.figures.console import printable, say

Rows = Iterable[dict[str, Any]]


def inert(text: str) -> str:
    """For a CSV cell: an apostrophe keeps a spreadsheet from running it as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_plain(rows: Rows) -> None:
    for row in rows:
        guesses = (f"{guess['label']}\t{guess['score']:.3f}" for guess in row.get("top_k", [row]))
        say("\t".join([row["path"], *guesses]))


def write_json(rows: Rows) -> None:
    print("[", end="")
    for number, row in enumerate(rows):
        print(",\n " if number else "\n ", json.dumps(row), sep="", end="")
    print("\n]")


def write_csv(rows: Rows, top_k: int) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    others = [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "score")]
    writer.writerow(["path", "label", "score", *others])
    for row in rows:
        guesses = [(inert(guess["label"]), guess["score"]) for guess in row.get("top_k", [row])]
        writer.writerow([inert(row["path"]), *(cell for guess in guesses for cell in guess)])
