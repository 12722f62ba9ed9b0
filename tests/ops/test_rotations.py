import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.transform import Rotation

from capsctl.ops.rotations import best_rotation, degrees_between, uniform_rotations


def kabsch(points, targets):
    """The paper's way: an SVD, with the last axis flipped where it gives a reflection."""
    u, _, vh = torch.linalg.svd(targets @ points.mT)
    signs = torch.ones(points.shape[:2], dtype=points.dtype)
    signs[:, -1] = torch.linalg.det(u @ vh).detach().sign()
    return u * signs[:, None] @ vh


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("size", [1e-3, 1])
def test_the_best_rotation_and_its_gradient_are_those_of_the_svd(dimensions, size):
    torch.manual_seed(0)  # unrelated clouds, so the best fit of half of them would be a reflection
    points, targets = (size * torch.randn(200, dimensions, 10) for _ in range(2))
    weights, results = torch.randn(200, dimensions, dimensions), []
    for solve, dtype in ((best_rotation, torch.float32), (kabsch, torch.float64)):
        given = points.to(dtype).requires_grad_()
        rotation = solve(given, targets.to(dtype))
        (gradient,) = torch.autograd.grad((rotation * weights).sum(), given)
        results.append((rotation.float(), size * gradient.float()))
    torch.testing.assert_close(*results, atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize(
    "points",
    [
        torch.cat([torch.eye(3), -torch.eye(3)], 1),
        torch.zeros(3, 6),
        torch.arange(6.0).expand(3, 6),
    ],
    ids=["symmetric", "one point", "a line"],
)
@pytest.mark.parametrize("degrees", [0, 50, 180])
def test_a_degenerate_shape_gets_a_rotation_that_fits_and_a_finite_gradient(points, degrees):
    turn = torch.tensor(Rotation.from_euler("y", degrees, degrees=True).as_matrix()).float()
    points = points[None].clone().requires_grad_()
    rotation = best_rotation(points, turn @ points.detach())
    torch.testing.assert_close(rotation @ points, turn @ points, atol=1e-4, rtol=0)
    torch.testing.assert_close(rotation[0] @ rotation[0].T, torch.eye(3))
    assert torch.autograd.grad(rotation[0, 0, 1], points)[0].isfinite().all()


def test_random_rotations_are_uniform_and_their_angles_are_scipys():
    torch.manual_seed(0)
    first, second = uniform_rotations(torch.rand(3, 4000), 3).chunk(2)
    between = Rotation.from_matrix(first).inv() * Rotation.from_matrix(second)
    degrees = degrees_between(first, second)
    np.testing.assert_allclose(degrees, np.degrees(between.magnitude()), atol=0.1)
    # Under uniform rotations, each coordinate of a turned unit vector is uniform (Archimedes).
    for entry in first.flatten(1).T:
        assert stats.kstest(entry, "uniform", (-1, 2)).pvalue > 1e-3
    assert float(degrees.mean()) == pytest.approx(126.5, abs=3)
    in_the_plane = uniform_rotations(torch.rand(3, 4000), 2).chunk(2)
    assert float(degrees_between(*in_the_plane).mean()) == pytest.approx(90, abs=4)
