"""Numba's loops as PyTorch operators, each with the reference that it must match.

`define_operator` says what an operator's `forward`, `shapes`, `backward` and `reference` are given.
"""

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
from capsctl.ops.templates_reference import Layers

log = logging.getLogger(__name__)


def _kernel_module(name: str) -> Any:
    """Import one of this package's modules at its first use, as importing Numba is slow."""
    return importlib.import_module(f"{__package__}.{name}")


@cache
def works() -> bool:
    """Return whether Numba can compile and run a loop here, and warn once if it cannot."""
    try:
        _kernel_module("launch").try_out()
    except Exception as error:  # Numba fails in many ways, as with a NumPy that is too new
        log.warning(f"Using slower kernels, as Numba does not work here: {first_line(error)}.")
        return False
    return True


def _empty_maps(x: Tensor, channels: int, height: int, width: int) -> Tensor:
    """Allocate maps [B,channels,height,width] for x's images, with channels last in memory."""
    return x.new_empty(len(x), height, width, channels).permute(0, 3, 1, 2).detach()


def _convolution_shapes(
    x: Tensor, weight: Tensor, bias: Any, stride: int, padding: int, *_: Any
) -> Tensors:
    """Return a convolution's empty output."""
    height, width = ((side + 2 * padding - weight.shape[2]) // stride + 1 for side in x.shape[2:])
    return [_empty_maps(x, len(weight), height, width)]


def _tiles_forward(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: int) -> Tensors:
    """Return the convolution's output. `geometry` is the stride and the padding."""
    plan = plan_for(x, weight, *geometry)
    return [_kernel_module("tiles").forward(x, weight, bias, plan).detach()]


def _tiles_backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> list[Any]:
    """Return the gradients of x, the weight and the bias."""
    x, weight, _, stride, padding = inputs
    plan = plan_for(x, weight, stride, padding)
    dx, dweight = _kernel_module("tiles").backward(grads[0], x, weight, plan, wanted)
    dbias = grads[0].sum((0, 2, 3)) if wanted[2] else None
    return [dx, dweight, dbias]


TILES = define_operator(
    "compiled_tiles",
    "Tensor x, Tensor weight, Tensor? bias, int stride, int padding",
    forward=_tiles_forward,
    shapes=_convolution_shapes,
    backward=_tiles_backward,
    reference=lambda *inputs: [F.conv2d(*inputs)],
)


def _patches_backward(
    grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any
) -> list[Any]:
    """Return the gradients of x, the weight and the bias."""
    x, weight, _, stride, padding, relu = inputs
    out = saved[0] if relu else None
    dx = None
    if wanted[0]:  # rare, as x is nearly always the image
        grad = grads[0] if out is None else grads[0].where(out > 0, 0)  # through the ReLU
        dx = conv2d_input(x.shape, weight, grad, stride, padding)
    dweight, dbias = _kernel_module("patches").backward(grads[0], out, x, weight, stride, padding)
    return [dx, dweight, dbias]


def _define_patches(relu: bool) -> Any:
    """Define the operator of the convolution by patches, with or without a ReLU.

    They are two operators because only the ReLU needs the output again. Without one it is not
    saved, so a later layer may overwrite it.
    """
    return define_operator(
        "compiled_patches_relu" if relu else "compiled_patches",
        "Tensor x, Tensor weight, Tensor? bias, int stride, int padding",
        forward=lambda *inputs: [_kernel_module("patches").forward(*inputs, relu).detach()],
        shapes=_convolution_shapes,
        backward=lambda *given: _patches_backward(*given, relu),
        reference=lambda *inputs: [F.conv2d(*inputs).relu() if relu else F.conv2d(*inputs)],
        saved_from=0 if relu else 1,
    )


PATCHES = _define_patches(relu=False)
PATCHES_RELU = _define_patches(relu=True)


def _norm_shapes(x: Tensor, *_: Any) -> Tensors:
    """Return empty normalised maps, and an empty mean and variance for each channel."""
    channels = x.shape[1]
    return [_empty_maps(x, *x.shape[1:]), x.new_empty(channels), x.new_empty(channels)]


def _norm_backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> Tensors:
    """Return the gradients of x, the weight and the bias."""
    mean, variance = saved
    return _kernel_module("norm").backward(grads[0], mean, variance, *inputs)


def _norm_reference(x: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: bool) -> Tensors:
    """Normalise as PyTorch does in training."""
    out = F.batch_norm(x, None, None, weight, bias, training=True, eps=eps)
    return [out.relu() if relu else out]


NORM = define_operator(
    "compiled_batch_norm",
    "Tensor x, Tensor weight, Tensor bias, float eps, bool relu",
    forward=lambda *inputs: _kernel_module("norm").forward(*inputs),
    shapes=_norm_shapes,
    backward=_norm_backward,
    reference=_norm_reference,
)


def _templates_shapes(*inputs: Any) -> Tensors:
    """Return empty log-likelihoods [N], and an empty gradient for each tensor of `Layers`."""
    layers = Layers(*inputs[:5])
    gradients = [layers.means.new_empty(x.shape) for x in layers]
    return [layers.means.new_empty(layers.means.shape[0]), *gradients]


def _templates_backward(grads: Tensors, saved: Tensors, *_: Any) -> Tensors:
    """Scale the gradients, which the forward pass has found already, by each picture's own."""
    scaled = []
    for gradient in saved:
        other_axes = [1] * (gradient.dim() - 1)
        scaled.append(gradient * grads[0].view(-1, *other_axes))
    return scaled


def _templates_reference(*inputs: Any) -> Tensors:
    """Compute the log-likelihoods in plain PyTorch."""
    *layers, pictures, deviation = inputs
    return [templates_reference.log_likelihood(Layers(*layers), pictures, deviation)]


TEMPLATES = define_operator(
    "compiled_templates",
    "Tensor means, Tensor logits, Tensor inverse, Tensor presence, Tensor background, "
    "Tensor pictures, float deviation",
    forward=lambda *inputs: _kernel_module("templates").forward(*inputs),
    shapes=_templates_shapes,
    backward=_templates_backward,
    reference=_templates_reference,
)


def _routing_shapes(*inputs: Any) -> Tensors:
    """Return empty parents [B,J,E], and every iteration's empty sums [T,B,J,E]."""
    u, weight, _priors, _bias, iterations, _none_of_the_above = inputs
    shape = (len(u), weight.shape[1], weight.shape[3])
    return [u.new_empty(shape), u.new_empty(iterations, *shape)]


def _routing_backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> Tensors:
    """Return the gradients of u, the weight, the priors and the bias."""
    u, weight, priors, _bias, _iterations, none_of_the_above = inputs
    backward = _kernel_module("routing").backward
    return backward(grads[0], saved[0], u, weight, priors, none_of_the_above)


def _routing_reference(*inputs: Any) -> Tensors:
    """Route as the paper writes it."""
    u, weight, priors, bias, iterations, none_of_the_above = inputs
    parents, _couplings = routing_reference.dynamic_routing(
        u, weight, iterations, priors, bias, none_of_the_above
    )
    return [parents]


ROUTING = define_operator(
    "compiled_routing",
    "Tensor u, Tensor weight, Tensor? priors, Tensor? bias, int iterations, bool none_of_the_above",
    forward=lambda *inputs: _kernel_module("routing").forward(*inputs),
    shapes=_routing_shapes,
    backward=_routing_backward,
    reference=_routing_reference,
)


def _em_backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> Tensors:
    """Return the gradients of the poses, the weight and the shares."""
    poses, weight, shares, shift, *_ = inputs
    return _kernel_module("em").backward(grads, saved, poses, weight, shares, shift)


EM_FIT = em_blocked.define_fit(
    "compiled_em_fit", lambda *inputs: _kernel_module("em").forward(*inputs), _em_backward
)


def tiled_conv2d(*inputs: Any, cache: object, relu: bool) -> Tensor:
    """Convolve by tiles, with the arguments of `ops.conv2d`. It keeps no filters in `cache`."""
    out = TILES(*inputs)[0]
    return out.relu_() if relu else out


def patch_conv2d(*inputs: Any, cache: object, relu: bool) -> Tensor:
    """Convolve by patches, with the arguments of `ops.conv2d`. It has no use for `cache`."""
    return (PATCHES_RELU if relu else PATCHES)(*inputs)[0]
