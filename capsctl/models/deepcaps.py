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
from capsctl.models.base import Output, VectorEncoder, chosen_squash, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack, capsule_grid, margin_loss
from capsctl.nn.capsules import RoutingLayer
from capsctl.ops.vectors import Squash

# A new convolution multiplies a capsule's squared length by this. With less, a stack of squashes
# fades to nothing.
_GAIN = 8


def _as_grid(capsules: Tensor, dim: int) -> Tensor:
    """View a map [B,T*D,H,W] as a grid of capsules [B,H,W,T,D]."""
    return capsules.permute(0, 2, 3, 1).unflatten(3, (-1, dim))


def _as_map(grid: Tensor) -> Tensor:
    """View a grid of capsules [B,H,W,T,D] as a map [B,T*D,H,W]."""
    return grid.flatten(3).permute(0, 3, 1, 2)


class SquashedConv(nn.Module):
    """The paper's ConvCaps layer: a 3x3 convolution and a squash, with no routing."""

    def __init__(
        self, in_types: int, in_dim: int, types: int, dim: int, squash: Squash, stride: int = 1
    ) -> None:
        super().__init__()
        self.dim = dim
        self.squash = squash
        self.conv = Conv2d(in_types * in_dim, types * dim, 3, stride, padding=1, bias=False)
        nn.init.normal_(self.conv.weight, std=math.sqrt(_GAIN / (9 * in_types * dim)))

    def forward(self, capsules: Tensor) -> Tensor:
        return _as_map(capsule_grid(self.conv(capsules), self.dim, self.squash))


class RoutedConv(RoutingLayer):
    """The paper's ConvCaps3D layer, which routes between two maps of the same shape.

    One convolution makes each child type's votes. That type is then shared among the parents of all
    types at all positions.
    """

    def __init__(self, types: int, dim: int, iterations: int, squash: Squash = ops.squash) -> None:
        super().__init__()
        self.squash = squash
        self.iterations = iterations
        self.conv = nn.Conv2d(dim, types * dim, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(self.conv.weight)
        self.bias = nn.Parameter(torch.full((types, dim), 0.1))

    def _route(self, capsules: Tensor, iterations: int) -> Tensor:
        """Route a map [B,T*D,H,W] by agreement, to its H*W*T parents."""
        types, dim = self.bias.shape
        size = capsules.shape[2:]
        one_type_each = capsules.reshape(-1, dim, *size)  # [B*T,D,H,W]
        votes = _as_grid(self.conv(one_type_each), dim)  # [B*T,H,W,T,D]
        votes = votes.flatten(1, 3).unflatten(0, (-1, types))  # [B, child types, parents, D]
        logits = torch.zeros_like(votes[..., 0])
        bias = self.bias.repeat(math.prod(size), 1)  # [parents,D]
        for iteration in range(iterations):
            couplings = logits.softmax(2)
            parents = self.squash((couplings[..., None] * votes).sum(1) + bias)
            if iteration < iterations - 1:
                logits = logits + (votes * parents[:, None]).sum(3)
        return _as_map(parents.unflatten(1, (*size, types)))

    def forward(self, capsules: Tensor) -> Tensor:
        return self._route(capsules, self.iterations)

    def uniform(self, capsules: Tensor) -> Tensor:
        return self._route(capsules, 1)


class Cell(nn.Module):
    """A residual block of capsules: a layer that halves the size, then two more beside a `skip`.

    `inputs` are the types and the dimensions of the capsules that come in.
    """

    def __init__(
        self, inputs: tuple[int, int], types: int, dim: int, skip: nn.Module, squash: Squash
    ) -> None:
        super().__init__()
        in_types, in_dim = inputs
        self.down = SquashedConv(in_types, in_dim, types, dim, squash, stride=2)
        self.skip = skip
        self.main = nn.Sequential(
            SquashedConv(types, dim, types, dim, squash),
            SquashedConv(types, dim, types, dim, squash),
        )

    def forward(self, capsules: Tensor) -> Tensor:
        capsules = self.down(capsules)
        return self.main(capsules) + self.skip(capsules)


class DeepCaps(VectorEncoder):
    """Four residual cells of capsules, of which the last two are routed to the classes."""

    scheduled_loss = True

    def __init__(self, config: DeepCapsConfig, spec: DataSpec) -> None:
        super().__init__()
        width, types = config.filters, config.primary_types
        self.dim = config.primary_dim
        squash = chosen_squash(config) or ops.squash
        self.stem = Stack(Conv2d(spec.channels, width, 3, padding=1), nn.ReLU(), BatchNorm2d(width))

        self.cells = nn.Sequential()
        inputs = (width, 1)  # each channel of the stem counts as a capsule of one dimension
        for dim in (self.dim // 2, self.dim, self.dim):
            skip = SquashedConv(types, dim, types, dim, squash)
            self.cells.append(Cell(inputs, types, dim, skip, squash))
            inputs = (types, dim)
        routed_skip = RoutedConv(types, self.dim, config.routing_iterations, squash)
        self.last = Cell(inputs, types, self.dim, routed_skip, squash)

        halving = (3, 2, 1)  # the kernel, stride and padding of a cell's first layer
        grid = size_after(spec.size, halving, halving, halving)
        self.last_grid = size_after(grid, halving)
        self.add_routing(config, spec, grid, types, more_positions=math.prod(self.last_grid))

    def forward(self, images: Tensor) -> Output:
        third = self.cells(self.stem(images))
        fourth = self.last(third)
        children = [_as_grid(cell, self.dim).flatten(1, 3) for cell in (third, fourth)]
        return self.route(torch.cat(children, dim=1))

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        """Return the margin loss [B], whose margins are harder in the second half of a run."""
        # In a CUDA graph `progress` is a tensor, on which an `if` cannot branch.
        is_late = progress > 0.5
        hardness = is_late.float() if isinstance(is_late, Tensor) else float(is_late)  # 0 or 1
        margin = 0.1 - 0.05 * hardness
        absent_weight = 0.5 + 0.3 * hardness
        return margin_loss(
            scores, present, reduction="none", margin=margin, absent_weight=absent_weight
        )

    def on_grid(self, values: Tensor) -> Tensor:
        """Sum values [I,J] at each place of the third cell's grid, as [rows,columns,J].

        The last cell's grid is coarser, so each of its values is spread over the places that it
        covers.
        """
        third_positions, last_positions = math.prod(self.grid), math.prod(self.last_grid)
        by_position = values.unflatten(0, (third_positions + last_positions, -1)).sum(1)
        third, last = by_position.split([third_positions, last_positions])
        last_map = last.T.unflatten(1, self.last_grid)  # [J,rows,columns]
        enlarged = F.interpolate(last_map[None], self.grid)[0].permute(1, 2, 0)
        return third.unflatten(0, self.grid) + enlarged * last_positions / third_positions
