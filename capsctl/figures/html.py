"""A report as one HTML page that needs no other file and no network."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
from matplotlib.figure import Figure
from torch import Tensor

from capsctl.figures.canvas import render, to_pillow
from capsctl.figures.charts import confusion_chart, curves_chart
from capsctl.figures.tables import Row, cells


@dataclass
class Details:
    """What the page shows of one row. Result files on their own have only the confusion matrix."""

    curves: list[list[dict[str, Any]]]  # each run's metrics
    run: str | None = None  # the one that the rest is from
    confusion: tuple[list[list[int]], list[str]] | None = None
    reconstructions: Figure | None = None
    perturbations: Tensor | None = None  # [E,S,C,H,W]
    offsets: list[float] = field(default_factory=list)


def _embedded(picture: Figure | Tensor) -> str:
    file = io.BytesIO()
    if isinstance(picture, Figure):
        render(picture, file, "png", dpi=110)
    else:
        to_pillow(picture).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def page(rows: Sequence[Row], details: Sequence[Details]) -> str:
    header, body = cells(rows)
    sections = [
        {
            "title": ", ".join(
                v if k in ("data", "model") else f"{k}={v}" for k, v in row.settings.items()
            ),
            "run": shown.run,
            "confusion": shown.confusion and _embedded(confusion_chart(*shown.confusion)),
            "reconstructions": shown.reconstructions and _embedded(shown.reconstructions),
            "offsets": shown.offsets,
            "sliders": []
            if shown.perturbations is None
            else [list(map(_embedded, frames)) for frames in shown.perturbations],
        }
        for row, shown in zip(rows, details, strict=True)
    ]
    curves = [shown.curves for shown in details]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("capsctl.figures"), autoescape=True, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        header=header,
        body=body,
        text_columns=len(rows[0].settings),
        curves=any(map(any, curves)) and _embedded(curves_chart(curves)),
        sections=sections,
    )
