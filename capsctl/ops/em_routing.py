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
INVERSE_TEMPERATURE = 0.25  # the authors' 0.01, for the 25 children that a class has on MNIST
_NO_DATA = 1e-8


class Windows(NamedTuple):
    children: Tensor  # [N,P]: the child in each slot of each window
    slots: Tensor  # [I,M]: each child's slots in a flattened [N,P], padded with N * P


class Routed(NamedTuple):
    poses: Tensor  # [B,P,J,4,4]
    activations: Tensor  # [B,P,J]
    assignments: list[Tensor]  # R [B,N,P,J] of each iteration


def make_windows(
    grid: tuple[int, int], types: int, kernel: tuple[int, int], stride: int
) -> Windows:
    """For children in the order (row, column, type). Slots are in that order within a window."""
    numbers = torch.arange(grid[0] * grid[1] * types, device="cpu").view(*grid, types)
    windows = numbers.unfold(0, kernel[0], stride).unfold(1, kernel[1], stride)  # [y,x,T,ky,kx]
    children = windows.permute(3, 4, 2, 0, 1).flatten(3).flatten(0, 2)
    slots: list[list[int]] = [[] for _ in range(numbers.numel())]
    for slot, child in enumerate(children.flatten().tolist()):
        slots[child].append(slot)
    most = max(map(len, slots))
    padded = [own + [children.numel()] * (most - len(own)) for own in slots]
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
    """poses [B,I,4,4], activations [B,I], weight [N,J,4,4], betas [J].

    `offsets` [N,4,4] are added to every vote: the class layer's coordinate addition.
    """
    if iterations < 1:
        raise ValueError(f"routing needs at least 1 iteration, not {iterations}")
    (_, positions), parents = windows.children.shape, weight.shape[1]
    # A parent is assigned this much data on average. Dividing by it puts all layers on one scale.
    usual_amount = len(windows.slots) / (positions * parents)
    fitter = choose("em", kernels, poses, weight, positions) or reference_fitter

    with without_autocast(poses):
        poses, child_activations = in_windows(poses, activations, windows)
        fit = fitter(poses, *as_columns(weight, offsets), VARIANCE_FLOOR)

        r = share_among_parents(
            poses.new_zeros(len(poses), parents, poses.shape[-1]), windows
        )  # [N,J,X]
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
            logit = INVERSE_TEMPERATURE * (1 - 0.95 ** (iteration + 1)) * (beta_a[:, None] - cost)
            if not last:  # E-step, in logs
                r = share_among_parents(F.logsigmoid(logit) - log_sigma - 0.5 * distance, windows)
    return as_routed(mean, logit.sigmoid(), assignments, positions)


def in_windows(poses: Tensor, activations: Tensor, windows: Windows) -> tuple[Tensor, Tensor]:
    """[B,I,4,4], [B,I] -> [N,4,4,X], [N,X]"""
    poses = at_least_float32(poses).permute(1, 3, 2, 0)[windows.children]  # [N,P,4,4,B]
    activations = at_least_float32(activations).T[windows.children]
    return poses.permute(0, 2, 3, 1, 4).flatten(3), activations.flatten(1)


def as_columns(weight: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """[N,J,4,4], [N,4,4] -> [N,J*4,4], [N,1,16,1]"""
    shift = None if offsets is None else offsets.mT.flatten(1)[:, None, :, None]
    return weight.mT.flatten(1, 2), shift


def as_routed(
    mean: Tensor, activations: Tensor, assignments: list[Tensor], positions: int
) -> Routed:
    """From [J,16,X], [J,X] and each [N,J,X]."""
    return Routed(
        mean.unflatten(2, (positions, -1)).unflatten(1, (4, 4)).permute(4, 3, 0, 2, 1),
        activations.unflatten(1, (positions, -1)).permute(2, 1, 0),
        [r.unflatten(2, (positions, -1)).permute(3, 0, 2, 1) for r in assignments],
    )


def share_among_parents(logits: Tensor, windows: Windows) -> Tensor:
    """[N,J,X]: a softmax over all of a child's parents, of every type and at every position."""
    slots, positions = windows.children.shape
    within = logits.logsumexp(1).view(slots * positions, -1)  # [N*P,B]
    overall = F.pad(within, (0, 0, 0, 1), value=-1e30)[windows.slots].logsumexp(1)  # [I,B]
    return (logits - overall[windows.children].flatten(1)[:, None]).exp()
