"""The compiled loops as PyTorch operators, each with the reference that it must match."""

import importlib
import logging
from functools import cache
from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_input

from capsctl.errors import first_line
from capsctl.ops import routing_reference, templates_reference
from capsctl.ops.backends import em_blocked
from capsctl.ops.backends.operator import Tensors, define_operator
from capsctl.ops.backends.tiling import plan_for

log = logging.getLogger(__name__)


def _loops(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")


@cache
def works() -> bool:
    try:
        _loops("launch").try_out()
    except Exception as error:  # Numba fails in many ways, as with a NumPy that is too new
        log.warning(f"Using slower kernels, as Numba does not work here: {first_line(error)}.")
        return False
    return True


def _maps(x: Tensor, channels: int, height: int, width: int) -> Tensor:
    return x.new_empty(len(x), height, width, channels).permute(0, 3, 1, 2).detach()


def _convolved(x: Tensor, weight: Tensor, bias: Any, stride: int, padding: int, *_: Any) -> Tensors:
    height, width = ((side + 2 * padding - weight.shape[2]) // stride + 1 for side in x.shape[2:])
    return [_maps(x, len(weight), height, width)]


def _tiles_forward(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: int) -> Tensors:
    plan = plan_for(x, weight, *geometry)
    return [_loops("tiles").forward(x, weight, bias, plan).detach()]


def _tiles_backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> Tensors:
    x, weight, _, *geometry = inputs
    found = _loops("tiles").backward(grads[0], x, weight, plan_for(x, weight, *geometry), wanted)
    return [*found, grads[0].sum((0, 2, 3)) if wanted[2] else None]  # type: ignore[list-item]


TILES = define_operator(
    "compiled_tiles",
    "Tensor x, Tensor weight, Tensor? bias, int stride, int padding",
    forward=_tiles_forward,
    shapes=_convolved,
    backward=_tiles_backward,
    reference=lambda *inputs: [F.conv2d(*inputs)],
)


def _patches_backward(
    grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any
) -> list[Any]:
    (x, weight, _, stride, padding, relu), dx = inputs, None
    out = saved[0] if relu else None
    if wanted[0]:  # rare, as x is nearly always the image
        grad = grads[0] if out is None else grads[0] * (out > 0)
        dx = conv2d_input(x.shape, weight, grad, stride, padding)
    return [dx, *_loops("patches").backward(grads[0], out, x, weight, stride, padding)]


def _define_patches(relu: bool) -> Any:
    """Only the ReLU needs the output again. Without one, a later layer may overwrite it."""
    return define_operator(
        "compiled_patches" + "_relu" * relu,
        "Tensor x, Tensor weight, Tensor? bias, int stride, int padding",
        forward=lambda *inputs: [_loops("patches").forward(*inputs, relu).detach()],
        shapes=_convolved,
        backward=lambda *given: _patches_backward(*given, relu),
        reference=lambda *inputs: [F.conv2d(*inputs).relu() if relu else F.conv2d(*inputs)],
        saved_from=0 if relu else 1,
    )


PATCHES, PATCHES_RELU = _define_patches(False), _define_patches(True)

POOLING = define_operator(
    "compiled_max_pool",
    "Tensor x, int size, int stride, int rows, int columns, bool ceil_mode",
    forward=lambda *inputs: _loops("pooling").forward(*inputs[:5]),
    shapes=lambda x, *inputs: [_maps(x, x.shape[1], *inputs[2:4]) for _ in range(2)],
    backward=lambda grads, saved, _, *inputs: [
        _loops("pooling").backward(grads[0], saved[0], *inputs[:3])
    ],
    reference=lambda x, size, stride, *rest: [F.max_pool2d(x, size, stride, ceil_mode=rest[2])],
)


def _plain_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: bool) -> Tensors:
    out = F.batch_norm(x, None, None, weight, bias, training=True, eps=eps)
    return [out.relu() if relu else out]


NORM = define_operator(
    "compiled_batch_norm",
    "Tensor x, Tensor weight, Tensor bias, float eps, bool relu",
    forward=lambda *inputs: _loops("norm").forward(*inputs),
    shapes=lambda x, *_: [_maps(x, *x.shape[1:]), *(x.new_empty(x.shape[1]) for _ in range(2))],
    backward=lambda grads, saved, _, *inputs: _loops("norm").backward(grads[0], *saved, *inputs),
    reference=_plain_norm,
)

TEMPLATES = define_operator(
    "compiled_templates",
    "Tensor means, Tensor logits, Tensor inverse, Tensor presence, Tensor background, "
    "Tensor pictures, float deviation",
    forward=lambda *inputs: _loops("templates").forward(*inputs),
    shapes=lambda *inputs: [inputs[0].new_empty(x.shape) for x in (inputs[3][:, 0], *inputs[:5])],
    backward=lambda grads, saved, *_: [
        own * grads[0].view(-1, *[1] * (own.dim() - 1)) for own in saved
    ],
    reference=lambda *inputs: [
        templates_reference.log_likelihood(templates_reference.Layers(*inputs[:5]), *inputs[5:])
    ],
)

ROUTING = define_operator(
    "compiled_routing",
    "Tensor u, Tensor weight, Tensor? priors, Tensor? bias, int iterations, bool spare",
    forward=lambda *inputs: _loops("routing").forward(*inputs),
    shapes=lambda u, weight, priors, bias, iterations, spare: [
        u.new_empty(*rounds, len(u), weight.shape[1], weight.shape[3])
        for rounds in ([], [iterations])
    ],
    backward=lambda grads, saved, _, *inputs: _loops("routing").backward(
        grads[0], saved[0], *inputs[:3], inputs[5]
    ),
    reference=lambda u, weight, priors, bias, iterations, spare: routing_reference.dynamic_routing(
        u, weight, iterations, priors, bias, spare
    )[:1],
)

EM_FIT = em_blocked.define_fit(
    "compiled_em_fit",
    lambda *inputs: _loops("em").forward(*inputs),
    lambda grads, saved, _, *inputs: _loops("em").backward(grads, saved, *inputs[:4]),
)


def tiled_conv2d(*inputs: Any, cache: object, relu: bool) -> Tensor:
    out = TILES(*inputs)[0]
    return out.relu_() if relu else out


def patch_conv2d(*inputs: Any, cache: object, relu: bool) -> Tensor:
    return (PATCHES_RELU if relu else PATCHES)(*inputs)[0]


def max_pool2d(x: Tensor, size: int, stride: int, ceil_mode: bool) -> Tensor:
    grid = [(side - size + (stride - 1) * ceil_mode) // stride + 1 for side in x.shape[2:]]
    return POOLING(x, size, stride, *grid, ceil_mode)[0]
