"""Pictures of a transforming auto-encoder. B images, K capsules, S shifts."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.figures.canvas import Axes, Figure, new_figure, show_image, styled

_COLUMNS = 10
_CHARTS_IN_A_ROW = 6
_OUTLINE = "#ff9800"


def _outline(axes: Axes, image: Tensor, colour: str) -> None:
    """Trace the edges of what an image [C,H,W] shows, on top of another picture."""
    grey = image.mean(0).numpy()
    if min(grey.shape) > 1 and np.ptp(grey) > 0:
        axes.contour(grey, [(grey.min() + grey.max()) / 2], colors=colour, linewidths=0.6)


@styled
def motions_picture(images: Tensor, drawn: Tensor, moved: Tensor, motions: Sequence[str]) -> Figure:
    """Draw images [B,C,H,W] over their `motions`, the network's drawings, and the right answers."""
    columns = min(_COLUMNS, len(images))
    bands = divide_rounding_up(len(images), columns)
    lines = 1 + max(text.count("\n") for text in motions)
    figure = new_figure(max(6, 0.95 * columns + 0.4), (3 + 0.14 * lines) * bands + 0.4)
    grid = figure.add_gridspec(3 * bands, columns)
    rows = {"image": images, "drawn from\nmoved poses": drawn, "really moved": moved}
    for number, motion in enumerate(motions):
        band, column = divmod(number, columns)
        for row, (name, pictures) in enumerate(rows.items()):
            axes = figure.add_subplot(grid[3 * band + row, column])
            show_image(axes, pictures[number])
            axes.set_ylabel(name if column == 0 else "", fontsize=8)
            if row == 0:
                axes.set_xlabel(motion, fontsize=8)
            else:
                _outline(axes, images[number], _OUTLINE)
    figure.suptitle("An image, a motion, and the moved image. Orange: where it was before")
    return figure


@styled
def poses_chart(shifts: Tensor, changes: Tensor, slopes: Sequence[float]) -> Figure:
    """Plot how each capsule's x changes [B,K] against the images' true shifts [B] to the right."""
    columns = min(_CHARTS_IN_A_ROW, len(slopes))
    rows = divide_rounding_up(len(slopes), columns)
    figure = new_figure(max(6, 1.45 * columns), 1.55 * rows + 0.9)
    reach = 1.25 * float(shifts.abs().max())
    for number, slope in enumerate(slopes):
        axes = figure.add_subplot(rows, columns, number + 1, aspect="equal")
        axes.axline((0, 0), slope=1, color="0.4", ls=":", lw=1)
        axes.scatter(shifts, changes[:, number], s=3, alpha=0.4, linewidths=0)
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
        axes.set_title(f"capsule {number}: slope {slope:.2f}", fontsize=8, pad=2)
        axes.tick_params(labelsize=7)
    figure.suptitle("Does a capsule's x follow the image? On the dotted line, it does so exactly")
    figure.supxlabel("the image's shift to the right, in pixels", fontsize=9)
    figure.supylabel("the change in the capsule's x, in pixels", fontsize=9)
    return figure


@styled
def fields_picture(image: Tensor, pulls: Tensor, adds: Tensor, presences: Tensor) -> Figure:
    """Draw each capsule's two fields [K,H,W] in one image [C,H,W], with its presence [K].

    `pulls` say how ink at each pixel changes its x, and `adds` what it adds to the drawing.
    """
    columns = min(_COLUMNS, len(presences))
    bands = divide_rounding_up(len(presences), columns)
    figure = new_figure(max(6, 0.95 * columns + 0.4), 2.1 * bands + 0.7)
    grid = figure.add_gridspec(2 * bands, columns)
    for row, (name, fields) in enumerate({"reads": pulls, "draws": adds}.items()):
        strongest = max(float(np.quantile(fields.abs(), 0.999)), 1e-12)
        for number, field in enumerate(fields):
            band, column = divmod(number, columns)
            axes = figure.add_subplot(grid[2 * band + row, column], xticks=[], yticks=[])
            axes.imshow(field.numpy(), cmap="RdBu_r", vmin=-strongest, vmax=strongest)
            _outline(axes, image, "0.2")
            axes.spines[:].set_visible(False)
            axes.set_ylabel(name if column == 0 else "")
            if row == 0:
                axes.set_title(f"{number}: {presences[number]:.0%}", fontsize=8, pad=2)
    figure.suptitle(
        "Each capsule's fields in the outlined image, under its number and its presence\n"
        "Reads: light on red moves its x right, on blue left. Draws: red brightens, blue darkens"
    )
    return figure
