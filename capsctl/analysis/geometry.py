"""Where in the image each position of a capsule grid looks: the centre of its receptive field.

It is found by following one image through the layers that have a kernel and a stride, so it holds
for backbones and plug-ins too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capsctl.models import Network


class Axis(NamedTuple):
    """The rows or the columns of a map. Position n is centred on pixel `first + n * stride`."""

    size: int
    first: float = 0
    stride: float = 1

    @property
    def centres(self) -> list[float]:
        """List the pixel on which each position is centred."""
        return [self.first + number * self.stride for number in range(self.size)]

    def resized(self, size: int) -> "Axis":
        """Give the axis that covers the same span of the image with `size` positions."""
        stride = self.stride * self.size / size
        return Axis(size, self.first + (stride - self.stride) / 2, stride)

    def through(self, kernel: int, stride: int, padding: object, size: int | None) -> "Axis":
        """Give the axis after a convolution or a pooling layer.

        `size` is that of the layer's real output, if known. It reveals a padding that the layer
        does not state as a number, such as "same".
        """
        before = padding if isinstance(padding, int) else 0
        expected_size = (self.size + 2 * before - kernel) // stride + 1
        if size is not None and size != expected_size:
            before = max(0, (size - 1) * stride + kernel - self.size) // 2
        first = self.first + self.stride * ((kernel - 1) / 2 - before)
        return Axis(size or expected_size, first, self.stride * stride)


def _pair(layer: nn.Module, name: str, default: int) -> Any:
    """Read a layer's setting as one value for the rows and one for the columns."""
    value = getattr(layer, name, default)
    if not isinstance(value, tuple | list):
        return value, value
    return value if len(value) > 1 else (default, *value)  # a 1-D layer runs along the columns


def _after_layer(axes: list[Axis], layer: nn.Module, sizes: Sequence[int | None]) -> list[Axis]:
    """Give the rows and the columns after a layer whose output has these `sizes`."""
    kernels, dilations = _pair(layer, "kernel_size", 1), _pair(layer, "dilation", 1)
    strides, paddings = _pair(layer, "stride", 1), _pair(layer, "padding", 0)
    after = []
    for n, axis in enumerate(axes):
        span = dilations[n] * (kernels[n] - 1) + 1
        after.append(axis.through(span, strides[n], paddings[n], sizes[n]))
    return after


@torch.no_grad()
def grid_axes(network: Network, image: Tensor) -> list[Axis]:
    """Find the rows and columns of the capsules that enter routing, for an image [1,C,H,W]."""
    grid = network.encoder.grid
    axes = [Axis(side) for side in image.shape[2:]]
    past_first_layer = False

    def follow(layer: nn.Module, inputs: Any, output: Any) -> None:
        nonlocal axes, past_first_layer
        output_size: Sequence[Any] = (None, None)
        if torch.is_tensor(inputs[0]) and inputs[0].dim() == 4:
            input_size, output_size = inputs[0].shape[2:], output.shape[2:]
            has_grown = input_size[0] * input_size[1] > axes[0].size * axes[1].size
            is_side_branch = past_first_layer and has_grown
            is_after_grid = min(input_size[0], output_size[0]) < grid[0]
            if is_side_branch or is_after_grid:
                return
            axes = [axis.resized(side) for axis, side in zip(axes, input_size, strict=True)]
        axes = _after_layer(axes, layer, output_size)
        past_first_layer = True

    handles = [
        layer.register_forward_hook(follow)
        for layer in network.encoder.modules()
        if hasattr(layer, "kernel_size") and hasattr(layer, "stride")
    ]
    try:
        network(image)
    finally:
        for handle in handles:
            handle.remove()
    return [axis.resized(side) for axis, side in zip(axes, grid, strict=True)]
