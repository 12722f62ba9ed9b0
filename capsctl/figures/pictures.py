"""Figures made of images: reconstructions, perturbations and mistakes.

B images of C channels, K objects in an image, E capsule dimensions, S offsets.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F

from capsctl.arithmetic import divide_rounding_up
from capsctl.figures.canvas import (
    WRONG,
    Figure,
    colours_from,
    fitting_size,
    new_figure,
    show_image,
    styled,
    to_pillow,
    to_rgb,
)
from capsctl.files import atomic_write

_COLUMNS = 10
_LARGEST_GRID_CELL = 80  # pixels
_CELL, _GAP, _LINE = 0.85, 0.05, 0.14  # in inches: an image, the space after it, a line of text


class Caption(NamedTuple):
    """The text over or under an image. That of a `wrong` answer is red."""

    text: str
    wrong: bool = False


def red_and_green(parts: Tensor) -> Tensor:
    """Merge each image's objects [B,K,C,H,W] into one. Two are red and green, as in the paper."""
    if parts.shape[1] == 1:
        return parts[:, 0]
    return torch.stack([parts[:, 0, 0], parts[:, 1, 0], torch.zeros_like(parts[:, 0, 0])], dim=1)


def with_heat(images: Tensor, maps: Tensor) -> Tensor:
    """Lay heat maps [B,H,W] over dimmed images [B,C,H,W], and give enlarged RGB images.

    Each map has its own scale, but one that stays below 1 stays faint, as it is mostly noise.
    """
    zoom = max(1, 128 // max(maps.shape[1:]))
    grey = F.interpolate(images.mean(1, keepdim=True).cpu(), scale_factor=zoom)
    heat = F.interpolate(maps[:, None].cpu(), scale_factor=zoom, mode="bilinear").clamp_min(0)
    heat = heat / heat.amax((2, 3), keepdim=True).clamp_min(1)
    colours = colours_from("inferno", 0.25 + 0.7 * heat[:, 0].numpy()).permute(0, 3, 1, 2)
    return torch.lerp(0.7 * grey.expand(-1, 3, -1, -1), colours, 0.75 * heat)


def _caption_height(captions: Sequence[Caption]) -> float:
    """Give the inches that the tallest of these captions needs."""
    return _LINE * (1.4 + max(caption.text.count("\n") for caption in captions))


@styled
def image_rows(
    rows: dict[str, Tensor], above: Sequence[Caption], below: Sequence[Caption], title: str = ""
) -> Figure:
    """Draw named rows of images [B,C,H,W], with a caption over and under each column.

    After ten columns, all the rows go on in a new band below.
    """
    count = len(above)
    height, width = next(iter(rows.values())).shape[2:]
    columns, bands = min(count, _COLUMNS), divide_rounding_up(count, _COLUMNS)

    # All of these are in inches.
    cell_height = _CELL * min(2.0, max(0.4, height / width))
    row_height = cell_height + _GAP
    head = _caption_height(above)
    band_height = head + len(rows) * row_height + _caption_height(below) + _LINE
    title_height = 2 * _LINE if title else 0
    figure_width = columns * (_CELL + _GAP)
    figure_height = title_height + bands * band_height

    figure = new_figure(figure_width, figure_height, layout=None)
    cell_size = (_CELL / figure_width, cell_height / figure_height)  # as shares of the figure
    for index in range(count):
        band, column = divmod(index, columns)
        for number, (name, images) in enumerate(rows.items()):
            bottom = title_height + band * band_height + head + number * row_height + cell_height
            axes = figure.add_axes((column / columns, 1 - bottom / figure_height, *cell_size))
            show_image(axes, images[index])
            axes.set_ylabel(name if column == 0 else "", fontsize=7)
            if number == 0:
                text = above[index].text
                axes.set_title(text, fontsize=fitting_size(text, _CELL, 8), pad=3)
        text = below[index].text
        colour = WRONG if below[index].wrong else "black"
        axes.set_xlabel(text, fontsize=fitting_size(text, _CELL, 8), color=colour, labelpad=3)
    if title:
        figure.suptitle(title, y=1)
    return figure


def _mosaic(images: Tensor, gap: int) -> np.ndarray:
    """Join images [rows,columns,C,H,W] into one RGB picture, with white after each image."""
    margins = ((0, gap), (0, gap), (0, 0))
    return np.vstack(
        [np.hstack([np.pad(to_rgb(i), margins, constant_values=1) for i in row]) for row in images]
    )


def _shrunk(images: Tensor) -> Tensor:
    """Shrink images [rows,S,C,H,W] to what a grid's cell shows, or drawing takes gigabytes."""
    zoom = _LARGEST_GRID_CELL / max(images.shape[3:])
    if zoom >= 1:
        return images
    size = [max(1, round(side * zoom)) for side in images.shape[3:]]
    return torch.stack(
        [F.interpolate(row, size, mode="bilinear", antialias=True) for row in images]
    )


def perturbation_picture(
    images: Tensor,
    offsets: Sequence[float],
    name: str,
    shares: Sequence[float] | None = None,
    notes: Sequence[str] = (),
) -> Figure:
    """Draw images [E,S,C,H,W] with a row for each capsule dimension, and a column for each offset.

    With each row's `shares` of the variance, the rows are principal axes. `notes` stand at the
    right of the rows.
    """
    if shares is None:
        kind, rows = "dimension", [str(dim) for dim in range(len(images))]
        across, down = "change to the dimension", "capsule dimension"
    else:
        kind, rows = "axis", [f"{n} ({share:.1%})" for n, share in enumerate(shares, start=1)]
        across = "change, in standard deviations of the capsule"
        down = "principal axis (its share of the capsules' variance)"
    title = f"The capsule of {name}, one {kind} at a time"
    return labelled_grid(images, offsets, rows, notes, title=title, xlabel=across, ylabel=down)


@styled
def labelled_grid(
    images: Tensor,
    offsets: Sequence[float],
    rows: Sequence[str],
    notes: Sequence[str] = (),
    **texts: str,
) -> Figure:
    """Draw images [rows,S,C,H,W] as one grid, with the offsets below it and `rows` beside it."""
    images = _shrunk(images)
    dims, steps, _, height, width = images.shape
    gap = max(1, width // 28)
    figure = new_figure(0.5 * steps + 0.8, 0.5 * dims * (height / width) + 1)
    axes = figure.subplots()
    axes.imshow(_mosaic(images, gap), interpolation="nearest")
    labels = [f"{offset:+.3g}" if offset else "0" for offset in offsets]
    axes.set_xticks(np.arange(steps) * (width + gap) + (width - 1) / 2, labels, fontsize=8)
    axes.set_yticks(np.arange(dims) * (height + gap) + (height - 1) / 2, rows)
    for row, note in enumerate(notes):
        axes.text(steps * (width + gap) + 2, row * (height + gap) + height / 2, note, va="center")
    axes.set(**texts)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def save_perturbation_gif(
    images: Tensor,
    offsets: Sequence[float],
    path: Path,
    principal: bool = False,
    names: Sequence[str] = (),
) -> None:
    """Animate images [E,S,C,H,W]: each dimension has a cell, which swings through the offsets."""

    def label(dim: int, offset: float) -> str:
        if names:
            return f"{names[dim]}: {offset:+.1f}"
        if principal:
            return f"axis {dim + 1}: {offset:+.1f} sd"
        return f"dim {dim}: {offset:+.2f}"

    dims, steps = images.shape[:2]
    there_and_back = [*range(steps), *range(steps - 2, 0, -1)]
    frames = [
        _frame(images[:, step], [label(dim, offsets[step]) for dim in range(dims)])
        for step in there_and_back
    ]
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=120, loop=0)


def _frame(images: Tensor, labels: Sequence[str]) -> Image.Image:
    """Lay out one frame of an animation: enlarged images [E,C,H,W], each under its label."""
    count, _, height, width = images.shape
    zoom = max(1, 112 // max(height, width))
    label_height = 16  # pixels
    cell_width, cell_height = width * zoom + 4, height * zoom + label_height
    columns = min(count, 8)
    rows = divide_rounding_up(count, columns)
    frame = Image.new("RGB", (columns * cell_width, rows * cell_height), "white")
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        row, column = divmod(number, columns)
        left, top = column * cell_width + 2, row * cell_height
        picture = to_pillow(image).resize((width * zoom, height * zoom))
        frame.paste(picture, (left, top + label_height))
        ImageDraw.Draw(frame).text((left, top + 3), label, "black")
    return frame
