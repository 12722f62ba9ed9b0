"""Layers of matrix capsules, each a 4x4 pose and an activation.

B images; I children in the order (row, column, type); J parent types.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsctl.nn.capsules import RoutingLayer, Trace
from capsctl.ops.em_routing import Routed, Windows, em_routing, make_windows

# Transforms start near the identity. Random ones would cancel in each parent's mean, so that poses
# shrink from layer to layer and the class activations saturate.
_WEIGHT_STD = 0.1


class MatrixCapsules(NamedTuple):
    poses: Tensor  # [B,I,4,4]
    activations: Tensor  # [B,I]


class PrimaryMatrixCapsules(nn.Module):
    """A 1x1 convolution to `types` poses and sigmoid activations at each position."""

    def __init__(self, in_channels: int, types: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, types * 17, 1)

    def forward(self, features: Tensor) -> MatrixCapsules:
        values = self.conv(features).permute(0, 2, 3, 1).unflatten(3, (-1, 17)).flatten(1, 3)
        return MatrixCapsules(values[..., :16].unflatten(2, (4, 4)), values[..., 16].sigmoid())


class MatrixLayer(RoutingLayer):
    """It routes by EM. For another algorithm, replace `_add_weights` and `_route`."""

    children_of: Tensor
    slots_of: Tensor
    offsets: Tensor | None

    def __init__(
        self, windows: Windows, matrices: int, parents: int, iterations: int, offsets: Tensor | None
    ) -> None:
        super().__init__()
        self.iterations = iterations
        self._add_weights(matrices, parents)
        device = self.weight.device
        self.register_buffer("children_of", windows.children.to(device), persistent=False)
        self.register_buffer("slots_of", windows.slots.to(device), persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    def _add_weights(self, matrices: int, parents: int) -> None:
        noise = _WEIGHT_STD * torch.randn(matrices, parents, 4, 4)
        self.weight = nn.Parameter(torch.eye(4) + noise)
        self.beta_u = nn.Parameter(torch.zeros(parents))
        self.beta_a = nn.Parameter(torch.zeros(parents))

    def _transforms(self) -> Tensor:
        """[N,J,4,4], for each slot of a window."""
        return self.weight.repeat(len(self.children_of) // len(self.weight), 1, 1, 1)

    def _route(self, capsules: MatrixCapsules, iterations: int) -> Routed:
        return em_routing(
            capsules.poses,
            capsules.activations,
            self._transforms(),
            self.beta_u,
            self.beta_a,
            Windows(self.children_of, self.slots_of),
            iterations,
            offsets=self.offsets,
            kernels=self.kernels,
        )

    def _parents(self, capsules: MatrixCapsules, iterations: int) -> MatrixCapsules:
        poses, activations, _ = self._route(capsules, iterations)
        return MatrixCapsules(poses.flatten(1, 2), activations.flatten(1))

    def forward(self, capsules: MatrixCapsules) -> MatrixCapsules:
        return self._parents(capsules, self.iterations)

    def uniform(self, capsules: MatrixCapsules) -> MatrixCapsules:
        return self._parents(capsules, 1)


class ConvMatrixCapsules(MatrixLayer):
    """An unpadded capsule convolution, in which parents at different positions compete."""

    def __init__(
        self,
        grid: tuple[int, int],
        in_types: int,
        out_types: int,
        kernel_size: int = 3,
        stride: int = 1,
        iterations: int = 3,
    ) -> None:
        windows = make_windows(grid, in_types, (kernel_size, kernel_size), stride)
        super().__init__(windows, kernel_size**2 * in_types, out_types, iterations, None)
        self.kernel_size, self.stride = kernel_size, stride


class ClassMatrixCapsules(MatrixLayer):
    """One transform for each type at all positions. Each vote gets its child's place: the scaled
    row and column are added to the first two entries of its right-hand column."""

    def __init__(
        self, grid: tuple[int, int], in_types: int, classes: int, iterations: int = 3
    ) -> None:
        offsets = torch.zeros(*grid, in_types, 4, 4)
        offsets[..., 0, 3] = ((torch.arange(grid[0]) + 0.5) / grid[0])[:, None, None]
        offsets[..., 1, 3] = ((torch.arange(grid[1]) + 0.5) / grid[1])[None, :, None]
        windows = make_windows(grid, in_types, grid, 1)
        super().__init__(windows, in_types, classes, iterations, offsets.flatten(0, 2))

    def trace(self, capsules: MatrixCapsules) -> Trace:
        couplings = [r[:, :, 0] for r in self._route(capsules, self.iterations).assignments]
        return Trace(
            capsules.activations, couplings, couplings[-1] * capsules.activations[..., None]
        )
