"""DCNet (Phaye, Sikka, Dhall and Bathula, "Dense and diverse capsule networks", 2018).

It is CapsNet with a dense block in place of the first convolution. For MNIST:
[B,1,28,28] -> dense block [B,257,28,28] -> primary [B,3200,8] -> classes [B,10,16].
"""

import torch
from torch import Tensor, nn

from capsctl import ops
from capsctl.config.relatives import DCNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, convolution, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack, capsule_grid

_NORM_EPSILON = 1.1e-5  # the authors'


def _norm(channels: int) -> BatchNorm2d:
    norm = BatchNorm2d(channels)
    norm.eps = _NORM_EPSILON
    return norm


class DenseBlock(nn.Module):
    """DenseNet's block, from [B,C,H,W] to [B, C + layers*growth, H, W].

    Each layer reads the input and all earlier layers' outputs, and adds `growth` channels to them.
    """

    def __init__(self, channels: int, layers: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(layers):
            conv = Conv2d(channels, growth, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(conv.weight)
            self.layers.append(Stack(_norm(channels), nn.ReLU(), conv))
            channels += growth
        self.norm = _norm(channels)
        self.out_channels = channels

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], dim=1)
        return self.norm(features)


def dense_level(config: DCNetConfig, channels: int, kernel: int) -> nn.Module:
    """Build a dense block and the stride-2 convolution whose channels are the primary capsules."""
    block = DenseBlock(channels, config.block_layers, config.growth)
    out = config.primary_types * config.primary_dim
    return Stack(block, *convolution(config.norm, block.out_channels, out, kernel, stride=2))


class DCNet(VectorEncoder):
    """A dense block, a layer of primary capsules, and routing to a capsule for each class."""

    def __init__(self, config: DCNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.dim = config.primary_dim
        self.squash = chosen_squash(config) or ops.squash
        self.features = dense_level(config, spec.channels, kernel=9)
        self.add_routing(config, spec, size_after(spec.size, (9, 2, 0)), config.primary_types)

    def forward(self, images: Tensor) -> Output:
        grid = capsule_grid(self.features(images), self.dim, self.squash)  # [B,H,W,T,D]
        return self.route(grid.flatten(1, 3))
