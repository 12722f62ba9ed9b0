"""EM routing between matrix capsules (Hinton, Sabour and Frosst, 2018).

A layer has P parent positions with J types at each. Every position sees a window of N children out
of the I in the layer below, and windows may overlap. B images; X = P * B; poses are 4x4.
Inside, images and positions are the last axis, and a pose is 16 numbers, column by column.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.em_blocked import reference_fitter
from capsctl.ops.backends.table import choose
from capsctl.ops.kernels import Kernels, Policy, at_least_float32, without_autocast

VARIANCE_FLOOR = 1e-4  # a parent with one child has no variance at all
# The authors use 0.01. Here a cost is divided by the children that a parent usually has. A class
# has 25 on MNIST, so this comes to the same.
INVERSE_TEMPERATURE = 0.25
_NO_DATA = 1e-8  # keeps a parent without children from dividing by zero


class Windows(NamedTuple):
    """Which children lie in which windows, as a table for each direction."""

    children: Tensor  # [N,P]: the child in each slot of each window
    slots: Tensor  # [I,M]: each child's slots in a flattened [N,P], padded with N * P


class Routed(NamedTuple):
    """The parents that routing found, and how it assigned the children to them."""

    poses: Tensor  # [B,P,J,4,4]
    activations: Tensor  # [B,P,J]
    assignments: list[Tensor]  # R [B,N,P,J] of each iteration


def make_windows(
    grid: tuple[int, int], types: int, kernel: tuple[int, int], stride: int
) -> Windows:
    """Return the windows of an unpadded convolution over a `grid` with `types` at each position.

    Children are numbered in the order (row, column, type), and so are the slots of a window.
    """
    child_count = grid[0] * grid[1] * types
    numbers = torch.arange(child_count, device="cpu").view(*grid, types)
    windows = numbers.unfold(0, kernel[0], stride).unfold(1, kernel[1], stride)  # [y,x,T,ky,kx]
    children = windows.permute(3, 4, 2, 0, 1).flatten(3).flatten(0, 2)  # [N,P]

    slots_of_child: list[list[int]] = [[] for _ in range(child_count)]
    for slot, child in enumerate(children.flatten().tolist()):
        slots_of_child[child].append(slot)
    # A child near the edge lies in fewer windows, so its row is padded.
    most_slots = max(map(len, slots_of_child))
    no_slot = children.numel()
    padded = [slots + [no_slot] * (most_slots - len(slots)) for slots in slots_of_child]
    return Windows(children.contiguous(), torch.tensor(padded, device="cpu"))


def em_routing(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    beta_u: Tensor,
    beta_a: Tensor,
    windows: Windows,
    iterations: int = 3,
    *,
    offsets: Tensor | None = None,
    kernels: Kernels | Policy = "auto",
) -> Routed:
    """Route matrix capsules by expectation-maximisation: Procedure 1 of the paper.

    Each parent is a Gaussian that is fitted to the votes of the children assigned to it. A parent
    is active if it describes those votes cheaply, which means that they agree.

    Args:
        poses: The children's poses [B,I,4,4].
        activations: Their activations [B,I].
        weight: The transform [N,J,4,4] from each slot of a window to each parent type.
        beta_u: The learned cost [J] of each child that a parent describes.
        beta_a: The learned threshold [J] of cost below which a parent is active.
        windows: Which children each position of the parents sees.
        iterations: The number of M-steps. An E-step lies between each two.
        offsets: What is added to every vote from a slot [N,4,4], for coordinate addition.
        kernels: Which implementation of the M-step to use.
    """
    if iterations < 1:
        raise ValueError(f"routing needs at least 1 iteration, not {iterations}")
    positions, parents = windows.children.shape[1], weight.shape[1]
    # A parent is assigned this much data on average. Dividing by it puts all layers on one scale.
    usual_amount = len(windows.slots) / (positions * parents)
    fitter = choose("em", kernels, poses, weight, positions) or reference_fitter

    with without_autocast(poses):
        poses, child_activations = in_windows(poses, activations, windows)
        fit = fitter(poses, *as_columns(weight, offsets), VARIANCE_FLOOR)

        equal_logits = poses.new_zeros(len(poses), parents, poses.shape[-1])
        r = share_among_parents(equal_logits, windows)  # [N,J,X]: the paper's R
        assignments = []
        for iteration in range(iterations):
            last = iteration == iterations - 1
            assignments.append(r)
            # M-step: each parent's Gaussian, and what it costs to describe its children with it.
            data = r * child_activations[:, None]
            amount = data.sum(0)  # [J,X]
            mean, variance, distance = fit(data / (amount + _NO_DATA), not last)
            log_sigma = 0.5 * variance.log().sum(1)  # summed over the 16 components
            cost = (16 * beta_u[:, None] + log_sigma) * amount / usual_amount
            inverse_temperature = INVERSE_TEMPERATURE * (1 - 0.95 ** (iteration + 1))
            logit = inverse_temperature * (beta_a[:, None] - cost)  # of the parent's activation
            if not last:  # E-step: each child goes to the active parents that fit its votes
                r = share_among_parents(F.logsigmoid(logit) - log_sigma - 0.5 * distance, windows)
    return as_routed(mean, logit.sigmoid(), assignments, positions)


def in_windows(poses: Tensor, activations: Tensor, windows: Windows) -> tuple[Tensor, Tensor]:
    """Copy the children into their windows, as poses [N,4,4,X] and activations [N,X]."""
    poses = at_least_float32(poses).permute(1, 3, 2, 0)[windows.children]  # [N,P,4,4,B]
    activations = at_least_float32(activations).T[windows.children]
    return poses.permute(0, 2, 3, 1, 4).flatten(3), activations.flatten(1)


def as_columns(weight: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Lay out transforms [N,J,4,4] as [N,J*4,4], and offsets [N,4,4] as [N,1,16,1].

    Both are transposed, as the kernels hold a pose column by column.
    """
    shift = None if offsets is None else offsets.mT.flatten(1)[:, None, :, None]
    return weight.mT.flatten(1, 2), shift


def as_routed(
    mean: Tensor, activations: Tensor, assignments: list[Tensor], positions: int
) -> Routed:
    """Put the images first again, in means [J,16,X], activations [J,X] and assignments [N,J,X]."""
    return Routed(
        mean.unflatten(2, (positions, -1)).unflatten(1, (4, 4)).permute(4, 3, 0, 2, 1),
        activations.unflatten(1, (positions, -1)).permute(2, 1, 0),
        [r.unflatten(2, (positions, -1)).permute(3, 0, 2, 1) for r in assignments],
    )


def share_among_parents(logits: Tensor, windows: Windows) -> Tensor:
    """Return the softmax of `logits` [N,J,X] over all of a child's parents.

    Those are the parents of every type, in every window in which the child lies.
    """
    slots, positions = windows.children.shape
    over_types = logits.logsumexp(1).view(slots * positions, -1)  # [N*P,B]
    over_types = F.pad(over_types, (0, 0, 0, 1), value=-1e30)  # the padding's slot adds nothing
    over_windows = over_types[windows.slots].logsumexp(1)  # [I,B]
    log_denominator = over_windows[windows.children].flatten(1)  # [N,X]
    return (logits - log_denominator[:, None]).exp()
