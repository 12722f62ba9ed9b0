"""The Triton kernels as PyTorch operators, each with the reference that it must match.

Under autocast they multiply in its half precision and sum in float32, as PyTorch's own do.
"""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from capsctl.ops.backends import routing_blocked
from capsctl.ops.backends.operator import Tensors, define_operator


def _kernels(name: str) -> Any:
    """Import a file of kernels when one first runs, as Triton may be absent or broken."""
    return importlib.import_module(f"{__package__}.{name}")


def _autocast_dtype(x: Tensor) -> torch.dtype:
    """Return the precision in which autocast would multiply x."""
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return x.dtype
    return torch.get_autocast_dtype(x.device.type)


def _plain_pass(u: Tensor, weight: Tensor, a: Tensor, *variant: Any) -> Tensors:
    """Make the same routing pass in plain PyTorch, from tensors in the kernel's layout."""
    u, weight = u.to(a.dtype).permute(1, 2, 0), weight.to(a.dtype).permute(2, 3, 0, 1)
    return routing_blocked.plain_pass(u, weight, a, *variant)


ROUTING_PASS = define_operator(
    "triton_routing_pass",
    "Tensor u, Tensor weight, Tensor a, Tensor? priors, bool none_of_the_above",
    forward=lambda *inputs: _kernels("routing").forward(*inputs),
    shapes=lambda u, weight, a, *variant: [torch.empty_like(a)],
    backward=lambda grads, saved, wanted, *inputs: _kernels("routing").backward(grads[0], *inputs),
    reference=_plain_pass,
)


def arrange_for_routing(
    u: Tensor, weight: Tensor, priors: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Order the axes as `batch_last` does, over memory in the order that the kernel reads."""
    dtype = _autocast_dtype(u)
    u = u.to(dtype).contiguous()  # [B,I,D]
    weight = weight.to(dtype).transpose(1, 2).contiguous()  # [I,D,J,E]
    priors = None if priors is None else priors.float().T.contiguous()
    return u.permute(1, 2, 0), weight.permute(2, 3, 0, 1), priors


def routing_pass(
    u: Tensor, weight: Tensor, a: Tensor, priors: Tensor | None, none_of_the_above: bool
) -> Tensor:
    """Do what `routing_blocked.routing_pass` does, and with no copy after `arrange_for_routing`."""
    u, weight = u.permute(2, 0, 1).contiguous(), weight.permute(2, 3, 0, 1).contiguous()
    return ROUTING_PASS(u, weight, a.float().contiguous(), priors, none_of_the_above)[0]


def _empty_output(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    """Return room for a convolution's output [B,O,H',W'], channels-last."""
    rows, columns = ((side + 2 * padding - weight.shape[2]) // stride + 1 for side in x.shape[2:])
    return x.new_empty(len(x), rows, columns, len(weight)).permute(0, 3, 1, 2).detach()


def _define_patches(name: str, relu: bool) -> Callable[..., Tensors]:
    """Define the first convolution. Only with a ReLU does its gradient need its output."""

    def backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> list[Any]:
        x, weight, _, stride, padding = inputs
        out, dx = saved[0] if relu else None, None
        if wanted[0]:  # rare, as x is nearly always the image
            grad = grads[0] if out is None else grads[0].where(out > 0, 0)
            dx = conv2d_input(x.shape, weight, grad, stride, padding)
        return [dx, *_kernels("patches").backward(grads[0], out, x, weight, stride, padding)]

    def reference(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: int) -> Tensors:
        out = F.conv2d(x, weight, None if bias is None else bias.to(x.dtype), *geometry)
        return [out.relu() if relu else out]

    return define_operator(
        name,
        "Tensor x, Tensor weight, Tensor? bias, int stride, int padding",
        forward=lambda *inputs: [
            _kernels("patches").forward(_empty_output(*inputs), *inputs, relu)
        ],
        shapes=lambda *inputs: [_empty_output(*inputs)],
        backward=backward,
        reference=reference,
        saved_from=0 if relu else 1,
    )


PATCHES = _define_patches("triton_patches", relu=False)
PATCHES_RELU = _define_patches("triton_patches_relu", relu=True)


def patch_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: int, cache: object, relu: bool
) -> Tensor:
    """Convolve an image of few channels, with its bias and ReLU, in one kernel."""
    dtype, operator = _autocast_dtype(x), PATCHES_RELU if relu else PATCHES
    return operator(x.to(dtype), weight.to(dtype), bias, *geometry)[0]


def _strided_forward(x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensors:
    out = F.conv2d(x, weight, None, stride, padding)
    return [out.contiguous(memory_format=torch.channels_last)]


def _strided_backward(
    grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any
) -> list[Tensor | None]:
    x, weight, stride, padding = inputs
    dx = _kernels("strided").input_gradient(grads[0], *inputs) if wanted[0] else None
    return [dx, conv2d_weight(x, weight.shape, grads[0], stride, padding) if wanted[1] else None]


STRIDED = define_operator(
    "triton_strided",
    "Tensor x, Tensor weight, int stride, int padding",
    forward=_strided_forward,
    shapes=lambda x, weight, *geometry: [_empty_output(x, weight, None, *geometry)],
    backward=_strided_backward,
    reference=_strided_forward,
)


def strided_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: int, cache: object, relu: bool
) -> Tensor:
    """Convolve by cuDNN, and send the gradient back to x by our own kernel."""
    dtype = _autocast_dtype(x)
    out = STRIDED(x.to(dtype), weight.to(dtype), *geometry)[0]
    if bias is not None:
        out = out + bias.to(dtype)[:, None, None]
    return out.relu() if relu else out
