"""MCNet (Xu, Ding, Sun, Zhang and Guo, "Improved capsule network based on multipath feature").

The four paths are our reconstruction, as the paper's figure of them and its code are not available.
Each has the geometry of a 9x9 stride-2 convolution, so all end on one grid. For CIFAR-10:
[B,3,32,32] -> stem [B,128,28,28] -> 4 x [B,10,10,32,8] -> pooled [B,400,8] -> classes [B,10,16].
"""

from functools import partial

import torch
from torch import Tensor, nn

from capsctl.config.models import MCNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, size_after
from capsctl.nn import BatchNorm2d, Conv2d, MaxPool2d, Stack, pool_capsules
from capsctl.ops import length, squash

StemAndPaths = tuple[nn.Module, nn.ModuleList]  # a stem and its paths


def _convolution(
    norm: str, channels: int, out: int, kernel: int, **geometry: int
) -> list[nn.Module]:
    """Build a convolution, followed by batch norm unless `norm` is "none"."""
    conv = Conv2d(channels, out, kernel, bias=norm == "none", **geometry)
    return [conv] if norm == "none" else [conv, BatchNorm2d(out)]


def _multipath(norm: str, channels: int, full: int, out: int, padding: int) -> StemAndPaths:
    """Build the multipath extractor: a shared stem, and four paths that give `out` channels each.

    `channels` are the image's, and `full` is the width of the widest hidden layer.
    """
    quarter, half, three_quarters = full // 4, full // 2, full * 3 // 4
    conv = partial(_convolution, norm)
    relu = nn.ReLU(inplace=True)
    pool = MaxPool2d(3, stride=2)
    stem = Stack(*conv(channels, quarter, 5, padding=padding), relu, *conv(quarter, half, 5), relu)
    paths = [
        Stack(*conv(half, out, 9, stride=2)),
        Stack(*conv(half, full, 5, stride=2), relu, *conv(full, out, 3)),
        Stack(*conv(half, three_quarters, 3), pool, relu, *conv(three_quarters, out, 3)),
        Stack(pool, *conv(half, full, 3), relu, *conv(full, out, 2)),
    ]
    return stem, nn.ModuleList(paths)


def _single_path(norm: str, channels: int, full: int, out: int, padding: int) -> StemAndPaths:
    """Build CapsNet's two convolutions, for the ablation's rows without the extractor."""
    stem = Stack(*_convolution(norm, channels, full, 9, padding=padding), nn.ReLU(inplace=True))
    layers = _convolution(norm, full, out, 9, stride=2)
    # A lone convolution is not wrapped, as checkpoints name its weights `paths.0.weight`.
    path = Stack(*layers) if len(layers) > 1 else layers[0]
    return stem, nn.ModuleList([path])


class MCNet(VectorEncoder):
    """Several paths of primary capsules, pooled at each position and routed to the classes."""

    def __init__(self, config: MCNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.dim = config.primary_dim
        self.pooling = config.pooling
        padding = 2 if spec.size == (32, 32) else 0  # gives the paper's 10x10 grid
        build = _multipath if config.extractor else _single_path
        self.stem, self.paths = build(
            config.norm, spec.channels, config.filters, config.primary_types * self.dim, padding
        )
        grid = size_after(spec.size, (9, 1, padding), (9, 2, 0))
        kept_types = config.primary_types if config.pooling == "none" else 1
        self.add_routing(config, spec, grid, len(self.paths) * kept_types)
        self.primary_capsules = grid[0] * grid[1] * len(self.paths) * config.primary_types

    def grids(self, images: Tensor) -> list[Tensor]:
        """Return each path's capsules [B,H,W,T,D], before the squash."""
        features = self.stem(images)
        maps = [path(features).permute(0, 2, 3, 1) for path in self.paths]
        return [channels.unflatten(-1, (-1, self.dim)) for channels in maps]

    def pooling_winners(self, images: Tensor) -> Tensor | None:
        """Count how often each type is the longest [paths,T], or return None for other pooling."""
        if self.pooling != "longest":
            return None
        wins = []
        for grid in self.grids(images):
            lengths = length(grid).flatten(0, 2)  # [B*H*W,T]
            wins.append(lengths.argmax(1).bincount(minlength=lengths.shape[1]))
        return torch.stack(wins)

    def _pool(self, grid: Tensor) -> Tensor:
        """Squash one path's capsules [B,H,W,T,D], and pool the types at each position."""
        if self.pooling == "longest":  # the squash keeps their order, so only the winners need it
            return squash(pool_capsules(grid, "longest"))
        return pool_capsules(squash(grid), self.pooling)

    def forward(self, images: Tensor) -> Output:
        pooled = torch.cat([self._pool(grid) for grid in self.grids(images)], dim=3)  # by type
        return self.route(pooled.flatten(1, 3))
