"""Convolution, pooling and batch norm. `torch.nn.functional` has their references."""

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
    """Convolve x [B,C,H,W] with weight [O,C,k,k], by the kernel that suits the shapes.

    `cache` keeps transformed filters between calls, and `relu` applies one to the result.
    """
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
    """Take the largest value in each window of x [B,C,H,W].

    Every choice of `kernels` takes PyTorch's own, as a compiled loop is no faster.
    """
    return F.max_pool2d(x, size, stride, ceil_mode=ceil_mode)


def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    kernels: Kernels | Policy = "auto",
    relu: bool = False,
) -> Tensor:
    """Normalise x [B,C,H,W] by its own statistics, as in training, and update the running ones."""
    if tuned := choose("batch norm", kernels, x, weight, bias):
        out, mean, variance = tuned(x, weight, bias, eps, relu)
        if running_mean is not None and running_var is not None:
            count = x[:, 0].numel()
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * (count / (count - 1)), momentum)
        return out
    out = F.batch_norm(x, running_mean, running_var, weight, bias, True, momentum, eps)
    return out.relu_() if relu else out
