"""Looking at the capsules of a model of masks, on one crop. E dimensions, S offsets."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from capsctl.errors import UserError
from capsctl.figures.painter import Grid
from capsctl.models import Network
from capsctl.tasks import tiling
from capsctl.tasks.segmentation import Segmentation

_CLOSE_UP = 48  # the side of the crop, in pixels


class CloseUp(NamedTuple):
    """The part of a slice that has the most of one class."""

    capsules: Tensor  # [1,J-1,E,h,w]
    classes: Tensor  # [1,h,w], as predicted
    number: int  # of that class


@torch.no_grad()
def close_up(network: Network, pixels: np.ndarray, number: int | None) -> CloseUp:
    """Find a class, or else the commonest one, in pixels [S,C,H,W], and give its capsules there."""
    from scipy.ndimage import uniform_filter

    classes, _ = tiling.predict_classes(network, pixels, pixels.shape[2:])
    counts = np.bincount(classes.ravel(), minlength=len(network.spec.classes))
    number = int(counts[1:].argmax()) + 1 if number is None else number
    if not counts[number]:
        raise UserError(
            f"The model finds no '{network.spec.classes[number]}' in this image, so there is no "
            "capsule to change. Choose another image or --class."
        )
    plane = int((classes == number).sum((1, 2)).argmax())
    density = uniform_filter((classes[plane] == number).astype(np.float32), _CLOSE_UP // 2)
    centre = np.unravel_index(density.argmax(), density.shape)
    top, left = (
        int(np.clip(at - _CLOSE_UP // 2, 0, max(0, side - _CLOSE_UP)))
        for at, side in zip(centre, density.shape, strict=True)
    )

    # The network sees the surroundings too, from a corner that lies on its own grid.
    encoder = tiling.encoder_of(network)
    y, x = (max(0, at - encoder.reach) // encoder.stride * encoder.stride for at in (top, left))
    far = _CLOSE_UP + encoder.reach
    window = torch.from_numpy(pixels[plane, None, :, y : top + far, x : left + far].copy())
    mean, std = tiling.statistics_for(pixels, network.config.data)
    output = network((window.to(next(network.parameters()).device) / 255 - mean) / std)
    crop = (..., slice(top - y, top - y + _CLOSE_UP), slice(left - x, left - x + _CLOSE_UP))
    return CloseUp(output.capsules[crop], output.scores.argmax(1)[crop], number)


@torch.no_grad()
def perturbed(network: Network, found: CloseUp, offsets: Sequence[float], principal: bool) -> Grid:
    """Move a class's capsule alike at all its pixels, and decode the crop each time.

    The principal axes are those along which the capsules of these pixels differ.
    """
    task, capsule = cast(Segmentation, network.task), found.number - 1
    directions = torch.eye(found.capsules.shape[2], device=found.capsules.device)
    shares = None
    if principal:
        members = found.capsules[0, capsule][:, found.classes[0] == found.number]  # [E,pixels]
        variances, axes = torch.linalg.eigh(members.cpu().double().cov(correction=0))
        variances, axes = variances.flip(0).clamp_min(0), axes.flip(1)
        directions = (axes * variances.sqrt()).T.to(directions)
        shares = (variances / variances.sum().clamp_min(1e-30)).tolist()
    steps, rows = directions.new_tensor(offsets), []
    for direction in directions:
        moved = found.capsules.repeat(len(offsets), 1, 1, 1, 1)
        moved[:, capsule] += (steps[:, None] * direction)[..., None, None]
        rows.append(task.decode(network, moved, found.classes))
    images = torch.stack(rows)  # [E,S,C,h,w]
    return Grid(images / images.max(), found.number, offsets, directions, shares)
