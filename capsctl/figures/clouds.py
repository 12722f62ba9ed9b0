"""Pictures of point clouds. B clouds of P points in D dimensions.

All cells have one scale along every axis and no perspective, so that no shape is distorted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.figures.canvas import Axes, Figure, fitting_size, new_figure, styled
from capsctl.figures.pictures import Caption

_CELL = 1.2  # inches
_REACH = 1.1  # from a cell's middle to its edge; a cloud's radius is 1
# A rotation into the picture's right, up and towards the viewer, who looks a little from above.
_AROUND, _ABOVE = np.radians(30), np.radians(20)
_CAMERA = np.array(
    [
        [np.cos(_AROUND), np.sin(_AROUND), 0],
        [-np.sin(_AROUND) * np.sin(_ABOVE), np.cos(_AROUND) * np.sin(_ABOVE), np.cos(_ABOVE)],
        [np.sin(_AROUND) * np.cos(_ABOVE), -np.cos(_AROUND) * np.cos(_ABOVE), np.sin(_ABOVE)],
    ]
)


class Coloured(NamedTuple):
    """Clouds, and the part that each of their points belongs to."""

    points: Tensor  # [B,D,P]
    parts: Tensor  # [B,P]


def _scatter(axes: Axes, points: np.ndarray, parts: np.ndarray) -> None:
    """Draw one cloud [D,P]. In space, the nearer points are larger and lie on top."""
    from matplotlib import colormaps

    x, y, nearness = _CAMERA @ points if len(points) == 3 else (*points, np.zeros(len(parts)))
    order = nearness.argsort()
    colours = colormaps["tab20"]((2 * parts + parts // 10) % 20)  # the ten strong ones first
    sizes = np.clip(1500 / len(parts), 2, 12) * (1 + 0.5 * nearness.clip(-1, 1))
    axes.scatter(x[order], y[order], sizes[order], colours[order], linewidths=0, clip_on=False)
    axes.set(xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH), xticks=[], yticks=[], aspect="equal")
    axes.spines[:].set(visible=True, color="0.85")


@styled
def cloud_rows(
    rows: dict[str, Coloured], captions: Sequence[Caption], title: str, columns: int = 8
) -> Figure:
    """Draw named rows of clouds, with a caption over each column. Further `columns` go below."""
    columns = min(columns, len(captions))
    bands = divide_rounding_up(len(captions), columns)
    figure = new_figure(max(5, _CELL * columns + 0.3), (_CELL * len(rows) + 0.25) * bands + 0.4)
    grid = figure.add_gridspec(bands * len(rows), columns)
    for number, caption in enumerate(captions):
        band, column = divmod(number, columns)
        for row, (name, (points, parts)) in enumerate(rows.items()):
            axes = figure.add_subplot(grid[band * len(rows) + row, column])
            _scatter(axes, points[number].cpu().numpy(), parts[number].cpu().numpy())
            axes.set_ylabel(name if column == 0 else "", fontsize=8)
            if row == 0:
                axes.set_title(caption.text, fontsize=fitting_size(caption.text, _CELL, 8), pad=3)
    figure.suptitle(title)
    return figure
