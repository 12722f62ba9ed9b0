"""A report as one HTML page that needs no other file and no network."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jinja2
from matplotlib.figure import Figure
from torch import Tensor

from capsctl.figures.canvas import render, to_pillow
from capsctl.figures.charts import curves_chart
from capsctl.figures.tables import Row, cells, metrics_of

_TITLES = {  # of the pictures, in the page's order
    "confusion": "Confusion matrix",
    "predicted": "Predicted against true",
    "reliability": "Reliability",
    "roc": "ROC curves",
    "precision-recall": "Precision and recall",
    "mistakes": "Mistakes",
    "explain": "Where it looked",
    "reconstructions": "Reconstructions",
}


@dataclass
class Details:
    """What the page shows of one row. Result files on their own have only the confusion matrix."""

    curves: list[list[dict[str, Any]]]  # each run's metrics
    run: str | None = None  # the one that the rest is from
    table_title: str = ""
    table: tuple[list[str], list[list[str]]] | None = None  # its header and its rows
    lines: list[str] = field(default_factory=list)  # sentences below the table
    pictures: dict[str, str] = field(default_factory=dict)
    perturbations: Tensor | None = None  # [E,S,C,H,W]
    offsets: list[float] = field(default_factory=list)

    def add(self, name: str, figure: Figure) -> None:
        self.pictures[name] = _embedded(figure)


def _embedded(picture: Figure | Tensor) -> str:
    file = io.BytesIO()
    if isinstance(picture, Figure):
        render(picture, file, "png", dpi=110)
    else:
        to_pillow(picture).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _differences(rows: Sequence[Row]) -> list[str]:
    """What sets each row apart."""
    keys = [key for key in rows[0].settings if len({row.settings[key] for row in rows}) > 1]
    return [
        replace(row, settings={k: row.settings[k] for k in keys or row.settings}).title
        for row in rows
    ]


def page(rows: Sequence[Row], details: Sequence[Details]) -> str:
    header, body = cells(rows)
    sections = [
        {
            "title": row.title,
            "run": shown.run,
            "pictures": [
                (name, title, shown.pictures[name])
                for name, title in _TITLES.items()
                if name in shown.pictures
            ],
            "table_title": shown.table_title,
            "table": shown.table,
            "lines": shown.lines,
            "offsets": shown.offsets,
            "sliders": []
            if shown.perturbations is None
            else [list(map(_embedded, frames)) for frames in shown.perturbations],
        }
        for row, shown in zip(rows, details, strict=True)
    ]
    curves = [shown.curves for shown in details]
    metrics = metrics_of(rows)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("capsctl.figures"), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        header=header,
        body=body,
        text_columns=len(rows[0].settings),
        curves=any(map(any, curves))
        and _embedded(curves_chart(curves, _differences(rows), metrics)),
        metrics=" and ".join(metric.title for metric in metrics),
        sections=sections,
        compared=rows[0].difference is not None,
    )
