"""A report as one HTML page that needs no other file and no network."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from capsctl.figures.canvas import Figure, render, to_pillow
from capsctl.figures.charts import curves_chart
from capsctl.figures.tables import Row, cells, metrics_of, text_columns

TITLES = {  # of the pictures, in the page's order
    "confusion": "Confusion matrix",
    "predicted": "Predicted against true",
    "reliability": "Reliability",
    "roc": "ROC curves",
    "precision-recall": "Precision and recall",
    "overlays": "The worst and the best masks",
    "mistakes": "Mistakes",
    "explain": "Where it looked",
    "reconstructions": "Reconstructions",
    "poses": "Poses",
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
        """Keep a figure for the page, under one of the names that have a title there."""
        self.pictures[name] = _embedded(figure)


def _embedded(picture: Figure | Tensor) -> str:
    """Encode a figure, or an image [C,H,W], as a URL that holds the PNG itself."""
    file = io.BytesIO()
    if isinstance(picture, Tensor):
        to_pillow(picture).save(file, "PNG")
    else:
        render(picture, file, "png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def _differences(rows: Sequence[Row]) -> list[str]:
    """Name each row by the settings that set it apart, or by all of them if none does."""
    keys = [key for key in rows[0].settings if len({row.settings[key] for row in rows}) > 1]
    return [
        replace(row, settings={k: row.settings[k] for k in keys or row.settings}).title
        for row in rows
    ]


def _section(row: Row, details: Details) -> dict[str, Any]:
    """Gather what the template shows of one row."""
    pictures = [
        (name, title, details.pictures[name])
        for name, title in TITLES.items()
        if name in details.pictures
    ]
    sliders = []
    if details.perturbations is not None:
        sliders = [[_embedded(frame) for frame in frames] for frames in details.perturbations]
    return {
        "title": row.title,
        "run": details.run,
        "pictures": pictures,
        "table_title": details.table_title,
        "table": details.table,
        "lines": details.lines,
        "offsets": details.offsets,
        "sliders": sliders,
    }


def page(rows: Sequence[Row], details: Sequence[Details]) -> str:
    """Write the page: the table, the training curves, and a section for each row."""
    import jinja2

    header, body = cells(rows)
    metrics = metrics_of(rows)
    curves = [of_row.curves for of_row in details]
    chart = None
    if any(logged for runs in curves for logged in runs):
        chart = _embedded(curves_chart(curves, _differences(rows), metrics))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("capsctl.figures"), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        header=header,
        body=body,
        text_columns=text_columns(rows),
        split="Validation" if rows[0].split == "val" else "Test",
        curves=chart,
        metrics=" and ".join(metric.title for metric in metrics),
        sections=[_section(row, of_row) for row, of_row in zip(rows, details, strict=True)],
        compared=rows[0].difference is not None,
    )
