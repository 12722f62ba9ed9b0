"""A U-Net with capsule layers at its two lowest levels and at its output, for `segment`.

With `model.head=softmax`, each capsule layer becomes a convolution with as many weights, which
leaves a plain U-Net. B images of H x W pixels; J classes.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.config.segmenters import SegmentConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output
from capsctl.models.segmenter import PixelEncoder
from capsctl.nn import BatchNorm2d, Conv2d, LocalCapsules, MaxPool2d, Stack
from capsctl.ops.kernels import at_least_float32

_WIDTHS = (1, 2, 4, 6, 8, 8, 8, 8)  # of each level, in multiples of `model.width`
_SMALLEST_SIDE = 5  # of a crop at the lowest level
_DEEPEST = 4
_CAPSULE_LEVELS = 2
_HIDDEN_DIM = 16
_PIXEL_DIM = 8
_STEEPNESS = 10  # a logit is this times a length, as lengths differ by less than 1


def _convolution(channels: int, width: int) -> list[nn.Module]:
    return [Conv2d(channels, width, 3, padding=1, bias=False), BatchNorm2d(width)]


class RoutedFeatures(nn.Module):
    """Groups the channels of features [B,C,H,W] into capsules, and routes them to a capsule map."""

    def __init__(
        self, config: SegmentConfig, channels: int, types: int, dim: int, kernel_size: int
    ) -> None:
        super().__init__()
        self.dim, children = dim, channels // dim
        # With this gain, parents start about as long as their children.
        gain = types / math.sqrt(children)
        routing: dict[str, Any] = {"routing": config.routing, "options": config.router}
        sizes = (children, dim, types, dim, kernel_size, 1, config.routing_iterations)
        self.capsules = LocalCapsules(*sizes, share_kernel=False, gain=gain, **routing)

    def forward(self, features: Tensor) -> Tensor:
        children = features.contiguous().unflatten(1, (-1, self.dim))
        return self.capsules(ops.squash(children, dim=2))


class CapsuleUNet(PixelEncoder):
    """Two layers at each level on the way down, and two more on the way up."""

    def __init__(self, config: SegmentConfig, spec: DataSpec) -> None:
        super().__init__()
        halvings = int(math.log2(max(2, min(spec.size) / _SMALLEST_SIDE)))
        depth = config.depth or min(_DEEPEST, halvings)
        self.stride = 2**depth
        self.reach = 7 * self.stride
        self.has_capsules = config.head == "capsules"
        widths = [config.width * multiple for multiple in _WIDTHS[: depth + 1]]

        self.down = nn.ModuleList()
        for level, width in enumerate(widths):
            if level == 0:
                layers = _convolution(spec.channels, width)
            else:
                layers = [MaxPool2d(2), *_convolution(widths[level - 1], width)]
            if self.has_capsules and level > max(0, depth - _CAPSULE_LEVELS):
                routed = RoutedFeatures(config, width, width // _HIDDEN_DIM, _HIDDEN_DIM, 3)
                layers += [routed, nn.Flatten(1, 2), BatchNorm2d(width)]
            else:
                layers += [nn.ReLU(), *_convolution(width, width), nn.ReLU()]
            self.down.append(Stack(*layers))

        self.up = nn.ModuleList()
        for level in reversed(range(depth)):
            width = widths[level]
            first = _convolution(widths[level + 1] + width, width)
            self.up.append(Stack(*first, nn.ReLU(), *_convolution(width, width), nn.ReLU()))

        self.last: nn.Module
        if self.has_capsules:
            self.class_dim = _PIXEL_DIM
            self.last = RoutedFeatures(config, config.width, len(spec.classes), _PIXEL_DIM, 1)
            self.class_logits = self.last.capsules.router.class_head(_PIXEL_DIM)
        else:
            self.last = nn.Conv2d(config.width, len(spec.classes), 1)

    def segment(self, images: Tensor) -> Output:
        features, skips = images, []
        for block in self.down:
            features = block(features)
            skips.append(features)
        for block, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            features = block(torch.cat([F.interpolate(features, scale_factor=2), skip], dim=1))
        if not self.has_capsules:
            logits = at_least_float32(self.last(features))
            return Output(logits.softmax(1), logits=logits)
        capsules = self.last(features)  # [B,J,E,H,W]
        logits = self._logits(capsules)
        return Output(logits.softmax(1), capsules[:, 1:], logits)

    def _logits(self, capsules: Tensor) -> Tensor:
        """Read each class's logit [B,J,H,W] from its length, unless the router has its own way."""
        if self.class_logits is None:
            return _STEEPNESS * ops.length(capsules, dim=2)
        by_pixel = capsules.permute(0, 3, 4, 1, 2)  # [B,H,W,J,E]
        logits = self.class_logits(by_pixel.flatten(0, 2)).unflatten(0, by_pixel.shape[:3])
        return at_least_float32(logits.permute(0, 3, 1, 2))
