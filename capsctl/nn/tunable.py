"""Layers that have both a reference and a tuned kernel."""

import torch
from torch import Tensor, nn

from capsctl import ops
from capsctl.ops.backends.winograd import FilterCache
from capsctl.ops.kernels import Policy, policy_of


class Tunable(nn.Module):
    """A layer whose `kernels` attribute picks its implementation. Its weights stay the same."""

    kernels: ops.Kernels | Policy = "auto"


def set_kernels(model: nn.Module, kernels: ops.Kernels | Policy) -> None:
    """Choose the kernels of every capsctl layer inside `model`.

    `kernels` is "reference" for the plain equations, "tuned" for every tuned kernel that can run,
    or "auto" for only those that are faster.
    """
    policy_of(kernels)  # a wrong name is an error now, not at the next forward pass
    for module in model.modules():
        if isinstance(module, Tunable):
            module.kernels = kernels


class Conv2d(nn.Conv2d, Tunable):
    """A square `torch.nn.Conv2d` that takes a tuned kernel where that pays."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, bias=bias)
        self._cache = FilterCache()

    def train(self, mode: bool = True) -> "Conv2d":
        """Switch modes, and forget the transformed filters that evaluation had kept."""
        self._cache.clear()
        return super().train(mode)

    def forward(self, input: Tensor, relu: bool = False) -> Tensor:
        """Convolve, and apply a `relu` if asked. A kernel can do that as it writes its output."""
        inference = not (self.training or torch.is_grad_enabled())
        if not inference:
            self._cache.clear()
        return ops.conv2d(
            input,
            self.weight,
            self.bias,
            self.stride[0],
            int(self.padding[0]),
            kernels=self.kernels,
            cache=self._cache if inference else None,
            relu=relu,
        )


class MaxPool2d(nn.MaxPool2d, Tunable):
    """A square, unpadded `torch.nn.MaxPool2d`, which pools by `ops.max_pool2d`."""

    kernel_size: int
    stride: int

    def __init__(self, size: int, stride: int | None = None, ceil_mode: bool = False) -> None:
        super().__init__(size, stride, ceil_mode=ceil_mode)

    def forward(self, input: Tensor) -> Tensor:
        settings = self.kernel_size, self.stride, self.ceil_mode
        return ops.max_pool2d(input, *settings, kernels=self.kernels)


class BatchNorm2d(nn.BatchNorm2d, Tunable):
    """A `torch.nn.BatchNorm2d` that takes a tuned kernel in training, where that pays."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)

    def forward(self, input: Tensor, relu: bool = False) -> Tensor:
        """Normalise, and apply a `relu` if asked. A kernel can do that as it writes its output."""
        if not self.training or self.momentum is None or self.num_batches_tracked is None:
            out = super().forward(input)
            return out.relu_() if relu else out
        self.num_batches_tracked.add_(1)
        running = self.running_mean, self.running_var, self.momentum, self.eps
        return ops.batch_norm(
            input, self.weight, self.bias, *running, kernels=self.kernels, relu=relu
        )


class Stack(nn.Sequential):
    """A `torch.nn.Sequential` that leaves each ReLU to the layer before, if that can apply it."""

    def forward(self, input: Tensor) -> Tensor:
        layers, at = list(self), 0
        while at < len(layers):
            relu_follows = at + 1 < len(layers) and type(layers[at + 1]) is nn.ReLU
            if relu_follows and isinstance(layers[at], Conv2d | BatchNorm2d):
                input = layers[at](input, relu=True)
                at += 2
            else:
                input = layers[at](input)
                at += 1
        return input
