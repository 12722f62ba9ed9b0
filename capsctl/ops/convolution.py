"""Convolution and pooling. `torch.nn.functional` has the references for the tuned forms."""

from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.table import choose
from capsctl.ops.backends.winograd import FilterCache
from capsctl.ops.kernels import Kernels, Policy


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    *,
    kernels: Kernels | Policy = "auto",
    cache: FilterCache | None = None,
    relu: bool = False,
) -> Tensor:
    """x [B,C,H,W], weight [O,C,k,k] -> [B,O,H',W'], by the kernel that suits the shape."""
    if tuned := choose("convolution", kernels, x, weight, stride, padding):
        return tuned(x, weight, bias, stride, padding, cache=cache, relu=relu)
    out = F.conv2d(x, weight, bias, stride, padding)
    return out.relu() if relu else out


def max_pool2d(
    x: Tensor,
    size: int,
    stride: int,
    ceil_mode: bool = False,
    *,
    kernels: Kernels | Policy = "auto",
) -> Tensor:
    if tuned := choose("pooling", kernels, x, size, stride):
        return tuned(x, size, stride, ceil_mode)
    return F.max_pool2d(x, size, stride, ceil_mode=ceil_mode)
