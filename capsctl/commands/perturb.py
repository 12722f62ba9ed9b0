"""`capsctl perturb-dims`: what a class capsule's directions encode. E dimensions, S offsets."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from capsctl.data.batches import plain_batches
from capsctl.errors import UserError
from capsctl.figures import pictures
from capsctl.figures.canvas import FORMATS, check_format, save_figure
from capsctl.models import Network
from capsctl.nn.refitted import ClassAxes
from capsctl.run.trained import TrainedRun
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

_MOST_OFFSETS = 101
_MEASURED_IMAGES = 300
_TELLING_RANGE = (0.5, 5.0)  # in standard deviations


def offsets_for(extent: float, step: float) -> list[float]:
    """From -extent to extent, through zero."""
    if not 0 < step <= extent < math.inf or extent / step > _MOST_OFFSETS // 2:
        raise UserError(
            f"--step must be above 0, at most --range, and give at most {_MOST_OFFSETS} columns."
        )
    each_side = int(extent / step + 1e-6)
    return [round(number * step, 10) for number in range(-each_side, each_side + 1)]


@torch.no_grad()
def class_axes(run: TrainedRun, number: int) -> ClassAxes:
    """Those that a refitted decoder keeps, or else that class's in the training images."""
    network = run.network
    if network.refitted is not None:
        return network.refitted.axes
    split = run.split("train")
    members = split.scene.has_class(split.labels, number).nonzero()[:_MEASURED_IMAGES, 0]
    if len(members) < 2:
        raise UserError("Principal axes need two training images of the class. Use --axes raw.")
    batches = plain_batches(split.select(members), network.spec, default_batch_size(run.config))
    axes = ClassAxes(len(network.spec.classes), network.encoder.class_dim)
    axes.measure(number, torch.cat([network(b.images).capsules[:, number] for b in batches]))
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

    Gives [E,S,C,H,W]. Without `directions`, those of the coordinates: the paper's experiment.
    They lead far from any real capsule, where a refitted decoder draws noise.
    """
    capsules = network(image).capsules
    is_raw = directions is None
    if directions is None:
        directions = torch.eye(capsules.shape[2], device=image.device)
    classes = torch.full((len(offsets), 1), chosen, device=image.device)
    rows = []
    for direction in directions:
        moved = capsules.repeat(len(offsets), 1, 1)
        moved[:, chosen] += torch.tensor(offsets, device=image.device)[:, None] * direction
        rows.append(network.decode(moved, classes, as_trained=is_raw)[:, 0])
    return torch.stack(rows)


def warn_if_far_from_spread(run: TrainedRun, chosen: int, extent: float) -> None:
    if run.network.refitted is None and not run.has_loaded_data:
        return  # a warning is worth no download
    try:
        spread = float(class_axes(run, chosen).spread[chosen].square().mean().sqrt())
    except UserError:  # the picture needs no training images
        return
    if not _TELLING_RANGE[0] <= extent / spread <= _TELLING_RANGE[1]:
        log.warning(
            f"The range of {extent:g} is {extent / spread:.2g} times the real spread of this "
            f"class's capsules, {spread:.2g} a dimension. Try --axes principal, or "
            f"--range {2.5 * spread:.2g} --step {spread / 2:.2g}."
        )


def perturb_dims(
    run: TrainedRun,
    image: Tensor,
    chosen: int,
    offsets: Sequence[float],
    out: Path | None,
    principal: bool = False,
) -> Path:
    """The paper's grid for the `chosen` class; animated for a .gif."""
    network = run.network
    out = out or run.figure_path(f"perturbations{'-principal' * principal}.png")
    check_format(out, (*FORMATS, ".gif"))
    directions, shares = None, None
    if principal:
        axes = class_axes(run, chosen)
        spread = axes.spread[chosen]
        directions = axes.directions[chosen] * spread[:, None]
        shares = (spread.square() / spread.square().sum()).tolist()
    images = perturbations(network, image, chosen, offsets, directions)
    if out.suffix.lower() == ".gif":
        pictures.save_perturbation_gif(images, offsets, out, principal)
    else:
        name = network.spec.classes[chosen]
        save_figure(pictures.perturbation_grid(images, offsets, name, shares), out)
    return out
