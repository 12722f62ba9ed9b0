"""Masks for people: drawn over their images, and their scores as text. J classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.data.kinds import kind_of
from capsctl.data.masks.spec import IGNORED
from capsctl.data.spec import DataSpec
from capsctl.figures.canvas import Figure, styled
from capsctl.figures.names import short
from capsctl.figures.pictures import Caption, image_rows

_SIDE = 192  # of a picture, in pixels
_OPACITY = 0.5
_DARKEST_WHITE = 32  # a darker image is mostly noise, and is brightened no further
_IGNORED_GREY = (0.5, 0.5, 0.5)
_MISTAKES = {
    "missed": (0.15, 0.5, 1.0),
    "false alarm": (1.0, 0.15, 0.1),
    "wrong class": (1.0, 0.9, 0.1),
}
_MOST_CLASSES_IN_A_LEGEND = 20


def class_colours() -> Tensor:
    """Give a colour [256,3] for each class's number, and grey for `IGNORED`."""
    from matplotlib import colormaps

    # Green and orange come first, and red and blue last, as those two also mark mistakes.
    strong = np.array(colormaps["tab10"].colors)[[2, 1, 4, 9, 6, 8, 5, 3, 0]]  # type: ignore[attr-defined]
    cycle = np.concatenate([strong, 0.5 + strong / 2])
    colours = torch.from_numpy(cycle[(np.arange(256) - 1) % len(cycle)]).float()
    colours[IGNORED] = torch.tensor(_IGNORED_GREY)
    return colours


def as_colour(images: Tensor) -> Tensor:
    """Give images [...,C,H,W] three channels. Of two or four, the first is shown in grey."""
    if images.shape[-3] == 3:
        return images
    return images[..., :1, :, :].repeat_interleave(3, dim=-3)


def overlay(images: Tensor, classes: Tensor) -> Tensor:
    """Tint the objects of images [...,C,H,W] by their classes [...,H,W]."""
    images, classes = as_colour(images).cpu(), classes.cpu().long()
    tinted = torch.lerp(images, class_colours()[classes].movedim(-1, -3), _OPACITY)
    return torch.where((classes > 0).unsqueeze(-3), tinted, images)


def mistakes(images: Tensor, predicted: Tensor, true: Tensor) -> Tensor:
    """Dim images [B,C,H,W], and colour each wrong pixel by its kind of mistake."""
    is_wrong = (predicted != true) & (true != IGNORED)
    kinds = torch.where(predicted == 0, 0, torch.where(true == 0, 1, 2))
    colours = torch.tensor(list(_MISTAKES.values()))[kinds].movedim(-1, 1)
    return torch.where(is_wrong[:, None], colours, 0.6 * images.mean(1, keepdim=True))


def _fitted(planes: Tensor, size: Sequence[int], fill: float) -> Tensor:
    """Scale planes [C,H,W] to the proportions of `size`, in a square that `fill` completes."""
    zoom = _SIDE / max(size)
    height, width = (max(1, round(side * zoom)) for side in size)
    if planes.is_floating_point() and zoom < 1:
        planes = F.interpolate(planes[None], (height, width), mode="bilinear", antialias=True)[0]
    else:
        planes = F.interpolate(planes[None], (height, width), mode="nearest-exact")[0]
    top, left = (_SIDE - height) // 2, (_SIDE - width) // 2
    return F.pad(planes, (left, _SIDE - width - left, top, _SIDE - height - top), value=fill)


def picture_of(
    pixels: np.ndarray, spec: DataSpec, size: Sequence[int] = (), white: int | None = None
) -> Tensor:
    """Turn grey levels [C,H,W] into a square picture, brightened so that a dim image can be seen.

    It gets the proportions of `size`, if that is given. `white` is its brightest pixel by default.
    """
    shown = kind_of(spec).preview_drawn(torch.from_numpy(pixels))
    brightest = max(_DARKEST_WHITE, int(shown.max()) if white is None else white)
    image = as_colour(shown / brightest)
    return _fitted(image, size or pixels.shape[1:], fill=1)


def mask_picture_of(classes: np.ndarray) -> Tensor:
    """Scale classes [H,W] as `picture_of` scales their image."""
    return _fitted(torch.from_numpy(classes)[None], classes.shape, fill=0)[0]


@styled
def sheet(
    rows: dict[str, Tensor],
    above: Sequence[Caption],
    below: Sequence[Caption],
    title: str,
    classes: Sequence[str],
    has_ignored: bool = False,
) -> Figure:
    """Draw rows of pictures as `image_rows` does, with a legend of their colours below."""
    from matplotlib.patches import Patch

    figure = image_rows(rows, above, below, title)
    colours = class_colours().tolist()
    shown = enumerate(classes[1 : _MOST_CLASSES_IN_A_LEGEND + 1], start=1)
    entries = [(short(name, 24), colours[number]) for number, name in shown]
    if has_ignored:
        entries.append(("ignored", _IGNORED_GREY))
    if "mistakes" in rows:
        entries += list(_MISTAKES.items())[: 3 if len(classes) > 2 else 2]
    patches = [Patch(color=colour, label=name) for name, colour in entries]
    figure.legend(
        handles=patches, loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=8, fontsize=8
    )
    return figure


def with_interval(figures: dict[str, Any], name: str) -> str:
    """Write a figure with its 95% interval, as in "0.912 (0.901 to 0.922)"."""
    if figures[name] is None:
        return "-"
    ends = figures[f"{name}_95"]
    return f"{figures[name]:.3f}" + (f" ({ends[0]:.3f} to {ends[1]:.3f})" if ends else "")


def class_table(report: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Give the header and the rows of a table with each class's figures."""
    header = ["class", "Dice", "IoU", "pooled Dice", "pooled IoU", f"{report['unit']}s", "pixels"]
    rows = []
    for row in report["per_class"]:
        means = [with_interval(row, name) for name in ("dice", "iou")]
        pooled = ["-" if row[n] is None else f"{row[n]:.3f}" for n in ("pooled_dice", "pooled_iou")]
        sizes = [f"{row['total']:,}", f"{row['pixel_share']:.2%}"]
        rows.append([short(row["class"], 30), *means, *pooled, *sizes])
    return header, rows


def method_lines(report: dict[str, Any]) -> list[str]:
    """Say in sentences how the figures were counted."""
    unit = report["unit"]
    over = f"{report['groups']:,} groups" if "groups" in report else f"the {unit}s"
    lines = [
        f"Dice and IoU are means over {unit}s, and the pooled figures count all pixels together",
        "A class that is in neither the true nor the predicted mask is left out of its mean, and "
        "one that is in only one of them scores 0",
        f"The 95% intervals resample {over}",
    ]
    if report["empty"]:
        lines.append(f"{report['empty']:,} {unit}s are rightly found empty, and so have no score")
    return lines
