"""Numba's loops against the references, on awkward shapes."""

import itertools
from functools import partial

import pytest
import torch
from torch import nn

from capsctl import ops
from capsctl.nn import BatchNorm2d, Stack, set_kernels
from capsctl.ops.backends.numba import launch, operators
from capsctl.ops.backends.table import planning
from capsctl.ops.em_routing import em_routing, make_windows

from helpers import relative_error


def convolution(images, channels, outputs, height, width, kernel, stride, padding, relu=False):
    shapes = [(images, channels, height, width), (outputs, channels, kernel, kernel), (outputs,)]
    name = "compiled tiles" if channels >= 8 else "compiled patches"
    return name, partial(ops.conv2d, stride=stride, padding=padding, relu=relu), shapes


def norm(shape, relu):
    return "compiled batch norm", partial(ops.batch_norm, relu=relu), [shape, *[shape[1:2]] * 2]


def dynamic(images, children, parents, dims, parent_dims, iterations, extras, spare):
    def route(u, weight, priors=None, bias=None, *, kernels):
        settings = {"priors": priors, "bias": bias, "none_of_the_above": spare, "kernels": kernels}
        return ops.dynamic_routing(u, weight, iterations, **settings)

    shapes = [(images, children, dims), (children, parents, dims, parent_dims)]
    return (
        "compiled routing",
        route,
        shapes + [(children, parents), (parents, parent_dims)] * extras,
    )


def em(images, grid, types, kernel, stride, parents, iterations):
    windows = make_windows(grid, types, kernel, stride)
    offsets = torch.linspace(0, 1, len(windows.children) * 16).view(-1, 4, 4)

    def route(poses, activations, weight, betas, kernels):
        given = poses, activations.sigmoid(), weight, betas, -betas, windows, iterations
        found = em_routing(
            *given, offsets=offsets.to(poses) if stride == 1 else None, kernels=kernels
        )
        return torch.cat([found.poses.flatten(), found.activations.flatten()])

    below, matrices = (images, len(windows.slots)), (len(windows.children), parents, 4, 4)
    return "compiled EM routing", route, [(*below, 4, 4), below, matrices, (parents,)]


CASES = [
    convolution(3, 16, 8, 20, 20, 9, 2, 0),
    convolution(2, 9, 5, 28, 33, 9, 2, 0, relu=True),
    convolution(1, 8, 3, 9, 10, 9, 2, 0),
    convolution(2, 8, 7, 24, 23, 9, 2, 4),
    convolution(50, 11, 4, 17, 28, 5, 1, 2),  # several groups of images
    convolution(3, 300, 140, 13, 12, 5, 2, 0),  # several bands of channels
    convolution(3, 33, 35, 7, 31, 3, 1, 1),
    convolution(2, 8, 2, 11, 11, 2, 1, 0),
    convolution(2, 8, 2, 14, 16, 7, 3, 1),
    convolution(2, 8, 1, 1, 1, 3, 2, 1),
    convolution(2, 8, 3, 4, 5, 1, 1, 2),
    convolution(9, 1, 37, 28, 19, 9, 1, 0, relu=True),
    convolution(3, 3, 6, 12, 15, 5, 2, 2),
    convolution(1, 2, 1, 3, 3, 3, 1, 0),
    norm((5, 37, 9, 12), relu=True),
    norm((3, 1, 1, 2), relu=False),
    *(
        dynamic(*shape, *variant)
        for shape in [(1, 1, 2, 1, 3), (3, 267, 7, 5, 3), (35, 9, 26, 18, 11)]
        for variant in itertools.product([1, 2, 4], [False, True], [False, True])
    ),
    em(3, (5, 7), 3, (3, 3), 2, 5, 3),
    em(35, (2, 2), 2, (2, 2), 1, 3, 2),
    em(2, (4, 3), 1, (3, 3), 1, 1, 1),
]


def results(case, kernels, dtype=torch.float32):
    """The output and every gradient."""
    torch.manual_seed(0)
    leaves = [(0.5 * torch.randn(shape)).to(dtype).requires_grad_() for shape in case[2]]
    out = case[1](*leaves, kernels=kernels)
    upstream = torch.randn(out.shape).to(dtype)
    return [out, *torch.autograd.grad(out, leaves, upstream)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {case[2][:2]}")
def test_outputs_and_gradients_match_the_reference_in_float64(case):
    with planning(torch.device("cpu"), autocast=False) as chosen:
        planned = case[1](
            *(torch.empty(shape, device="meta") for shape in case[2]), kernels="tuned"
        )
    found, expected = results(case, "tuned"), results(case, "reference", torch.float64)
    assert chosen == [case[0]] and planned.shape == found[0].shape
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm() + 1e-7


@pytest.mark.parametrize("openmp", [True, False])
def test_results_depend_on_neither_the_threads_nor_their_timing(openmp, monkeypatch):
    monkeypatch.setattr(launch, "_OPENMP", launch._OPENMP * openmp)
    for case in (CASES[4], CASES[11], CASES[14], CASES[-4], CASES[-2]):
        torch.set_num_threads(1)
        expected = results(case, "tuned")
        torch.set_num_threads(3)
        for _ in range(3):
            assert all(map(torch.equal, results(case, "tuned"), expected))


@pytest.mark.parametrize("case", [CASES[1], CASES[11], CASES[14], CASES[-4], CASES[-2]])
def test_a_nan_is_not_hidden(case):
    inputs = [torch.randn(shape) for shape in case[2]]
    inputs[0].view(-1)[1] = torch.nan
    assert case[1](*inputs, kernels="tuned").isnan().any()


def test_batch_norm_keeps_torchs_running_statistics_even_far_from_zero():
    ours, theirs = Stack(BatchNorm2d(5), nn.ReLU()), nn.Sequential(nn.BatchNorm2d(5), nn.ReLU())
    set_kernels(ours, "tuned")
    for training in (True, True, False):
        x = 300 + torch.randn(6, 5, 9, 8)
        found, expected = ours.train(training)(x), theirs.train(training)(x)
        assert relative_error(found, expected) < 1e-4
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("wanted", [0, 1])
def test_a_gradient_for_the_input_or_the_weight_alone(wanted):
    inputs = [torch.randn(s).requires_grad_(n == wanted) for n, s in enumerate(CASES[4][2][:2])]
    outputs = [ops.conv2d(*inputs, kernels=kernels) for kernels in ("tuned", "reference")]
    found, expected = (torch.autograd.grad(y.square().sum(), inputs[wanted])[0] for y in outputs)
    assert relative_error(found, expected) < 1e-4


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: ops.conv2d(torch.ones(2, 9, 8, 8), torch.ones(4, 8, 3, 3), kernels="tuned"),
        lambda: ops.conv2d(
            torch.ones(2, 8, 8, 8), torch.ones(4, 8, 3, 3), torch.ones(3), kernels="tuned"
        ),
        lambda: ops.conv2d(
            torch.ones(2, 1, 8, 8), torch.ones(4, 1, 3, 3), torch.ones(3), kernels="tuned"
        ),
        lambda: ops.conv2d(torch.ones(2, 1, 2, 8), torch.ones(4, 1, 3, 3), kernels="tuned"),
        lambda: ops.dynamic_routing(
            torch.ones(2, 5, 4), torch.ones(5, 3, 4, 2), priors=torch.ones(4, 3), kernels="tuned"
        ),
    ],
)
def test_wrong_shapes_are_refused_before_a_loop_reads_past_them(wrong):
    with pytest.raises(RuntimeError):
        wrong()


def leaf(*shape):
    return torch.rand(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [
        (operators.TILES, lambda: (leaf(2, 9, 11, 12), leaf(3, 9, 5, 5), leaf(3), 2, 1)),
        (operators.PATCHES_RELU, lambda: (leaf(2, 2, 6, 7), leaf(3, 2, 3, 3), leaf(3), 2, 1)),
        (operators.NORM, lambda: (leaf(2, 3, 5, 7), leaf(3), leaf(3), 1e-5, True)),
        (operators.ROUTING, lambda: (leaf(3, 9, 4), leaf(9, 2, 4, 5), leaf(9, 2), None, 3, True)),
        (
            operators.EM_FIT,
            lambda: (leaf(6, 4, 4, 5), leaf(6, 8, 4), leaf(6, 2, 5), None, 1e-4, True),
        ),
    ],
)
def test_opcheck(operator, inputs):
    checks = (
        "test_schema",
        "test_autograd_registration",
        "test_faketensor",
        "test_aot_dispatch_static",
    )
    assert set(torch.library.opcheck(operator, inputs(), test_utils=checks).values()) == {"SUCCESS"}


@pytest.mark.parametrize("case", [CASES[1], CASES[11], CASES[14], CASES[-4]])
def test_second_derivatives_are_right(case):
    leaves, found = [(0.5 * torch.randn(shape)).requires_grad_() for shape in case[2]], []
    for kernels in ("tuned", "reference"):
        loss = case[1](*leaves, kernels=kernels).sin().sum()
        penalty = torch.autograd.grad(loss, leaves[0], create_graph=True)[0].square().sum()
        found.append(torch.autograd.grad(penalty, leaves[0])[0])
    assert relative_error(*found) < 1e-3
