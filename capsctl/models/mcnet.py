"""MCNet (Xu, Ding, Sun, Zhang and Guo, "Improved capsule network based on multipath feature").

The four paths are our reconstruction, as the paper's figure of them and its code are not available.
Each has the geometry of a 9x9 stride-2 convolution, so all end on one grid. For CIFAR-10:
[B,3,32,32] -> stem [B,128,28,28] -> 4 x [B,10,10,32,8] -> pooled [B,400,8] -> classes [B,10,16].
"""

from functools import partial

import torch
from torch import Tensor, nn

from capsctl import ops
from capsctl.arithmetic import divide_rounding_up
from capsctl.config.models import MCNetConfig, Norm
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, convolution, size_after
from capsctl.nn import MaxPool2d, Stack, pool_capsules
from capsctl.nn.capsules import winning_types

StemAndPaths = tuple[nn.Module, nn.ModuleList]  # a stem and its paths


def _multipath(norm: Norm, channels: int, full: int, out: int, padding: int) -> StemAndPaths:
    """Build the multipath extractor: a shared stem, and four paths that give `out` channels each.

    `channels` are the image's, and `full` is the width of the widest hidden layer.
    """
    quarter, half, three_quarters = full // 4, full // 2, full * 3 // 4
    conv = partial(convolution, norm)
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


def _single_path(norm: Norm, channels: int, full: int, out: int, padding: int) -> StemAndPaths:
    """Build CapsNet's two convolutions, for the ablation's rows without the extractor."""
    stem = Stack(*convolution(norm, channels, full, 9, padding=padding), nn.ReLU(inplace=True))
    layers = convolution(norm, full, out, 9, stride=2)
    # A lone convolution is not wrapped, as checkpoints name its weights `paths.0.weight`.
    path = Stack(*layers) if len(layers) > 1 else layers[0]
    return stem, nn.ModuleList([path])


class MCNet(VectorEncoder):
    """Several paths of primary capsules, pooled at each position and routed to the classes."""

    def __init__(self, config: MCNetConfig, spec: DataSpec) -> None:
        super().__init__()
        types, self.dim = config.primary_types, config.primary_dim
        self.pooling = config.pooling
        self.squash = chosen_squash(config) or ops.squash
        padding = 2 if spec.size == (32, 32) else 0  # gives the paper's 10x10 grid
        build = _multipath if config.extractor else _single_path
        self.stem, self.paths = build(
            config.norm, spec.channels, config.filters, types * self.dim, padding
        )
        rows, columns = size_after(spec.size, (9, 1, padding), (9, 2, 0))
        grid = (rows, columns)
        if config.pooling == "window":
            side = config.pooling_window
            self.window_mean = nn.AvgPool2d((min(side, rows), min(side, columns)), ceil_mode=True)
            grid = (divide_rounding_up(rows, side), divide_rounding_up(columns, side))
        kept_types = {"longest": 1, "mean": 1, "half": divide_rounding_up(types, 2)}.get(
            self.pooling, types
        )
        self.add_routing(config, spec, grid, len(self.paths) * kept_types)
        self.primary_capsules = rows * columns * len(self.paths) * types

    def grids(self, images: Tensor) -> list[Tensor]:
        """Return each path's capsules [B,H,W,T,D], before the squash."""
        features = self.stem(images)
        maps = [path(features).permute(0, 2, 3, 1) for path in self.paths]
        return [channels.unflatten(-1, (-1, self.dim)) for channels in maps]

    def pooling_winners(self, images: Tensor) -> Tensor | None:
        """Count how often each type is kept [paths,T], or return None if pooling chooses none."""
        if self.pooling not in ("longest", "half"):
            return None
        wins = [
            winning_types(grid, self.pooling).flatten().bincount(minlength=grid.shape[3])
            for grid in self.grids(images)
        ]
        return torch.stack(wins)

    def _pool(self, grid: Tensor) -> Tensor:
        """Squash one path's capsules [B,H,W,T,D], and pool them."""
        if self.pooling == "window":
            # A type's capsules in a window are averaged, and only that mean votes (Duarte, Rawat
            # and Shah 2018). That gives the mean of their votes, if they share a transform.
            maps = self.squash(grid).flatten(3).permute(0, 3, 1, 2)  # [B,T*D,H,W]
            return self.window_mean(maps).permute(0, 2, 3, 1).unflatten(3, (-1, self.dim))
        if self.pooling == "mean":
            return pool_capsules(self.squash(grid), "mean")
        # The squash keeps the order of the lengths, so only the capsules that are kept need it.
        return self.squash(pool_capsules(grid, self.pooling))

    def forward(self, images: Tensor) -> Output:
        pooled = torch.cat([self._pool(grid) for grid in self.grids(images)], dim=3)  # by type
        return self.route(pooled.flatten(1, 3))
