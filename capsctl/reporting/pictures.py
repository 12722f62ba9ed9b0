"""Figures made of images: reconstructions, perturbations and mistakes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from torch import Tensor

from capsctl.files import atomic_write
from capsctl.reporting.canvas import WRONG, short, show_image, styled, to_pillow, to_rgb

_COLUMNS = 10
_CELL_INCHES = 0.85


class Caption(NamedTuple):
    text: str
    wrong: bool = False


def red_and_green(parts: Tensor) -> Tensor:
    """[B,K,C,H,W] -> [B,C,H,W]. Two objects are drawn in red and green, as in the paper."""
    if parts.shape[1] == 1:
        return parts[:, 0]
    return torch.stack([parts[:, 0, 0], parts[:, 1, 0], torch.zeros_like(parts[:, 0, 0])], dim=1)


@styled
def image_rows(
    rows: dict[str, Tensor], above: Sequence[Caption], below: Sequence[Caption], title: str = ""
) -> Figure:
    """Named rows of images [B,C,H,W], wrapped into bands, with captions over and under each."""
    count, (height, width) = len(above), next(iter(rows.values())).shape[2:]
    columns, bands = min(count, _COLUMNS), -(-count // _COLUMNS)
    aspect = min(2.0, max(0.4, height / width))
    caption_lines = 2 + max(caption.text.count("\n") for caption in below)
    band_inches = len(rows) * aspect * _CELL_INCHES + 0.17 * caption_lines + 0.15
    size = (columns * _CELL_INCHES + 0.3, bands * band_inches + 0.3 * bool(title))
    figure = Figure(figsize=size, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.02, h_pad=0.02, wspace=0, hspace=0)  # type: ignore[union-attr,call-arg]
    cells = figure.subplots(bands * len(rows), columns, squeeze=False)
    for index in range(bands * columns):
        band, column = divmod(index, columns)
        stack = cells[band * len(rows) : (band + 1) * len(rows), column]
        for axes, (name, images) in zip(stack, rows.items(), strict=True):
            if index >= count:
                axes.set_visible(False)
                continue
            show_image(axes, images[index])
            axes.set_ylabel(name if column == 0 else "", fontsize=7)
        if index < count:
            colour = WRONG if below[index].wrong else "black"
            stack[0].set_title(above[index].text, fontsize=8, pad=3)
            stack[-1].set_xlabel(below[index].text, fontsize=8, color=colour, labelpad=3)
    if title:
        figure.suptitle(title)
    return figure


def _mosaic(images: Tensor, gap: int) -> np.ndarray:
    """[rows,columns,C,H,W] -> one picture [H',W',3], with white after each image."""
    margins = ((0, gap), (0, gap), (0, 0))
    return np.vstack(
        [np.hstack([np.pad(to_rgb(i), margins, constant_values=1) for i in row]) for row in images]
    )


@styled
def perturbation_grid(images: Tensor, offsets: Sequence[float], class_name: str) -> Figure:
    """images [E,S,C,H,W]: a row for each capsule dimension, a column for each offset."""
    dims, steps, _, height, width = images.shape
    gap = max(1, width // 28)
    figure = Figure(
        figsize=(0.5 * steps + 0.8, 0.5 * dims * (height / width) + 1), layout="constrained"
    )
    axes = figure.subplots()
    axes.imshow(_mosaic(images, gap), interpolation="nearest")
    labels = [f"{offset:+.3g}" if offset else "0" for offset in offsets]
    axes.set_xticks(np.arange(steps) * (width + gap) + (width - 1) / 2, labels, fontsize=8)
    axes.set_yticks(np.arange(dims) * (height + gap) + (height - 1) / 2, map(str, range(dims)))
    axes.set(xlabel="change to the dimension", ylabel="capsule dimension")
    axes.set_title(f"The capsule of class {short(class_name, 40)}, one dimension at a time")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def save_perturbation_gif(images: Tensor, offsets: Sequence[float], path: Path) -> None:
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
            ImageDraw.Draw(frame).text((left, top + 3), f"dim {dim}: {offsets[step]:+.2f}", "black")
        frames.append(frame)
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=120, loop=0)
