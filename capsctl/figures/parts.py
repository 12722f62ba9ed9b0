"""Pictures of a stacked capsule autoencoder. B images, M parts, K objects."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.arithmetic import divide_rounding_up
from capsctl.figures.canvas import Figure, colours_from, new_figure, show_image, styled

_COLUMNS = 8


def _colours(count: int) -> Tensor:
    """Choose colours [count,3]. Steps of the golden ratio keep neighbours far apart in hue."""
    hues = [number * (math.sqrt(5) - 1) / 2 % 1 for number in range(count)]
    return 0.15 + 0.85 * colours_from("hsv", hues)


def in_own_colours(shares: Tensor) -> Tensor:
    """Paint each pixel in the colour of its main part, and give RGB images [B,3,H,W].

    `shares` [B,M+1,C,H,W] are from `SCAE.draw_parts`, and the last is the background's.
    """
    ink = shares[:, :-1].mean(2).float().cpu()  # [B,M,H,W]
    colours = _colours(ink.shape[1])[ink.argmax(1)]  # [B,H,W,3]
    return colours.permute(0, 3, 1, 2) * ink.sum(1, keepdim=True)


def _brightened(templates: Tensor) -> Tensor:
    """Scale each template [M,C,h,h] so that its brightest pixel is 1."""
    return templates / templates.amax((1, 2, 3), keepdim=True).clamp_min(1e-6)


def template_sheet(templates: Tensor) -> Tensor:
    """Lay out the templates [M,C,h,h], enlarged, in one picture [C,H,W]."""
    cells = F.pad(F.interpolate(_brightened(templates), scale_factor=4), (1, 1, 1, 1), value=1)
    blanks = divide_rounding_up(len(cells), _COLUMNS) * _COLUMNS - len(cells)
    cells = torch.cat([cells, cells.new_ones(blanks, *cells.shape[1:])])
    return torch.cat([torch.cat(list(row), dim=2) for row in cells.split(_COLUMNS)], dim=1)


@styled
def templates_picture(templates: Tensor, presences: Sequence[float]) -> Figure:
    """Draw each part's template [M,C,h,h] in a frame of its colour, with its mean presence."""
    rows = divide_rounding_up(len(templates), _COLUMNS)
    colours = _colours(len(templates)).tolist()
    figure = new_figure(_COLUMNS, 1.15 * rows + 0.5)
    for number, template in enumerate(_brightened(templates)):
        axes = figure.add_subplot(rows, _COLUMNS, number + 1)
        show_image(axes, template)
        axes.spines[:].set(visible=True, color=colours[number], linewidth=2.5)
        axes.set_title(f"{number}: {presences[number]:.0%}", fontsize=8, pad=4)
    figure.suptitle("Each part's template, its colour in reconstructions, and its mean presence")
    return figure


@styled
def favourites_picture(images: Tensor, presences: Sequence[float]) -> Figure:
    """Draw a strip for each object, of the images [K,count,C,H,W] that it answers to most."""
    objects, count, _, height, width = images.shape
    columns = 3
    rows = divide_rounding_up(objects, columns)
    strip_aspect = height / (count * width)
    figure = new_figure(9, rows * (2.9 * strip_aspect + 0.25) + 0.4)
    for number, strip in enumerate(images):
        axes = figure.add_subplot(rows, columns, number + 1)
        show_image(axes, torch.cat(list(strip), dim=2))
        axes.set_title(f"object {number}, mean presence {presences[number]:.2f}", fontsize=8, pad=2)
    figure.suptitle("The test images that each object capsule answers to most")
    return figure


@styled
def constellations_picture(points: Tensor, shapes: Tensor, found: Tensor, votes: Tensor) -> Figure:
    """Draw points [B,P,2] with the objects that explain them, and those objects' votes [B,K,M,2].

    `shapes` [B,P] are the points' true shapes, or -1 if absent, and `found` [B,P] their objects.
    """
    columns = min(5, len(points))
    rows = divide_rounding_up(len(points), columns)
    figure = new_figure(max(6, 1.8 * columns), 1.8 * rows + 0.6)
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
