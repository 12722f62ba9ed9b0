"""The table of `capsctl report`, in each of its text formats."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from capsctl.figures.console import printable
from capsctl.files import inert

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


@dataclass(frozen=True)
class Row:
    """The repeats of one experiment. Unfinished runs are counted, and are in no other figure."""

    settings: dict[str, str]
    mean: float | None  # test accuracy, from 0 to 1
    std: float | None  # the sample standard deviation
    count: int
    unfinished: int
    parameters: int | None
    seconds: float | None  # of training, for one run
    published: float | None
    source: str | None
    mean_average_precision: float | None = None  # of multi-label runs


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The header and the body, for people."""
    header = [*rows[0].settings, "accuracy %", "std", "runs", "parameters", "time"]
    any_published = any(row.published for row in rows)
    any_labels = any(row.mean_average_precision is not None for row in rows)
    body = []
    for row in rows:
        line = [
            *row.settings.values(),
            "-" if row.mean is None else f"{100 * row.mean:.2f}",
            "-" if row.std is None else f"{100 * row.std:.2f}",
            f"{row.count} (+{row.unfinished} unfinished)" if row.unfinished else str(row.count),
            "-" if row.parameters is None else f"{row.parameters:,}",
            "-" if row.seconds is None else _duration(row.seconds),
        ]
        if any_labels:
            precision = row.mean_average_precision
            line.append("-" if precision is None else f"{100 * precision:.2f}")
        if any_published:
            source = f" ({row.source})" if row.source else ""
            line.append(f"{100 * row.published:.2f}{source}" if row.published else "-")
        body.append([printable(cell).replace("\n", " ") for cell in line])
    return header + ["mAP %"] * any_labels + ["published %"] * any_published, body


def markdown(rows: Sequence[Row]) -> str:
    header, body = cells(rows)
    left = len(rows[0].settings)
    escaped = [
        [re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", c) for c in line] for line in (header, *body)
    ]
    escaped.insert(1, ["---"] * left + ["---:"] * (len(header) - left))
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)


def latex(rows: Sequence[Row]) -> str:
    header, body = cells(rows)
    left = len(rows[0].settings)
    head, *lines = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in line) + r" \\"
        for line in (header, *body)
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            rf"\begin{{tabular}}{{{'l' * left}{'r' * (len(header) - left)}}}",
            r"\toprule",
            head,
            r"\midrule",
            *lines,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def csv_text(rows: Sequence[Row]) -> str:
    """For programs: accuracies from 0 to 1, unrounded, and empty cells for what is unknown."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow([*rows[0].settings, *list(asdict(rows[0]))[1:]])
    for row in rows:
        settings = ["" if value == "-" else value for value in row.settings.values()]
        values = [*settings, *list(asdict(row).values())[1:]]
        writer.writerow(
            [inert(printable(value)) if isinstance(value, str) else value for value in values]
        )
    return output.getvalue()
