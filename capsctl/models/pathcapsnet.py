"""PathCapsNet (Amer and Maul, "Path capsule networks", 2019).

A path's layers are our reconstruction, as no code is public. For MNIST, each of 10 paths:
[B,1,28,28] -> four 9x9 convolutions and two poolings -> 7x7 capsules of 8. Then path dropout,
and fan-in routing from [B,490,8] to the classes [B,10,16].
"""

import torch
from torch import Tensor, nn

from capsctl import ops
from capsctl.config.models import Norm
from capsctl.config.relatives import PathCapsNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, convolution, size_after
from capsctl.nn import MaxPool2d, Stack, capsule_grid, drop_capsules


def _path(norm: Norm, channels: int, width: int, dim: int) -> nn.Module:
    """Build one path: a small CNN from images [B,C,H,W] to one type of capsule [B,dim,H/4,W/4]."""

    def conv(inputs: int, outputs: int) -> list[nn.Module]:
        layers = convolution(norm, inputs, outputs, 9, padding=4)
        nn.init.kaiming_normal_(layers[0].get_parameter("weight"))
        return layers

    return Stack(
        *conv(channels, width),
        nn.ReLU(),
        *conv(width, width),
        nn.ReLU(),
        MaxPool2d(2),
        *conv(width, width),
        nn.ReLU(),
        *conv(width, dim),
        MaxPool2d(2),
    )


class PathCapsNet(VectorEncoder):
    """A separate deep CNN for each type of primary capsule, with dropout of whole paths."""

    def __init__(self, config: PathCapsNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.dim = config.primary_dim
        self.dropout = config.dropout
        self.squash = chosen_squash(config) or ops.squash
        paths = config.primary_types  # each path gives one type
        self.paths = nn.ModuleList(
            _path(config.norm, spec.channels, config.filters, self.dim) for _ in range(paths)
        )
        self.add_routing(config, spec, size_after(spec.size, (2, 2, 0), (2, 2, 0)), paths)

    def forward(self, images: Tensor) -> Output:
        features = torch.cat([path(images) for path in self.paths], dim=1)
        grid = capsule_grid(features, self.dim, self.squash)  # [B,H,W,paths,D]
        # The mask has a single position, so a path is dropped at all positions at once.
        mask = drop_capsules(torch.ones_like(grid[:, :1, :1]), self.dropout, self.training)
        return self.route((grid * mask).flatten(1, 3))
