import pytest
import torch
from torch.nn import functional as F

from capsctl import ops
from capsctl.nn import Conv2d
from capsctl.ops.backends import patches, winograd
from capsctl.ops.backends.table import choose
from capsctl.ops.backends.tiling import make_plan, tiling_pays
from capsctl.ops.kernels import Policy

from helpers import relative_error

TUNED = Policy("tuned", compiled=False)  # test_compiled.py has the others
SHAPES = [  # images, channels, outputs, height, width, kernel, stride, padding
    (3, 16, 8, 20, 20, 9, 2, 0),
    (2, 9, 5, 28, 33, 9, 2, 0),
    (1, 8, 3, 9, 10, 9, 2, 0),
    (2, 8, 7, 24, 23, 9, 2, 4),
    (5, 11, 4, 17, 28, 5, 1, 2),
    (3, 8, 4, 13, 12, 5, 2, 0),
    (3, 13, 6, 7, 31, 3, 1, 1),
    (2, 8, 2, 11, 11, 2, 1, 0),
    (2, 8, 2, 14, 16, 7, 3, 1),
    (2, 8, 2, 5, 6, 1, 2, 0),
    (2, 8, 2, 12, 12, 9, 1, 0),
    (3, 1, 6, 28, 19, 9, 1, 0),
    (3, 3, 6, 12, 15, 5, 2, 2),
]


@pytest.fixture(params=[False, True], ids=["whole", "in pieces"])
def _pieces(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(winograd, "_ROWS", 2)
        monkeypatch.setattr(winograd, "_INNER", 7)


def inputs(shape, dtype):
    b, c, o, h, w, k, *_ = shape
    return [
        torch.randn(s, dtype=dtype, requires_grad=True) for s in ((b, c, h, w), (o, c, k, k), o)
    ]


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize("shape", SHAPES)
def test_tuned_outputs_and_gradients_match_conv2d(shape):
    tensors = inputs(shape, torch.float32)
    found = ops.conv2d(*tensors, *shape[6:], kernels=TUNED)
    expected = F.conv2d(*tensors, *shape[6:])
    assert type(found.grad_fn) is not type(expected.grad_fn)
    upstream = torch.randn_like(expected)
    gradients = [torch.autograd.grad(y, tensors, upstream) for y in (found, expected)]
    for ours, theirs in [(found, expected), *zip(*gradients, strict=True)]:
        assert ours.shape == theirs.shape and relative_error(ours, theirs) < 1e-4


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize(
    "shape", [(2, 8, 2, 11, 23, 9, 2, 0), (2, 8, 2, 4, 11, 3, 1, 1), (2, 2, 2, 5, 6, 3, 2, 1)]
)
def test_gradcheck(shape):
    def tuned(*tensors):
        return ops.conv2d(*tensors, *shape[6:], kernels=TUNED)

    assert torch.autograd.gradcheck(tuned, inputs(shape, torch.float64), fast_mode=True)


@pytest.mark.parametrize("wanted", [0, 1])
def test_a_gradient_for_the_input_or_the_weight_alone(wanted):
    tensors = [
        t.detach().requires_grad_(i == wanted)
        for i, t in enumerate(inputs(SHAPES[0], torch.float64))
    ]
    outputs = [ops.conv2d(*tensors, 2, kernels=kernels) for kernels in (TUNED, "reference")]
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), tensors[wanted]) for y in outputs)
    )


def test_the_rule_takes_the_papers_layer_but_not_one_image_or_few_channels():
    plan = make_plan(20, 20, 9, 2, 0)
    assert 4 * plan.tiles * plan.y.points * plan.x.points == 400
    assert tiling_pays(128, (256, 256, 9, 9), plan)
    assert not tiling_pays(1, (256, 256, 9, 9), plan)
    assert not tiling_pays(128, (8, 8, 3, 3), make_plan(20, 20, 3, 1, 1))


def test_one_image_takes_large_filters_as_they_lie():
    tensors = inputs((1, 130, 200, 12, 15, 9), torch.float32)
    assert choose("convolution", "auto", *tensors[:2], 2, 1) is patches.conv2d
    outputs = ops.conv2d(*tensors, 2, 1), F.conv2d(*tensors, 2, 1)
    gradients = [torch.autograd.grad(y.square().sum(), tensors) for y in outputs]
    for ours, theirs in [outputs, *zip(*gradients, strict=True)]:
        assert relative_error(ours, theirs) < 1e-4


def test_half_precision_never_takes_the_transforms():
    x, weight, bias = inputs(SHAPES[0], torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(
            ops.conv2d(x, weight, bias, 2, kernels=TUNED), F.conv2d(x, weight, bias, 2)
        )


def test_cached_filters_follow_the_weights():
    layer, x = Conv2d(8, 4, 5).eval(), torch.randn(2, 8, 10, 10)
    layer.kernels = TUNED

    def check():
        with torch.no_grad():
            assert relative_error(layer(x), F.conv2d(x, layer.weight, layer.bias)) < 1e-4

    check()
    layer.load_state_dict(Conv2d(8, 4, 5).state_dict())
    check()
    layer.weight.data.copy_(torch.randn_like(layer.weight))  # as weight-averaging code does
    check()
    layer(x).sum().backward()
    torch.optim.Adam(layer.parameters(), lr=0.1, fused=True).step()
    check()
