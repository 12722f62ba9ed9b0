"""The simplest baselines: one linear layer, which for classes is logistic regression.

Each logit is divided by the root of its number of inputs, so that one learning rate suits inputs
of any size. B samples of H x W positions; J classes; F inputs of the layer.
"""

import math

from torch import Tensor, nn

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.linear import LinearConfig, PixelLinearConfig
from capsctl.data.spec import DataSpec
from capsctl.models.backbones import StagedBackbone
from capsctl.models.base import Encoder, Output, plain_output
from capsctl.models.segmenter import PixelEncoder
from capsctl.ops.kernels import at_least_float32

_MOST_POSITIONS = 4096  # larger inputs are averaged down to so many
_WINDOW = 7  # the side of the square from which a pixel is classified


def _pooling(size: tuple[int, int]) -> tuple[nn.Module, int]:
    """Make the layer that averages a large input down, and count the positions that it leaves."""
    factor = 1
    while math.prod(divide_rounding_up(side, factor) for side in size) > _MOST_POSITIONS:
        factor += 1
    window = (min(factor, size[0]), min(factor, size[1]))
    positions = (size[0] // window[0]) * (size[1] // window[1])
    return nn.AvgPool2d(window), positions


class LinearModel(Encoder):
    """Weighs a sample's own values, or the mean features of a frozen backbone."""

    def __init__(self, config: LinearConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.features: nn.Module
        self.prepare = nn.Sequential()
        if config.backbone is None:
            self.features, positions = _pooling(spec.size)
            inputs = spec.channels * positions
        else:
            backbone = StagedBackbone(
                config.backbone, spec.channels, spec.size, config.backbone_side
            )
            self.features, inputs = backbone, backbone.width
            self.prepare.extend([nn.BatchNorm2d(inputs, affine=False), nn.AvgPool2d(backbone.grid)])
        self.gain = 1 / math.sqrt(inputs)
        self.head = nn.Linear(inputs, len(spec.classes))

    def forward(self, images: Tensor) -> Output:
        inputs = self.prepare(self.features(images)).flatten(1)  # [B,F]
        return plain_output(self.head(self.gain * inputs), self.spec)

    def load_pretrained(self) -> None:
        if isinstance(self.features, StagedBackbone) and self.config.pretrained:
            self.features.load_pretrained()

    def lr_scales(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.features.parameters(), 0.0)


class PixelLinearModel(PixelEncoder):
    """Classifies each pixel by a weighted sum of the pixels around it."""

    reach = _WINDOW // 2

    def __init__(self, config: PixelLinearConfig, spec: DataSpec) -> None:
        super().__init__()
        self.gain = 1 / math.sqrt(spec.channels * _WINDOW**2)
        self.head = nn.Conv2d(spec.channels, len(spec.classes), _WINDOW, padding=self.reach)

    def segment(self, images: Tensor) -> Output:
        logits = at_least_float32(self.head(self.gain * images))  # [B,J,H,W]
        return Output(logits.softmax(1), logits=logits)
