"""When each Triton kernel may run. Training then times the step with them and without."""

import importlib.util

from torch import Tensor

from capsctl.ops.backends.backend import (
    FEWEST_HIDDEN_CHANNELS,
    Backend,
    Place,
    RoutingKernel,
    is_convolution,
    votes_are_many,
)
from capsctl.ops.backends.triton import operators

_IS_INSTALLED = importlib.util.find_spec("triton") is not None
_MOST_NUMBERS = 2**31  # in a tensor whose offsets a kernel computes in 32 bits


def _is_allowed(at: Place) -> bool:
    """Tell whether Triton is wanted here. Its kernels gain only on the tensor cores."""
    return _IS_INSTALLED and at.policy.triton and at.device.type == "cuda" and at.autocast


def _can_route(at: Place, u: Tensor, weight: Tensor, passes: int) -> bool:
    outputs = len(u) * weight.shape[1] * weight.shape[3]
    return _is_allowed(at) and passes > 0 and max(weight.numel(), outputs) < _MOST_NUMBERS


def _can_convolve(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    if not (_is_allowed(at) and is_convolution(x, weight, padding)):
        return False
    pixels = len(x) * (x.shape[2] + 2 * padding) * (x.shape[3] + 2 * padding)
    return 0 < pixels * max(weight.shape[:2]) < _MOST_NUMBERS and weight.numel() < _MOST_NUMBERS


def _can_patch(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    is_first = weight.shape[1] < FEWEST_HIDDEN_CHANNELS
    return is_first and _can_convolve(at, x, weight, stride, padding)


def _patches_pay(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return len(weight) >= 128


def _strided_pays(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    is_wide = min(len(x), *weight.shape[:2]) >= 64
    return is_wide and stride > 1 and weight.shape[2] >= 5


ROUTING = Backend(
    "routing",
    "Triton routing",
    RoutingKernel(operators.arrange_for_routing, operators.routing_pass),
    _can_route,
    votes_are_many,
)
PATCHES = Backend("convolution", "Triton patches", operators.patch_conv2d, _can_patch, _patches_pay)
STRIDED = Backend(
    "convolution", "Triton input gradient", operators.strided_conv2d, _can_convolve, _strided_pays
)
