import itertools
import math

import numpy as np
import pytest
import torch

from capsctl import ops
from capsctl.ops import routing_reference
from capsctl.ops.backends import routing_blocked

from helpers import relative_error

VARIANTS = list(itertools.product([False, True], repeat=3))  # priors, bias, none of the above
KERNELS = ["reference", "tuned"]


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(routing_blocked, "_CPU_BLOCK", 1)


def inputs(shape, priors=True, bias=True, dtype=torch.float64):
    b, i, j, d, e = shape
    sizes = [(b, i, d), (i, j, d, e), priors and (i, j), bias and (j, e)]
    return [(0.5 * torch.randn(s, dtype=dtype)).requires_grad_() if s else None for s in sizes]


def dynamic(kernels, iterations, spare):
    return lambda u, weight, priors, bias: ops.dynamic_routing(
        u, weight, iterations, priors=priors, bias=bias, none_of_the_above=spare, kernels=kernels
    )


def attention(kernels):
    return lambda u, weight, priors, _: ops.attention_routing(
        u, weight, priors=priors, kernels=kernels
    )


def dynamic_by_loops(u, weight, priors, bias, iterations, spare):
    """One image, from the paper's Procedure 1, sharing no code with the package."""
    children, parents, _, dims = weight.shape
    b = np.zeros((children, parents)) if priors is None else priors.copy()
    for _ in range(iterations):
        v = np.zeros((parents, dims))
        for j in range(parents):
            s = np.zeros(dims) if bias is None else bias[j].copy()
            for i in range(children):
                c = math.exp(b[i, j]) / (sum(math.exp(x) for x in b[i]) + spare)
                s += c * (u[i] @ weight[i, j])
            v[j] = (s @ s) / (1 + s @ s) * s / math.sqrt(s @ s)
        for i, j in np.ndindex(children, parents):
            b[i, j] += (u[i] @ weight[i, j]) @ v[j]
    return v


def attention_by_loops(u, weight, priors):
    children, parents, _, dims = weight.shape
    votes = [[u[i] @ weight[i, j] for j in range(parents)] for i in range(children)]
    s = np.zeros((parents, dims))
    for i in range(children):
        logits = [
            sum(votes[i][j] @ other[j] for other in votes) / math.sqrt(dims) for j in range(parents)
        ]
        for j in range(parents):
            s[j] += (math.exp(logits[j]) / sum(map(math.exp, logits)) + priors[i, j]) * votes[i][j]
    return np.array([(1 - math.exp(-math.hypot(*row))) * row / math.hypot(*row) for row in s])


def arrays(tensors):
    return [None if tensor is None else tensor.detach().numpy() for tensor in tensors]


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("iterations", [1, 2, 3])
@pytest.mark.parametrize(("priors", "bias", "spare"), VARIANTS)
def test_dynamic_routing_agrees_with_loops(kernels, iterations, priors, bias, spare):
    tensors = inputs((2, 11, 3, 4, 5), priors, bias)
    u, *rest = arrays(tensors)
    expected = [dynamic_by_loops(image, *rest, iterations, spare) for image in u]
    np.testing.assert_allclose(
        dynamic(kernels, iterations, spare)(*tensors).detach(), expected, atol=1e-12
    )


@pytest.mark.parametrize("kernels", KERNELS)
def test_attention_routing_agrees_with_loops(kernels):
    tensors = inputs((2, 11, 3, 4, 5))
    u, weight, priors, _ = arrays(tensors)
    expected = [attention_by_loops(image, weight, priors) for image in u]
    np.testing.assert_allclose(attention(kernels)(*tensors).detach(), expected, atol=1e-12)


def assert_parity(tuned, reference, tensors):
    leaves = [tensor for tensor in tensors if tensor is not None]
    found, expected = tuned(*tensors), reference(*tensors)
    upstream = torch.randn_like(expected)
    gradients = [torch.autograd.grad(v, leaves, upstream) for v in (found, expected)]
    for ours, theirs in [(found, expected), *zip(*gradients, strict=True)]:
        assert relative_error(ours, theirs) < 1e-4


SHAPES = [(1, 1, 2, 1, 3), (3, 67, 7, 5, 3), (17, 9, 26, 18, 11)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize(("priors", "bias", "spare"), VARIANTS)
def test_tuned_dynamic_routing_has_the_references_gradients(shape, iterations, priors, bias, spare):
    forms = [dynamic(kernels, iterations, spare) for kernels in ("tuned", "reference")]
    assert_parity(*forms, inputs(shape, priors, bias, torch.float32))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("priors", [False, True])
def test_tuned_attention_routing_has_the_references_gradients(shape, priors):
    assert_parity(
        attention("tuned"), attention("reference"), inputs(shape, priors, False, torch.float32)
    )


@pytest.mark.parametrize(("priors", "bias", "spare"), VARIANTS)
def test_gradcheck_of_dynamic_routing(priors, bias, spare):
    assert torch.autograd.gradcheck(
        dynamic("tuned", 3, spare), inputs((2, 9, 2, 2, 2), priors, bias)
    )


@pytest.mark.parametrize("kernels", KERNELS)
def test_gradcheck_of_attention_routing(kernels):
    assert torch.autograd.gradcheck(attention(kernels), inputs((2, 9, 2, 2, 2), bias=False))


def test_each_childs_couplings_sum_to_one_over_the_parents():
    u, weight, *_ = inputs((2, 11, 3, 4, 5))
    couplings = routing_reference.dynamic_routing(u, weight, 3)[1]
    assert len(couplings) == 3 and couplings[-1].std() > 0.01
    for c in couplings:
        torch.testing.assert_close(c.sum(2), torch.ones(2, 11, dtype=c.dtype))


@pytest.mark.parametrize("kernels", KERNELS)
def test_one_iteration_means_uniform_couplings(kernels):
    u, weight, *_ = inputs((2, 11, 3, 4, 5))
    uniform = ops.squash(torch.einsum("bid,ijde->bje", u, weight) / 3)
    torch.testing.assert_close(ops.dynamic_routing(u, weight, 1, kernels=kernels), uniform)


def test_the_default_path_keeps_nothing_as_large_as_the_votes():
    u, weight, *_ = inputs((64, 256, 20, 8, 16), dtype=torch.float32)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        ops.dynamic_routing(u, weight, 3)
    assert max(sizes) == weight.numel() < 64 * 256 * 20 * 16


@pytest.mark.parametrize("kernels", KERNELS)
def test_routing_gives_float32_under_autocast(kernels):
    u, weight, *_ = inputs((4, 11, 3, 4, 5), dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        v = ops.dynamic_routing(u.bfloat16(), weight, 3, kernels=kernels)
    assert v.dtype == torch.float32
    assert relative_error(v, ops.dynamic_routing(u, weight, 3)) < 0.03


def test_wrong_arguments_are_named():
    u, weight, *_ = inputs((2, 11, 3, 4, 5))
    with pytest.raises(ValueError, match=r"weight \[I,J,D,E\]"):
        ops.dynamic_routing(u, weight.transpose(0, 1), 3)
    with pytest.raises(ValueError, match="at least 1"):
        ops.dynamic_routing(u, weight, 0)
