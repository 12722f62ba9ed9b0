"""Figures made of images: reconstructions, perturbations and mistakes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F

from capsctl.figures.canvas import WRONG, fitting_size, show_image, styled, to_pillow, to_rgb
from capsctl.files import atomic_write

_COLUMNS = 10
_LARGEST_GRID_CELL = 80  # pixels
_CELL, _GAP, _LINE = 0.85, 0.05, 0.14  # in inches: an image, the space after it, a line of text


class Caption(NamedTuple):
    text: str
    wrong: bool = False


def red_and_green(parts: Tensor) -> Tensor:
    """[B,K,C,H,W] -> [B,C,H,W]. Two objects are drawn in red and green, as in the paper."""
    if parts.shape[1] == 1:
        return parts[:, 0]
    return torch.stack([parts[:, 0, 0], parts[:, 1, 0], torch.zeros_like(parts[:, 0, 0])], dim=1)


def with_heat(images: Tensor, maps: Tensor) -> Tensor:
    """Maps [B,H,W] over dimmed images [B,C,H,W] -> RGB.

    Each map has its own scale, but one that stays below 1 stays faint, as it is mostly noise.
    """
    zoom = max(1, 128 // max(maps.shape[1:]))
    grey = F.interpolate(images.mean(1, keepdim=True).cpu(), scale_factor=zoom)
    heat = F.interpolate(maps[:, None].cpu(), scale_factor=zoom, mode="bilinear").clamp_min(0)
    heat = heat / heat.amax((2, 3), keepdim=True).clamp_min(1)
    colours = torch.from_numpy(colormaps["inferno"](0.25 + 0.7 * heat[:, 0].numpy())[..., :3])
    return torch.lerp(
        0.7 * grey.expand(-1, 3, -1, -1), colours.permute(0, 3, 1, 2).float(), 0.75 * heat
    )


@styled
def image_rows(
    rows: dict[str, Tensor], above: Sequence[Caption], below: Sequence[Caption], title: str = ""
) -> Figure:
    """Named rows of images [B,C,H,W], wrapped into bands, with captions over and under each."""
    count, (height, width) = len(above), next(iter(rows.values())).shape[2:]
    columns, bands = min(count, _COLUMNS), -(-count // _COLUMNS)
    cell_height = _CELL * min(2.0, max(0.4, height / width))
    head, foot = (_LINE * (1.4 + max(c.text.count("\n") for c in side)) for side in (above, below))
    band_height = head + len(rows) * (cell_height + _GAP) + foot + _LINE
    top = 2 * _LINE if title else 0
    size = (columns * (_CELL + _GAP), top + bands * band_height)
    figure = Figure(figsize=size)
    for index in range(count):
        band, column = divmod(index, columns)
        for number, (name, images) in enumerate(rows.items()):
            down = top + band * band_height + head + number * (cell_height + _GAP) + cell_height
            place = (column / columns, 1 - down / size[1], _CELL / size[0], cell_height / size[1])
            axes = figure.add_axes(place)
            show_image(axes, images[index])
            axes.set_ylabel(name if column == 0 else "", fontsize=7)
            if number == 0:
                text = above[index].text
                axes.set_title(text, fontsize=fitting_size(text, _CELL, 8), pad=3)
        text, colour = below[index].text, WRONG if below[index].wrong else "black"
        axes.set_xlabel(text, fontsize=fitting_size(text, _CELL, 8), color=colour, labelpad=3)
    if title:
        figure.suptitle(title, y=1)
    return figure


def _mosaic(images: Tensor, gap: int) -> np.ndarray:
    """[rows,columns,C,H,W] -> one picture [H',W',3], with white after each image."""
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


def perturbation_grid(
    images: Tensor,
    offsets: Sequence[float],
    name: str,
    shares: Sequence[float] | None = None,
    notes: Sequence[str] = (),
) -> Figure:
    """images [E,S,C,H,W]: a row for each capsule dimension, a column for each offset.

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
    figure = Figure(
        figsize=(0.5 * steps + 0.8, 0.5 * dims * (height / width) + 1), layout="constrained"
    )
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
    """images [E,S,C,H,W]: a cell for each dimension, all swinging through the offsets."""
    dims, steps, _, height, width = images.shape
    zoom, columns, strip = max(1, 112 // max(height, width)), min(dims, 8), 16
    cell = (width * zoom + 4, height * zoom + strip)
    frames = []
    for step in (*range(steps), *range(steps - 2, 0, -1)):
        frame = Image.new("RGB", (columns * cell[0], -(-dims // columns) * cell[1]), "white")
        for dim in range(dims):
            left, top = dim % columns * cell[0] + 2, dim // columns * cell[1]
            picture = to_pillow(images[dim, step])
            frame.paste(picture.resize((width * zoom, height * zoom)), (left, top + strip))
            at = offsets[step]
            label = f"axis {dim + 1}: {at:+.1f} sd" if principal else f"dim {dim}: {at:+.2f}"
            label = f"{names[dim]}: {at:+.1f}" if names else label
            ImageDraw.Draw(frame).text((left, top + 3), label, "black")
        frames.append(frame)
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=120, loop=0)
