"""Pictures of a stacked capsule autoencoder. B images, M parts, K objects."""

import math
from collections.abc import Sequence

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional as F

from capsctl.figures.canvas import show_image, styled

_COLUMNS = 8


def _colours(count: int) -> Tensor:
    """[count,3], with neighbours far apart in hue."""
    hues = [number * (math.sqrt(5) - 1) / 2 % 1 for number in range(count)]
    return 0.15 + 0.85 * torch.from_numpy(colormaps["hsv"](hues)[:, :3]).float()


def in_own_colours(shares: Tensor) -> Tensor:
    """`SCAE.draw_parts` [B,M+1,C,H,W] -> RGB, with each pixel in the colour of its main part."""
    ink = shares[:, :-1].mean(2).float().cpu()
    return _colours(ink.shape[1])[ink.argmax(1)].permute(0, 3, 1, 2) * ink.sum(1, keepdim=True)


def _brightened(templates: Tensor) -> Tensor:
    return templates / templates.amax((1, 2, 3), keepdim=True).clamp_min(1e-6)


def template_sheet(templates: Tensor) -> Tensor:
    """[M,C,h,h] -> one enlarged picture [C,H,W]."""
    cells = F.pad(F.interpolate(_brightened(templates), scale_factor=4), (1, 1, 1, 1), value=1)
    cells = F.pad(cells, (0, 0, 0, 0, 0, 0, 0, -len(cells) % _COLUMNS), value=1)
    return torch.cat([torch.cat(list(row), dim=2) for row in cells.split(_COLUMNS)], dim=1)


@styled
def templates_picture(templates: Tensor, presences: Sequence[float]) -> Figure:
    rows, colours = -(-len(templates) // _COLUMNS), _colours(len(templates)).tolist()
    figure = Figure(figsize=(_COLUMNS, 1.15 * rows + 0.5), layout="constrained")
    for number, template in enumerate(_brightened(templates)):
        axes = figure.add_subplot(rows, _COLUMNS, number + 1)
        show_image(axes, template)
        axes.spines[:].set(visible=True, color=colours[number], linewidth=2.5)
        axes.set_title(f"{number}: {presences[number]:.0%}", fontsize=8, pad=4)
    figure.suptitle("Each part's template, its colour in reconstructions, and its mean presence")
    return figure


@styled
def favourites_picture(images: Tensor, presences: Sequence[float]) -> Figure:
    """images [K,count,C,H,W]: a strip for each object."""
    columns, shape = 3, images.shape[3] / (images.shape[1] * images.shape[4])
    rows = -(-len(images) // columns)
    figure = Figure(figsize=(9, rows * (2.9 * shape + 0.25) + 0.4), layout="constrained")
    for number, strip in enumerate(images):
        axes = figure.add_subplot(rows, columns, number + 1)
        show_image(axes, torch.cat(list(strip), dim=2))
        axes.set_title(f"object {number}, mean presence {presences[number]:.2f}", fontsize=8, pad=2)
    figure.suptitle("The test images that each object capsule answers to most")
    return figure


@styled
def constellations_picture(points: Tensor, shapes: Tensor, found: Tensor, votes: Tensor) -> Figure:
    """points [B,P,2], with their true `shapes` and `found` objects [B,P], and votes [B,K,M,2]."""
    columns = min(5, len(points))
    rows = -(-len(points) // columns)
    figure = Figure(figsize=(max(6, 1.8 * columns), 1.8 * rows + 0.6), layout="constrained")
    for number, (own, shape, winner) in enumerate(zip(points, shapes, found, strict=True)):
        axes = figure.add_subplot(rows, columns, number + 1, xticks=[], yticks=[], box_aspect=1)
        axes.spines[:].set_visible(True)
        axes.set_aspect("equal", adjustable="datalim")
        axes.margins(0.12)
        for kind, marker in enumerate("s^D"):
            colours = [f"C{k}" for k in winner[shape == kind].tolist()]
            x, y = own[shape == kind].T
            axes.scatter(x, y, c=colours, marker=marker, s=28)
        for k in winner[shape >= 0].unique().tolist():
            x, y = votes[number, k].T
            axes.scatter(x, y, s=110, facecolors="none", edgecolors=f"C{k}", lw=0.7)
    figure.suptitle("Marker: a point's true shape. Colour: its object. Rings: that object's votes")
    return figure
