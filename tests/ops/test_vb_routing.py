import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from scipy.special import digamma, logsumexp

from capsctl.ops import vb_routing
from capsctl.ops.em_routing import make_windows

from helpers import relative_error


def vb_by_loops(poses, a, weight, offsets, grid, types, kernel, stride, iterations):
    """One image, by the paper's updates, sharing no code with the package."""
    rows, columns = ((side - kernel) // stride + 1 for side in grid)
    votes = defaultdict(dict)  # parent -> child -> 16 numbers
    for y, x, j in np.ndindex(rows, columns, weight.shape[1]):
        for slot, (dy, dx, t) in enumerate(np.ndindex(kernel, kernel, types)):
            i = ((y * stride + dy) * grid[1] + x * stride + dx) * types + t
            votes[y, x, j][i] = (poses[i] @ weight[slot, j] + offsets[slot]).ravel()
    r = {(i, parent): 1 / weight.shape[1] for parent in votes for i in votes[parent]}
    for _ in range(iterations):
        counts = {parent: sum(a[i] * r[i, parent] for i in votes[parent]) for parent in votes}
        means, certainties, logs = [], [], defaultdict(dict)
        for parent, own in votes.items():
            n = counts[parent]
            mu = sum(a[i] * r[i, parent] * own[i] for i in own) / n
            kappa, nu, m = 1 + n, 17 + n, n * mu / (1 + n)
            s = 1 + sum(a[i] * r[i, parent] * (own[i] - mu) ** 2 for i in own) + n * mu**2 / kappa
            log_det = sum(digamma((nu - d) / 2) + math.log(2) - math.log(s[d]) for d in range(16))
            here = sum(1 + counts[other] for other in votes if other[:2] == parent[:2])
            log_pi = digamma(kappa) - digamma(here)
            for i, vote in own.items():
                spread = 16 / kappa + nu * sum((vote - m) ** 2 / s)
                logs[i][parent] = log_pi + log_det / 2 - spread / 2
            means.append(m)
            entropy = (16 * math.log(2 * math.pi * math.e) - log_det) / 2
            certainties.append(-math.exp(log_pi) * entropy)
        r = {(i, p): math.exp(logs[i][p] - logsumexp([*logs[i].values()])) for i, p in r}
    return np.array(means), np.array(certainties)


def inputs(grid, kernel, images, dtype):
    children, slots = grid[0] * grid[1] * 2, kernel * kernel * 2
    return [
        torch.randn(images, children, 4, 4, dtype=dtype),
        torch.rand(images, children, dtype=dtype),
        0.3 * torch.randn(slots, 3, 4, 4, dtype=dtype),
        torch.randn(slots, 4, 4, dtype=dtype),
    ]


@pytest.mark.parametrize("kernels", ["reference", "tuned"])
@pytest.mark.parametrize(
    ("grid", "kernel", "stride", "iterations"),
    [((4, 3), 2, 1, 3), ((5, 5), 3, 2, 2), ((2, 2), 2, 1, 1)],
)
def test_it_agrees_with_loops(grid, kernel, stride, iterations, kernels):
    poses, activations, weight, offsets = inputs(grid, kernel, 2, torch.float64)
    windows = make_windows(grid, 2, (kernel, kernel), stride)
    found = vb_routing.vb_routing(
        poses, activations, weight, windows, iterations, offsets=offsets, kernels=kernels
    )
    for image in range(2):
        own = (x.numpy() for x in (poses[image], activations[image], weight, offsets))
        means, certainties = vb_by_loops(*own, grid, 2, kernel, stride, iterations)
        np.testing.assert_allclose(found.poses[image].reshape(-1, 16), means, atol=1e-10)
        np.testing.assert_allclose(found.activations[image].flatten(), certainties, atol=1e-10)


def test_the_tuned_gradients_are_the_references_even_with_no_active_child():
    *given, offsets = inputs((4, 3), 2, 9, torch.float32)
    given[1][0] = 0
    given, gradients = [x.requires_grad_() for x in given], []
    for kernels in ("reference", "tuned"):
        windows = make_windows((4, 3), 2, (2, 2), 1)
        found = vb_routing.vb_routing(*given, windows, offsets=offsets, kernels=kernels)
        loss = found.poses.square().sum() + found.activations.square().sum()
        gradients.append(torch.autograd.grad(loss, given))
    assert all(relative_error(*pair) < 1e-3 for pair in zip(*gradients, strict=True))


def test_the_exported_digamma(monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    x = torch.logspace(0, 4, 50, dtype=torch.float64)
    np.testing.assert_allclose(vb_routing.digamma(x), digamma(x.numpy()), atol=1e-10, rtol=0)
