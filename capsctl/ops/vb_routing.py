"""Variational Bayes routing between matrix capsules (Ribeiro, Leontidis and Kollias, 2020).

As in `em_routing`: B images, P positions of J parents, N children in a window, X = P * B. The
priors are the authors': a Dirichlet count of 1, and a Gaussian-Wishart of mean 0, strength 1, unit
scale and 17 degrees of freedom.

That prior acts exactly as two more children, which vote all 1 and all -1 and count a half each. So
EM's kernels give the posterior's mean, and its scatter over its strength as their variance.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.em_blocked import reference_fitter
from capsctl.ops.backends.table import choose
from capsctl.ops.em_routing import (
    Routed,
    Windows,
    as_columns,
    as_routed,
    in_windows,
    share_among_parents,
)
from capsctl.ops.kernels import Kernels, Policy, is_exporting, without_autocast

_D = 16


def digamma(x: Tensor) -> Tensor:
    """For x >= 1. ONNX has no such operator, so it gets a series that is good to 1e-10."""
    if not is_exporting():
        return x.digamma()
    steps = (1 / (x[..., None] + torch.arange(6, device=x.device))).sum(-1)
    x = x + 6
    r = 1 / x.square()
    return x.log() - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240))) - steps


def vb_routing(
    poses: Tensor,
    activations: Tensor,
    weight: Tensor,
    windows: Windows,
    iterations: int = 3,
    *,
    offsets: Tensor | None = None,
    kernels: Kernels | Policy = "auto",
) -> Routed:
    """poses [B,I,4,4], activations [B,I], weight [N,J,4,4], offsets [N,4,4] to every vote.

    It gives each parent's posterior mean, and for its activation minus its weight times its
    entropy. A layer then normalises both over the batch.
    """
    positions, parents = windows.children.shape[1], weight.shape[1]
    fitter = choose("em", kernels, poses, weight, positions) or reference_fitter
    with without_autocast(poses):
        poses, present = in_windows(poses, activations, windows)
        r = poses.new_full((len(poses), parents, poses.shape[3]), 1 / parents)  # [N,J,X]
        # A pose of all 1, times a transform of all 1/4, votes all 1.
        poses = F.pad(poses, (0, 0, 0, 0, 0, 0, 0, 2), value=1)
        quarter = torch.full_like(weight[:1], 0.25)
        offsets = None if offsets is None else F.pad(offsets, (0, 0, 0, 0, 0, 2))
        fit = fitter(poses, *as_columns(torch.cat([weight, quarter, -quarter]), offsets), 0.0)

        assignments, dimensions = [], torch.arange(_D, device=poses.device)[:, None]
        for iteration in range(iterations):
            last = iteration == iterations - 1
            assignments.append(r)
            data = F.pad(r * present[:, None], (0, 0, 0, 0, 0, 2), value=0.5)
            strength = data.sum(0)  # [J,X]
            mean, variance, distance = fit(data / strength, not last)
            freedom, scatter = _D + strength, strength[:, None] * variance
            log_precision = digamma((freedom[:, None] - dimensions) / 2) - (scatter / 2).log()
            log_precision = log_precision.sum(1)
            log_weight = digamma(strength) - digamma(strength.sum(0))
            if not last:
                expected = (_D + freedom * distance[:-2]) / strength
                r = share_among_parents(log_weight + (log_precision - expected) / 2, windows)
    entropy = (_D * math.log(2 * math.pi * math.e) - log_precision) / 2
    return as_routed(mean, -log_weight.exp() * entropy, assignments, positions)
