"""Where in the image each position of a capsule grid looks, found by following one image through
the layers that have a kernel and a stride. So it holds for backbones and plug-ins too."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capsctl.models import Network


class Axis(NamedTuple):
    """Position n is centred on the pixel `first + n * stride`."""

    size: int
    first: float = 0
    stride: float = 1

    @property
    def centres(self) -> list[float]:
        return [self.first + number * self.stride for number in range(self.size)]

    def resized(self, size: int) -> "Axis":
        """To cells that cover the same span."""
        stride = self.stride * self.size / size
        return Axis(size, self.first + (stride - self.stride) / 2, stride)

    def through(self, kernel: int, stride: int, padding: object, size: int | None) -> "Axis":
        """`size` is the layer's real output, which gives away a padding that it does not state."""
        before = padding if isinstance(padding, int) else 0
        stated = (self.size + 2 * before - kernel) // stride + 1
        if size not in (None, stated):
            before = max(0, ((size or 0) - 1) * stride + kernel - self.size) // 2
        first = self.first + self.stride * ((kernel - 1) / 2 - before)
        return Axis(size or stated, first, self.stride * stride)


def _pair(layer: nn.Module, name: str, default: int) -> Any:
    value = getattr(layer, name, default)
    return value if isinstance(value, tuple | list) else (value, value)


@torch.no_grad()
def grid_axes(network: Network, image: Tensor) -> list[Axis]:
    """The rows and columns of the capsules that enter routing, for an image [1,C,H,W]."""
    grid, axes, begun = network.encoder.grid, [Axis(side) for side in image.shape[2:]], False

    def follow(layer: nn.Module, inputs: Any, output: Any) -> None:
        nonlocal axes, begun
        outputs: Any = [None, None]
        if torch.is_tensor(inputs[0]) and inputs[0].dim() == 4:
            given, outputs = inputs[0].shape[2:], output.shape[2:]
            is_side_branch = begun and given[0] * given[1] > axes[0].size * axes[1].size
            if is_side_branch or min(given[0], outputs[0]) < grid[0]:  # or it comes after the grid
                return
            axes = [axis.resized(side) for axis, side in zip(axes, given, strict=True)]
        dilations, kernels = _pair(layer, "dilation", 1), _pair(layer, "kernel_size", 1)
        spans = [gap * (kernel - 1) + 1 for gap, kernel in zip(dilations, kernels, strict=True)]
        each = zip(
            spans, _pair(layer, "stride", 1), _pair(layer, "padding", 0), outputs, strict=True
        )
        axes, begun = [axis.through(*own) for axis, own in zip(axes, each, strict=True)], True

    layers = [
        m for m in network.encoder.modules() if hasattr(m, "kernel_size") and hasattr(m, "stride")
    ]
    handles = [layer.register_forward_hook(follow) for layer in layers]
    try:
        network(image)
    finally:
        for handle in handles:
            handle.remove()
    return [axis.resized(side) for axis, side in zip(axes, grid, strict=True)]
