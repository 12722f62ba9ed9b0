"""The table of `capsctl report`, in each of its text formats."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from capsctl.figures.console import printable
from capsctl.files import inert
from capsctl.metrics import ACCURACY, ALL_METRICS, Metric, four_digits

# These columns are left out if no row has a value in them.
_OPTIONAL = ("mAP %", "out-of-fold %", "out-of-fold", "published %", "val %", "val", "val std")
_LATER_COLUMNS = ("metric", "validation", "validation_std", "split", "name")
_MARKDOWN = re.compile(r"[\\`*_|<>\[\]&$~]")  # the characters that need a backslash
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


class Difference(NamedTuple):
    """How far a row's metric lies from that of the row of `--against`."""

    difference: float | None
    test: str  # or why there is none
    low: float | None = None  # the ends of its 95% interval
    high: float | None = None
    p_value: float | None = None


@dataclass(frozen=True)
class Row:
    """The repeats of one experiment. Unfinished runs are counted, and are in no other figure."""

    settings: dict[str, str]
    mean: float | None  # of the metric on the test split; an accuracy is from 0 to 1
    std: float | None  # the sample standard deviation
    count: int
    unfinished: int
    parameters: int | None
    seconds: float | None  # of training, for one run
    published: float | None
    source: str | None
    mean_average_precision: float | None = None  # of multi-label runs
    out_of_fold: float | None = None  # the metric, over the validation images of all folds
    difference: Difference | None = None
    metric: str | None = None  # the name of its headline metric, once a run has finished
    validation: float | None = None  # the same metric's mean on the validation split
    validation_std: float | None = None
    split: str = "test"  # which `mean` is of
    name: str | None = None  # what a sweep file calls the row

    @property
    def title(self) -> str:
        """Give the row's settings as one line of text."""
        settings = ", ".join(
            value if key in ("data", "model") else f"{key}={value}"
            for key, value in self.settings.items()
        )
        return f"{self.name}: {settings}" if self.name else settings


def metrics_of(rows: Sequence[Row]) -> list[Metric]:
    """List the rows' headline metrics, each once."""
    names = dict.fromkeys(row.metric for row in rows if row.metric)
    return [ALL_METRICS[name] for name in names] or [ACCURACY]


def _number(value: float | None, metric: Metric = ACCURACY, sign: str = "") -> str:
    """Write a figure for a cell. A share is in percent, which its column's heading says."""
    if value is None:
        return "-"
    return f"{100 * value:{sign}.2f}" if metric.is_share else four_digits(value, sign)


def _heading(title: str, metric: Metric) -> str:
    return f"{title} %" if metric.is_share else title


def _compared(found: Difference, metric: Metric) -> dict[str, str]:
    """Fill the cells that `--against` adds to a row."""
    interval = f"{_number(found.low, metric, '+')} to {_number(found.high, metric, '+')}"
    return {
        "difference": _number(found.difference, metric, "+"),
        "95% interval": "-" if found.low is None else interval,
        "p (Holm)": "-" if found.p_value is None else f"{found.p_value:.2g}",
        "test": found.test,
    }


def _duration(seconds: float) -> str:
    """Write a time in seconds, minutes or hours, whichever reads best."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _figures(row: Row, metrics: Sequence[Metric]) -> dict[str, str]:
    """Fill a row's cells. Each of the table's `metrics` has a column, and the row fills its own."""
    own = ALL_METRICS[row.metric] if row.metric else metrics[0]
    source = f" ({row.source})" if row.source and row.published else ""
    of_split = "val " if row.split == "val" else ""
    means = dict.fromkeys((_heading(of_split + metric.title, metric) for metric in metrics), "-")
    means[_heading(of_split + own.title, own)] = _number(row.mean, own)
    beside_test = dict.fromkeys(("val %", "val", "val std"), "-")
    if row.split == "test":
        beside_test[_heading("val", own)] = _number(row.validation, own)
        beside_test["val std"] = _number(row.validation_std, own)
    folds = {"out-of-fold %": "-", "out-of-fold": "-"}
    folds[_heading("out-of-fold", own)] = _number(row.out_of_fold, own)
    return {
        **means,
        "std": _number(row.std, own),
        "runs": f"{row.count} (+{row.unfinished} unfinished)" if row.unfinished else str(row.count),
        "parameters": "-" if row.parameters is None else f"{row.parameters:,}",
        "time": "-" if row.seconds is None else _duration(row.seconds),
        "mAP %": _number(row.mean_average_precision),
        **folds,
        "published %": _number(row.published) + source,
        **(_compared(row.difference, own) if row.difference else {}),
        **beside_test,
    }


def text_columns(rows: Sequence[Row]) -> int:
    """Count the columns on the left that say which row it is."""
    return len(_labels(rows)[0])


def _labels(rows: Sequence[Row]) -> list[dict[str, str]]:
    """Give each row's settings, after its name if a sweep file has named any."""
    if any(row.name for row in rows):
        return [{"name": row.name or "-"} | row.settings for row in rows]
    return [row.settings for row in rows]


def cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """Give the table's header and body, written for people."""
    metrics = metrics_of(rows)
    lines = [label | _figures(row, metrics) for label, row in zip(_labels(rows), rows, strict=True)]
    header = [
        name
        for name in lines[0]
        if name not in _OPTIONAL or any(line[name] != "-" for line in lines)
    ]
    return header, [[printable(line[name]).replace("\n", " ") for name in header] for line in lines]


def markdown(rows: Sequence[Row]) -> str:
    """Write the table in Markdown, with the settings on the left and the figures on the right."""
    header, body = cells(rows)
    left = text_columns(rows)
    escaped = [[_MARKDOWN.sub(r"\\\g<0>", cell) for cell in line] for line in (header, *body)]
    escaped.insert(1, ["---"] * left + ["---:"] * (len(header) - left))
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)


def latex(rows: Sequence[Row]) -> str:
    """Write the table as a LaTeX `tabular`."""
    return tabular(*cells(rows), text_columns(rows))


def tabular(header: Sequence[str], body: Sequence[Sequence[str]], left: int) -> str:
    """Write any cells as a LaTeX `tabular`, whose first `left` columns are text."""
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
    """Write the table for programs: shares from 0 to 1, unrounded, with the unknown left empty."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for row in rows:
        figures = asdict(row)
        del figures["settings"], figures["difference"]
        # These go last, as the released columns keep their places.
        later = {name: figures.pop(name) for name in _LATER_COLUMNS}
        line = {key: "" if value == "-" else value for key, value in row.settings.items()} | figures
        line |= row.difference._asdict() if row.difference else {}
        line |= later
        if row is rows[0]:
            writer.writerow(line)
        writer.writerow([inert(printable(v)) if isinstance(v, str) else v for v in line.values()])
    return output.getvalue()
