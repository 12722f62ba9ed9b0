"""`capsctl perturb-dims`: what a capsule's directions encode. E dimensions, S offsets."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from capsctl.data.batches import plain_batches
from capsctl.errors import UserError
from capsctl.figures.canvas import FORMATS, check_format
from capsctl.figures.painter import Grid
from capsctl.models import Network
from capsctl.nn.refitted import ClassAxes
from capsctl.run.trained import TrainedRun
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

_MOST_OFFSETS = 101
_MEASURED_IMAGES = 300
_TELLING_RANGE = (0.5, 5.0)  # in standard deviations


class Steps(NamedTuple):
    """The user's `--range` and `--step`. None takes the usual one."""

    extent: float | None = None
    step: float | None = None

    def offsets(self, in_deviations: bool) -> list[float]:
        """List the changes to draw, which are standard deviations or else raw coordinates."""
        extent, step = (2.5, 0.5) if in_deviations else (0.25, 0.05)
        if self.extent is not None:
            extent = self.extent
        if self.step is not None:
            step = self.step
        return offsets_for(extent, step)


def offsets_for(extent: float, step: float) -> list[float]:
    """List the multiples of `step` from -extent to extent."""
    if not 0 < step <= extent < math.inf or extent / step > _MOST_OFFSETS // 2:
        raise UserError(
            f"--step must be above 0, at most --range, and give at most {_MOST_OFFSETS} columns."
        )
    each_side = int(extent / step + 1e-6)
    return [round(number * step, 10) for number in range(-each_side, each_side + 1)]


def picture_path(run: TrainedRun, out: Path | None, principal: bool) -> Path:
    """Check the file that the user named, or give the usual one in the run's figures."""
    usual_name = "perturbations-principal.png" if principal else "perturbations.png"
    out = out or run.figure_path(usual_name)
    check_format(out, (*FORMATS, ".gif"))
    return out


@torch.no_grad()
def class_axes(run: TrainedRun, number: int) -> ClassAxes:
    """Give a capsule's principal axes: a refitted decoder's, or those of the training images."""
    network = run.network
    if network.refitted is not None:
        return network.refitted.axes
    split = run.split("train")
    members = run.task.uses_capsule(split, number).nonzero()[:_MEASURED_IMAGES, 0]
    if len(members) < 2:
        raise UserError("Principal axes need two training images of the class. Use --axes raw.")
    batches = plain_batches(split.select(members), network.spec, default_batch_size(run.config))
    capsules = [network(batch.images).capsules[:, number].clone() for batch in batches]
    axes = ClassAxes(len(run.task.capsule_names), network.encoder.class_dim)
    axes.measure(number, torch.cat(capsules))
    return axes.to(run.runtime.device)


@torch.no_grad()
def perturbations(
    network: Network,
    image: Tensor,
    chosen: int,
    offsets: Sequence[float],
    directions: Tensor | None = None,
) -> Tensor:
    """Decode one image's `chosen` capsule, moved along each of `directions` [E,E] by each offset.

    The pictures are [E,S,C,H,W]. Without `directions`, it moves one coordinate at a time, as the
    paper does. That leads far from any real capsule, where a refitted decoder draws noise, so the
    decoder of training draws instead.
    """
    capsules = network(image).capsules
    is_raw = directions is None
    if directions is None:
        directions = torch.eye(capsules.shape[2], device=image.device)
    mask = network.task.mask_around(chosen).to(image.device).expand(len(offsets), 1, -1)
    rows = []
    for direction in directions:
        moved = capsules.repeat(len(offsets), 1, 1)
        moved[:, chosen] += torch.tensor(offsets, device=image.device)[:, None] * direction
        rows.append(network.draw(moved, mask, as_trained=is_raw)[:, 0])
    return torch.stack(rows)


def perturbation_grid(
    run: TrainedRun, image: Tensor, capsule: int, offsets: Sequence[float], principal: bool
) -> Grid:
    """Decode a capsule as it moves along each coordinate, or along each principal axis."""
    if not principal:
        images = perturbations(run.network, image, capsule, offsets)
        coordinates = torch.eye(len(images), device=image.device)
        return Grid(images, capsule, offsets, coordinates, None, image[0])
    axes = class_axes(run, capsule)
    spread = axes.spread[capsule]
    directions = axes.directions[capsule] * spread[:, None]
    images = perturbations(run.network, image, capsule, offsets, directions)
    shares = (spread.square() / spread.square().sum()).tolist()
    return Grid(images, capsule, offsets, directions, shares, image[0])


def warn_if_far_from_spread(run: TrainedRun, chosen: int, extent: float) -> None:
    """Warn if raw changes of this size are too small to see, or far beyond any real capsule."""
    if run.network.refitted is None and not run.has_loaded_data:
        return  # a warning is worth no download
    try:
        spread = float(class_axes(run, chosen).spread[chosen].square().mean().sqrt())
    except UserError:  # the picture needs no training images
        return
    if not _TELLING_RANGE[0] <= extent / spread <= _TELLING_RANGE[1]:
        log.warning(
            f"The range of {extent:g} is {extent / spread:.2g} times the real spread of this "
            f"capsule, {spread:.2g} a dimension. Try --axes principal, or "
            f"--range {2.5 * spread:.2g} --step {spread / 2:.2g}."
        )
