"""Variational Bayes routing between matrix capsules (Ribeiro, Leontidis and Kollias, 2020).

As in `em_routing`: B images, P positions of J parents, N children in a window, X = P * B. The
priors are the authors': a Dirichlet count of 1, and a Gaussian-Wishart of mean 0, strength 1, unit
scale and 17 degrees of degrees_of_freedom.

The Gaussian-Wishart prior has the same effect as two made-up children, each with a weight of one
half, of which one votes 1 in every entry and the other -1: together they have a weight of 1, a mean
of 0 and a scatter of 1. So those two are added to every window, and EM's kernels do the rest. The
mean that they give is the posterior's, and their variance is its scatter divided by its strength.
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

_POSE_ENTRIES = 16


def digamma(x: Tensor) -> Tensor:
    """Return the derivative of log(gamma(x)), for x >= 1.

    ONNX has no such operator, so an export gets a series that is good to 1e-10.
    """
    if not is_exporting():
        return x.digamma()
    # The series needs a large x, and digamma(x) = digamma(x + 1) - 1/x leads there in six steps.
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
    """Route matrix capsules by variational Bayes. The arguments are those of `em_routing`.

    A parent's pose is the mean of its posterior. In place of its activation comes a certainty:
    minus its weight in the mixture times its entropy. A layer then normalises both over the batch.
    """
    positions, parents = windows.children.shape[1], weight.shape[1]
    fitter = choose("em", kernels, poses, weight, positions) or reference_fitter
    with without_autocast(poses):
        poses, child_activations = in_windows(poses, activations, windows)
        r = poses.new_full((len(poses), parents, poses.shape[3]), 1 / parents)  # [N,J,X]

        # Add the prior's two children. A pose of all 1, times a transform of all 1/4, votes all 1.
        poses = F.pad(poses, (0, 0, 0, 0, 0, 0, 0, 2), value=1)
        quarter = torch.full_like(weight[:1], 0.25)
        offsets = None if offsets is None else F.pad(offsets, (0, 0, 0, 0, 0, 2))
        fit = fitter(poses, *as_columns(torch.cat([weight, quarter, -quarter]), offsets), 0.0)

        assignments = []
        entries = torch.arange(_POSE_ENTRIES, device=poses.device)[:, None]
        for iteration in range(iterations):
            last = iteration == iterations - 1
            assignments.append(r)
            # Update each parent's posterior, from its children and the prior's two.
            data = F.pad(r * child_activations[:, None], (0, 0, 0, 0, 0, 2), value=0.5)
            strength = data.sum(0)  # [J,X]
            mean, variance, distance = fit(data / strength, not last)
            degrees_of_freedom = _POSE_ENTRIES + strength
            scatter = strength[:, None] * variance  # [J,16,X]
            # The expected logs of its precision's determinant, and of its weight in the mixture.
            digammas = digamma((degrees_of_freedom[:, None] - entries) / 2)
            log_precision = (digammas - (scatter / 2).log()).sum(1)
            log_weight = digamma(strength) - digamma(strength.sum(0))
            if not last:  # assign the real children anew, by their votes' expected distances
                expected = (_POSE_ENTRIES + degrees_of_freedom * distance[:-2]) / strength
                r = share_among_parents(log_weight + (log_precision - expected) / 2, windows)
    entropy = (_POSE_ENTRIES * math.log(2 * math.pi * math.e) - log_precision) / 2
    return as_routed(mean, -log_weight.exp() * entropy, assignments, positions)
