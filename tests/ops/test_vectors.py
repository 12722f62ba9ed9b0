import math

import pytest
import torch

from capsctl import ops


def test_squash_keeps_the_direction_and_gives_the_papers_length():
    squashed = ops.squash(torch.tensor([3.0, 4.0]))
    torch.testing.assert_close(squashed, torch.tensor([0.6, 0.8]) * 25 / 26)


def test_squash_works_along_the_given_axis_alone():
    columns = torch.tensor([[3.0, 0.0], [4.0, 1.0]])
    torch.testing.assert_close(ops.squash(columns, dim=0).norm(dim=0), torch.tensor([25 / 26, 0.5]))


@pytest.mark.parametrize("norm", [1e-6, 0.01, 1.0, 30.0])
def test_exponential_squash_matches_its_formula(norm):
    found = ops.exponential_squash(torch.tensor([0.6, 0.8]) * norm).norm()
    assert float(found) == pytest.approx(-math.expm1(-norm), rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("function", [ops.squash, ops.exponential_squash, ops.length])
@pytest.mark.parametrize("value", [0.0, 1e-7, 3e4])
def test_outputs_and_gradients_are_finite_at_the_extremes(function, dtype, value):
    s = torch.full((2, 8), value, dtype=dtype, requires_grad=True)
    output = function(s)
    output.sum().backward()
    assert output.isfinite().all() and s.grad.isfinite().all()
