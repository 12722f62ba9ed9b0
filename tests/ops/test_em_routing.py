import math
from collections import defaultdict

import numpy as np
import pytest
import torch

from capsctl.nn import ClassMatrixCapsules, MatrixCapsules
from capsctl.ops.backends import em_blocked
from capsctl.ops.em_routing import em_routing, make_windows

from helpers import relative_error

KERNELS = ["reference", "tuned"]


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(em_blocked, "_BLOCK_VOTES", 1)
    monkeypatch.setattr(em_blocked, "_FEWEST_WINDOWS", 3)


def inputs(grid, types, kernel, parents, images=2, dtype=torch.float64):
    children, slots = grid[0] * grid[1] * types, kernel * kernel * types
    tensors = [
        torch.randn(images, children, 4, 4, dtype=dtype),
        torch.rand(images, children, dtype=dtype) * 0.8 + 0.1,
        0.5 * torch.randn(slots, parents, 4, 4, dtype=dtype),
        0.1 * torch.randn(parents, dtype=dtype),
        torch.randn(parents, dtype=dtype),
    ]
    return [tensor.requires_grad_() for tensor in tensors]


def em_by_loops(poses, a, weight, beta_u, beta_a, offsets, grid, types, kernel, stride, iterations):
    """One image, from the paper's Procedure 1, sharing no code with the package."""
    rows, columns = ((side - kernel) // stride + 1 for side in grid)
    votes = defaultdict(dict)  # parent -> child -> 16 numbers
    for y, x, j in np.ndindex(rows, columns, weight.shape[1]):
        for slot, (dy, dx, t) in enumerate(np.ndindex(kernel, kernel, types)):
            i = ((y * stride + dy) * grid[1] + x * stride + dx) * types + t
            votes[y, x, j][i] = (poses[i] @ weight[slot, j] + offsets[slot]).ravel()
    logs = {(i, parent): 0.0 for parent in votes for i in votes[parent]}
    for iteration in range(iterations):
        r = {}
        for i, parent in logs:
            rivals = [value for (child, _), value in logs.items() if child == i]
            r[i, parent] = 1 / sum(math.exp(min(700, value - logs[i, parent])) for value in rivals)
        means, activations = [], []
        for parent, own in votes.items():
            amount = sum(r[i, parent] * a[i] for i in own)
            mean = sum(r[i, parent] * a[i] * own[i] for i in own) / (amount + 1e-8)
            variance = (
                sum(r[i, parent] * a[i] * (own[i] - mean) ** 2 for i in own) / (amount + 1e-8)
                + 1e-4
            )
            cost = sum(beta_u[parent[2]] + math.log(math.sqrt(v)) for v in variance) * amount
            cost /= len(a) / len(votes)
            activation = 1 / (
                1 + math.exp(-0.25 * (1 - 0.95 ** (iteration + 1)) * (beta_a[parent[2]] - cost))
            )
            for i in own:
                density = -((own[i] - mean) ** 2) / (2 * variance) - 0.5 * np.log(
                    2 * math.pi * variance
                )
                logs[i, parent] = math.log(activation) + density.sum()
            means.append(mean)
            activations.append(activation)
    return np.array(means), np.array(activations)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize(
    ("grid", "kernel", "stride"), [((4, 5), 3, 1), ((6, 5), 3, 2), ((2, 2), 2, 1)]
)
@pytest.mark.parametrize("iterations", [1, 3])
def test_agrees_with_loops(kernels, grid, kernel, stride, iterations):
    tensors = inputs(grid, 2, kernel, 3)
    offsets = torch.rand(kernel * kernel * 2, 4, 4, dtype=torch.float64)
    windows = make_windows(grid, 2, (kernel, kernel), stride)
    routed = em_routing(*tensors, windows, iterations, offsets=offsets, kernels=kernels)
    poses, a, *rest = (tensor.detach().numpy() for tensor in (*tensors, offsets))
    for image in range(2):
        mean, activation = em_by_loops(
            poses[image], a[image], *rest, grid, 2, kernel, stride, iterations
        )
        np.testing.assert_allclose(routed.poses[image].detach().reshape(-1, 16), mean, atol=1e-8)
        np.testing.assert_allclose(
            routed.activations[image].detach().flatten(), activation, atol=1e-8
        )


@pytest.mark.parametrize("kernels", KERNELS)
def test_gradcheck(kernels):
    windows, offsets = make_windows((3, 4), 2, (3, 3), 1), torch.rand(18, 4, 4, dtype=torch.float64)

    def route(*tensors):
        return em_routing(*tensors, windows, 3, offsets=offsets, kernels=kernels)[:2]

    assert torch.autograd.gradcheck(route, inputs((3, 4), 2, 3, 2), fast_mode=True)


@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_tuned_outputs_and_gradients_match_the_reference(iterations):
    tensors, windows = inputs((7, 6), 5, 3, 3, 3, torch.float32), make_windows((7, 6), 5, (3, 3), 2)
    found = []
    for kernels in KERNELS:
        poses, activations, _ = em_routing(*tensors, windows, iterations, kernels=kernels)
        loss = poses.sin().sum() + activations.square().sum()
        found.append([poses, activations, *torch.autograd.grad(loss, tensors)])
    assert max(relative_error(b, a) for a, b in zip(*found, strict=True)) < 1e-4


def test_parents_at_different_positions_compete_for_a_child():
    windows = make_windows((4, 4), 1, (3, 3), 1)
    for r in em_routing(*inputs((4, 4), 1, 3, 2, images=1), windows, 3).assignments:
        given = torch.zeros(16, dtype=r.dtype).index_add_(
            0, windows.children.flatten(), r[0].sum(2).flatten()
        )
        torch.testing.assert_close(given, torch.ones_like(given))


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_parent_with_one_child_or_no_data_stays_finite(kernels):
    poses, activations, *rest = inputs((1, 1), 1, 1, 3, dtype=torch.float32)
    silenced = activations * torch.tensor([[1.0], [0.0]])
    routed = em_routing(
        poses, silenced, *rest, make_windows((1, 1), 1, (1, 1), 1), 3, kernels=kernels
    )
    gradients = torch.autograd.grad(routed.poses.sum() + routed.activations.sum(), [poses, *rest])
    assert all(tensor.isfinite().all() for tensor in (*routed[:2], *gradients))


def test_the_amount_of_data_is_normalised_between_layers():
    """Ten copies of every child leave the parents' activations as they were."""
    poses, activations, weight, *betas = inputs((1, 1), 12, 1, 3)
    few = em_routing(poses, activations, weight, *betas, make_windows((1, 1), 12, (1, 1), 1))
    copies = poses.repeat(1, 10, 1, 1), activations.repeat(1, 10), weight.repeat(10, 1, 1, 1)
    many = em_routing(*copies, *betas, make_windows((1, 1), 120, (1, 1), 1))
    torch.testing.assert_close(many.activations, few.activations, atol=1e-5, rtol=0)


def test_coordinate_addition_puts_the_childs_place_in_the_right_hand_column():
    activations = torch.zeros(1, 8).index_fill_(1, torch.tensor([6]), 1)  # row 1, column 2
    parents = ClassMatrixCapsules((2, 4), 1, 2)(
        MatrixCapsules(torch.zeros(1, 8, 4, 4), activations)
    )
    expected = torch.zeros(4, 4)
    expected[0, 3], expected[1, 3] = 1.5 / 2, 2.5 / 4
    torch.testing.assert_close(parents.poses[0, 0], expected)
