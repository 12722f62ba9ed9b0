"""The table of `capsctl report`, in each of its text formats."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from capsctl.figures.console import printable
from capsctl.files import inert

_OPTIONAL = ("mAP %", "out-of-fold %", "published %")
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


class Difference(NamedTuple):
    """In accuracy, from the row of `--against`."""

    difference: float | None
    test: str  # or why there is none
    low: float | None = None  # the ends of its 95% interval
    high: float | None = None
    p_value: float | None = None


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
    out_of_fold: float | None = None  # accuracy, over the validation images of all folds
    difference: Difference | None = None

    @property
    def title(self) -> str:
        return ", ".join(
            v if k in ("data", "model") else f"{k}={v}" for k, v in self.settings.items()
        )


def _points(share: float | None, sign: str = "") -> str:
    return "-" if share is None else f"{100 * share:{sign}.2f}"


def _compared(found: Difference) -> dict[str, str]:
    interval = f"{_points(found.low, '+')} to {_points(found.high, '+')}"
    return {
        "difference": _points(found.difference, "+"),
        "95% interval": "-" if found.low is None else interval,
        "p (Holm)": "-" if found.p_value is None else f"{found.p_value:.2g}",
        "test": found.test,
    }


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _figures(row: Row) -> dict[str, str]:
    source = f" ({row.source})" if row.source and row.published else ""
    return {
        "accuracy %": _points(row.mean),
        "std": _points(row.std),
        "runs": f"{row.count} (+{row.unfinished} unfinished)" if row.unfinished else str(row.count),
        "parameters": "-" if row.parameters is None else f"{row.parameters:,}",
        "time": "-" if row.seconds is None else _duration(row.seconds),
        "mAP %": _points(row.mean_average_precision),
        "out-of-fold %": _points(row.out_of_fold),
        "published %": _points(row.published) + source,
    } | (_compared(row.difference) if row.difference else {})


def cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The header and the body, for people."""
    lines = [row.settings | _figures(row) for row in rows]
    header = [
        name
        for name in lines[0]
        if name not in _OPTIONAL or any(line[name] != "-" for line in lines)
    ]
    return header, [[printable(line[name]).replace("\n", " ") for name in header] for line in lines]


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
    for row in rows:
        figures = asdict(row)
        del figures["settings"], figures["difference"]
        line = {key: "" if value == "-" else value for key, value in row.settings.items()} | figures
        line |= row.difference._asdict() if row.difference else {}
        if row is rows[0]:
            writer.writerow(line)
        writer.writerow([inert(printable(v)) if isinstance(v, str) else v for v in line.values()])
    return output.getvalue()
