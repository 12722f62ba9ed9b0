"""A small modern capsule network, for the `custom` preset and for quick results.

For 32x32: [B,3,32,32] -> 3x3 convolutions with batch norm [B,128,4,4] -> primary [B,128,8]
-> classes [B,J,16]. A pretrained backbone can replace the convolutions, and a plain head
can replace the capsules.
"""

import math

from torch import Tensor, nn

from capsctl import ops
from capsctl.config.models import FastConfig
from capsctl.data.spec import DataSpec
from capsctl.models.backbones import Backbone, StagedBackbone
from capsctl.models.base import Output, VectorEncoder, chosen_squash, plain_output, size_after
from capsctl.nn import BatchNorm2d, Conv2d, MaxPool2d, Stack, capsule_grid
from capsctl.nn.whitening import Whitening


def _convolutions(config: FastConfig, spec: DataSpec) -> tuple[nn.Module, int, tuple[int, int]]:
    """Build the convolutions, and give them with their last width and their grid.

    Large images get a stem of extra layers in front, which downsample them.
    """

    def grid_of(plan: list[tuple[int, int]]) -> tuple[int, int]:
        return size_after(spec.size, *[(3, stride, 1) for _, stride in plan])

    plan = list(zip(config.widths, config.strides, strict=True))
    while math.prod(grid_of(plan)) > config.largest_grid:
        plan.insert(0, (max(16, plan[0][0] // 2), 2))
    stem = len(plan) - len(config.widths)  # always strided: pooling is dear at full size
    layers: list[nn.Module] = []
    width, size = spec.channels, spec.size
    if config.spectral_width:  # neighbouring bands are much alike, so a few mixtures say it all
        layers += [nn.Conv2d(width, config.spectral_width, 1, bias=False)]
        layers += [BatchNorm2d(config.spectral_width), nn.ReLU(inplace=True)]
        width = config.spectral_width
    is_airbench = config.trunk == "airbench"
    if is_airbench:
        whitening = Whitening(width)
        layers.append(whitening)
        width = whitening.out_channels
    for number, (out, stride) in enumerate(plan):
        # Batch norm needs more than one position when a batch has a single image.
        stride = stride if max(size) > stride else 1
        pooled = config.downsample == "pool" and stride > 1 and number >= stem
        layers.append(Conv2d(width, out, 3, 1 if pooled else stride, 1, bias=False))
        if pooled:  # first, which gives the norm and the ReLU a quarter of the work
            layers.append(MaxPool2d(stride, ceil_mode=True))
        layers += [BatchNorm2d(out), nn.GELU() if is_airbench else nn.ReLU(inplace=True)]
        width, size = out, size_after(size, (3, stride, 1))
    return Stack(*layers), width, size


class FastNet(VectorEncoder):
    """Finds features by plain convolutions or a backbone, and classifies them by its head."""

    def __init__(self, config: FastConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.features: nn.Module
        if config.backbone is None:
            self.features, width, grid = _convolutions(config, spec)
        else:
            kind = StagedBackbone if config.is_staged else Backbone
            backbone = kind(config.backbone, spec.channels, spec.size, config.backbone_side)
            backbone.holds_statistics |= config.backbone_lr_scale == 0
            self.features, width, grid = backbone, backbone.width, backbone.grid
        self.prepare = nn.Sequential()
        if config.is_staged:  # stages differ in scale, and a head sees the same features each epoch
            self.prepare.extend([nn.BatchNorm2d(width, affine=False), nn.Dropout(0.5)])
        if config.head == "softmax":
            positions = math.prod(grid) if config.is_staged else 1
            self.head: nn.Module = nn.Linear(width * positions, len(spec.classes))
            return
        channels = config.primary_types * config.primary_dim
        self.primary = nn.Sequential(
            nn.Conv2d(width, channels, 1, bias=False), nn.BatchNorm2d(channels)
        )
        if config.head == "dense":  # a unit for each of the class capsules' values
            hidden = len(spec.classes) * config.class_dim
            self.head = nn.Sequential(
                *(nn.ReLU(), nn.Flatten(), nn.Linear(channels * math.prod(grid), hidden)),
                *(nn.ReLU(), nn.Linear(hidden, len(spec.classes))),
            )
            return
        self.squash = chosen_squash(config) or ops.squash
        self.add_routing(config, spec, grid, config.primary_types)

    def forward(self, images: Tensor) -> Output:
        features = self.prepare(self.features(images))
        if self.config.head == "softmax":
            summary = features.flatten(1) if self.config.is_staged else features.mean((2, 3))
            return plain_output(self.head(summary), self.spec)
        if self.config.head == "dense":
            return plain_output(self.head(self.primary(features)), self.spec)
        grid = capsule_grid(self.primary(features), self.config.primary_dim, self.squash)
        return self.route(grid.flatten(1, 3))

    def load_pretrained(self) -> None:
        if isinstance(self.features, Backbone) and self.config.pretrained:
            self.features.load_pretrained()

    def lr_scales(self) -> dict[nn.Parameter, float]:
        scales = super().lr_scales()
        if isinstance(self.features, Backbone):
            scales |= dict.fromkeys(self.features.parameters(), self.config.backbone_lr_scale)
        elif self.config.trunk == "airbench":
            norms = [layer for layer in self.features.children() if isinstance(layer, BatchNorm2d)]
            scales |= {norm.weight: 0.0 for norm in norms}
        return scales
