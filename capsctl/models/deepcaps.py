"""DeepCaps (Rajasegaran et al., "DeepCaps: going deeper with capsule networks", 2019).

For MNIST: [B,1,28,28] -> conv [B,128,28,28] -> four cells, each at half the size, the last two
giving 4x4x32 and 2x2x32 capsules of 8 -> [B,640,8] -> classes [B,10,32].
B images; a map is [B,T*D,H,W], of T types of D dimensions.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.config.relatives import DeepCapsConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack, capsule_grid, margin_loss
from capsctl.nn.capsules import RoutingLayer

_GAIN = 8  # of a squared length, at the start. With less, a stack of squashes fades to nothing


def _as_grid(capsules: Tensor, dim: int) -> Tensor:
    return capsules.permute(0, 2, 3, 1).unflatten(3, (-1, dim))


def _as_map(grid: Tensor) -> Tensor:
    return grid.flatten(3).permute(0, 3, 1, 2)


class SquashedConv(nn.Module):
    def __init__(self, in_types: int, in_dim: int, types: int, dim: int, stride: int = 1) -> None:
        super().__init__()
        self.dim, self.conv = dim, Conv2d(in_types * in_dim, types * dim, 3, stride, 1, bias=False)
        nn.init.normal_(self.conv.weight, std=math.sqrt(_GAIN / (9 * in_types * dim)))

    def forward(self, capsules: Tensor) -> Tensor:
        return _as_map(capsule_grid(self.conv(capsules), self.dim))


class RoutedConv(RoutingLayer):
    """One convolution makes each child type's votes. That type is then shared among the parents
    of all types at all positions."""

    def __init__(self, types: int, dim: int, iterations: int) -> None:
        super().__init__()
        self.iterations, self.conv = iterations, nn.Conv2d(dim, types * dim, 3, 1, 1, bias=False)
        nn.init.kaiming_normal_(self.conv.weight)
        self.bias = nn.Parameter(torch.full((types, dim), 0.1))

    def _route(self, capsules: Tensor, iterations: int) -> Tensor:
        (types, dim), size = self.bias.shape, capsules.shape[2:]
        votes = _as_grid(self.conv(capsules.reshape(-1, dim, *size)), dim)
        votes = votes.flatten(1, 3).unflatten(0, (-1, types))  # [B,T,H*W*T,D]
        logits, bias = torch.zeros_like(votes[..., 0]), self.bias.repeat(math.prod(size), 1)
        for iteration in range(iterations):
            parents = ops.squash((logits.softmax(2)[..., None] * votes).sum(1) + bias)
            if iteration < iterations - 1:
                logits = logits + (votes * parents[:, None]).sum(3)
        return _as_map(parents.unflatten(1, (*size, types)))

    def forward(self, capsules: Tensor) -> Tensor:
        return self._route(capsules, self.iterations)

    def uniform(self, capsules: Tensor) -> Tensor:
        return self._route(capsules, 1)


class Cell(nn.Module):
    def __init__(self, inputs: tuple[int, int], types: int, dim: int, skip: nn.Module) -> None:
        super().__init__()
        self.down, self.skip = SquashedConv(*inputs, types, dim, stride=2), skip
        self.main = nn.Sequential(*(SquashedConv(types, dim, types, dim) for _ in range(2)))

    def forward(self, capsules: Tensor) -> Tensor:
        capsules = self.down(capsules)
        return self.main(capsules) + self.skip(capsules)


class DeepCaps(VectorEncoder):
    scheduled_loss = True

    def __init__(self, config: DeepCapsConfig, spec: DataSpec) -> None:
        super().__init__()
        width, types, self.dim = config.filters, config.primary_types, config.primary_dim
        self.stem = Stack(Conv2d(spec.channels, width, 3, padding=1), nn.ReLU(), BatchNorm2d(width))
        self.cells, inputs = nn.Sequential(), (width, 1)
        for dim in (self.dim // 2, self.dim, self.dim):
            self.cells.append(Cell(inputs, types, dim, SquashedConv(types, dim, types, dim)))
            inputs = types, dim
        self.last = Cell(inputs, *inputs, RoutedConv(*inputs, config.routing_iterations))
        grid, self.last_grid = (size_after(spec.size, *[(3, 2, 1)] * cells) for cells in (3, 4))
        self.add_routing(config, spec, grid, types, more_positions=math.prod(self.last_grid))

    def forward(self, images: Tensor) -> Output:
        third = self.cells(self.stem(images))
        both = [_as_grid(cell, self.dim).flatten(1, 3) for cell in (third, self.last(third))]
        return self.route(torch.cat(both, dim=1))

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        """The margins are harder in the second half of a run."""
        late = progress > 0.5
        margin, absent = 0.1 - 0.05 * late, 0.5 + 0.3 * late
        return margin_loss(scores, present, reduction="none", margin=margin, absent_weight=absent)

    def on_grid(self, values: Tensor) -> Tensor:
        """The last cell's values are spread over the places that each of its positions covers."""
        positions = math.prod(self.grid), math.prod(self.last_grid)
        third, last = values.unflatten(0, (sum(positions), -1)).sum(1).split(positions)
        last = F.interpolate(last.T.unflatten(1, self.last_grid)[None], self.grid)[0]
        return third.unflatten(0, self.grid) + last.permute(1, 2, 0) * positions[1] / positions[0]
