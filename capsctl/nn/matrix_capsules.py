"""Layers of matrix capsules (Hinton et al. 2018), each a 4x4 pose and an activation.

B images; I children in the order (row, column, type); J parent types; N slots, or children, in a
window.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsctl.nn.capsules import RoutingLayer, Trace
from capsctl.ops.em_routing import Routed, Windows, em_routing, make_windows

# Transforms start near the identity. Random ones would cancel in each parent's mean, so that poses
# shrink from layer to layer and the class activations saturate.
_WEIGHT_STD = 0.1

CAPSULE_VALUES = 17  # a 4x4 pose, and then the logit of the activation


class MatrixCapsules(NamedTuple):
    """What layers of matrix capsules take and give: each capsule's pose and activation."""

    poses: Tensor  # [B,I,4,4]
    activations: Tensor  # [B,I]


class PrimaryMatrixCapsules(nn.Module):
    """The first layer of matrix capsules, from features [B,C,H,W] to H*W*types `MatrixCapsules`.

    A 1x1 convolution gives each capsule's pose, and through a sigmoid its activation.

    Args:
        in_channels: C, the channels of the features.
        types: The number of capsules at each position.
    """

    def __init__(self, in_channels: int, types: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, types * CAPSULE_VALUES, 1)

    def forward(self, features: Tensor) -> MatrixCapsules:
        channels_last = self.conv(features).permute(0, 2, 3, 1)  # [B,H,W,T*17]
        values = channels_last.unflatten(3, (-1, CAPSULE_VALUES)).flatten(1, 3)  # [B,I,17]
        poses = values[..., :16].unflatten(2, (4, 4))
        return MatrixCapsules(poses, values[..., 16].sigmoid())


class MatrixLayer(RoutingLayer):
    """The base of the layers that route matrix capsules, by EM unless a subclass says otherwise.

    For another algorithm, replace `_add_weights` and `_route`.

    Args:
        windows: Which children each position of the parents sees.
        matrices: The number of transforms for each parent type. If a window has more slots than
            that, they are repeated.
        parents: J, the number of parents at each position.
        iterations: The number of routing iterations.
        offsets: What is added to the votes from each slot [N,4,4], if anything.
    """

    children_of: Tensor  # the two tables of `Windows`, as buffers that follow the layer's device
    slots_of: Tensor
    offsets: Tensor | None  # [N,4,4]: what is added to the votes from each slot of a window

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
        """Create the layer's parameters, of which `weight` [matrices,J,4,4] is required."""
        noise = _WEIGHT_STD * torch.randn(matrices, parents, 4, 4)
        self.weight = nn.Parameter(torch.eye(4) + noise)
        # The paper's two learned costs: of each child that a parent explains, and of being active.
        self.beta_u = nn.Parameter(torch.zeros(parents))
        self.beta_a = nn.Parameter(torch.zeros(parents))

    def _transforms(self) -> Tensor:
        """Return the transforms [N,J,4,4] from each slot of a window to each parent type."""
        copies = len(self.children_of) // len(self.weight)  # more than 1 if positions share them
        return self.weight.repeat(copies, 1, 1, 1)

    def _route(self, capsules: MatrixCapsules, iterations: int) -> Routed:
        """Route the children, and return the parents of each window with the assignments."""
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
        """Route the children, and return the parents flattened as the next layer's children."""
        poses, activations, _ = self._route(capsules, iterations)
        return MatrixCapsules(poses.flatten(1, 2), activations.flatten(1))

    def forward(self, capsules: MatrixCapsules) -> MatrixCapsules:
        return self._parents(capsules, self.iterations)

    def uniform(self, capsules: MatrixCapsules) -> MatrixCapsules:
        """Return the parents after one iteration, whose assignments are all equal."""
        return self._parents(capsules, 1)


class ConvMatrixCapsules(MatrixLayer):
    """An unpadded convolution of matrix capsules, from `MatrixCapsules` to `MatrixCapsules`.

    A child lies in several windows, and the parents of all those windows compete for it.

    Args:
        grid: The rows and columns of the children.
        in_types: The number of children at each position.
        out_types: The number of parents at each position.
        kernel_size: The side of a window.
        stride: The step from one window to the next.
        iterations: The number of iterations of EM routing.
    """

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
        self.kernel_size = kernel_size
        self.stride = stride


class ClassMatrixCapsules(MatrixLayer):
    """The last layer of matrix capsules, which routes a whole grid to one capsule for each class.

    A type has the same transform at all positions, which alone would lose where a child is. So each
    vote gets its child's row and column, scaled to between 0 and 1, added to the first two entries
    of its right-hand column. The paper calls this coordinate addition.

    Args:
        grid: The rows and columns of the children.
        in_types: The number of children at each position.
        classes: The number of parents.
        iterations: The number of iterations of EM routing.
    """

    def __init__(
        self, grid: tuple[int, int], in_types: int, classes: int, iterations: int = 3
    ) -> None:
        rows, columns = grid
        offsets = torch.zeros(rows, columns, in_types, 4, 4)
        offsets[..., 0, 3] = ((torch.arange(rows) + 0.5) / rows)[:, None, None]
        offsets[..., 1, 3] = ((torch.arange(columns) + 0.5) / columns)[None, :, None]
        windows = make_windows(grid, in_types, grid, 1)  # a single window holds the whole grid
        super().__init__(windows, in_types, classes, iterations, offsets.flatten(0, 2))

    def trace(self, capsules: MatrixCapsules) -> Trace:
        """Return the assignments of each iteration, and each child's part in each class."""
        assignments = self._route(capsules, self.iterations).assignments
        couplings = [each[:, :, 0] for each in assignments]  # [B,I,J], of the only window
        support = couplings[-1] * capsules.activations[..., None]
        return Trace(capsules.activations, couplings, support)
