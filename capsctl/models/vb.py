"""Matrix capsules with variational Bayes routing (Ribeiro, Leontidis and Kollias, 2020).

On smallNORB: [B,2,32,32] -> conv [B,64,14,14] -> 14x14x8 primary capsules -> 6x6x16 -> 4x4x16
-> 5 classes. The layers are EM's, with another routing and batch norm. B images, J types.
"""

import math

import torch
from torch import Tensor, nn

from capsctl.config.relatives import VBConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder, Output, size_after
from capsctl.nn import (
    BatchNorm2d,
    ClassMatrixCapsules,
    Conv2d,
    ConvMatrixCapsules,
    MatrixCapsules,
    Stack,
)
from capsctl.nn.decoders import VectorNorm
from capsctl.nn.matrix_capsules import CAPSULE_VALUES, MatrixLayer
from capsctl.ops.em_routing import Routed, Windows
from capsctl.ops.kernels import at_least_float32
from capsctl.ops.vb_routing import vb_routing

# Coordinate addition is scaled down by this, as these votes start far smaller than EM's.
_PLACE_SCALE = 0.1


class TypeNorm(VectorNorm):
    """Batch norm for [B,positions,J,...] that has one mean and variance for each capsule type."""

    def forward(self, input: Tensor) -> Tensor:
        by_type = at_least_float32(input).transpose(1, 2)
        normalized = super().forward(by_type.flatten(2))  # [B,J,values]
        return normalized.view(by_type.shape).transpose(1, 2)


class VBLayer(MatrixLayer):
    """A layer of matrix capsules that routes by variational Bayes, and normalises its parents.

    It lacks EM's two learned offsets, as the batch norms would cancel them.
    """

    window = 1  # positions that have transforms of their own

    def _add_weights(self, matrices: int, parents: int) -> None:
        """Create the transforms, with Xavier's uniform initialisation, and the two norms."""
        limit = math.sqrt(6 / (16 * (matrices + parents * self.window)))
        self.weight = nn.Parameter(torch.empty(matrices, parents, 4, 4).uniform_(-limit, limit))
        self.pose_norm = TypeNorm(parents, affine=False)
        self.activation_norm = TypeNorm(parents, affine=False)

    def _route(self, capsules: MatrixCapsules, iterations: int) -> Routed:
        """Route by variational Bayes, then normalise the poses and make the activations."""
        poses, certainty, assignments = vb_routing(
            capsules.poses,
            capsules.activations,
            self._transforms(),
            Windows(self.children_of, self.slots_of),
            iterations,
            offsets=None if self.offsets is None else _PLACE_SCALE * self.offsets,
            kernels=self.kernels,
        )
        return Routed(self.pose_norm(poses), self.activation_norm(certainty).sigmoid(), assignments)


class ConvVBCapsules(VBLayer, ConvMatrixCapsules):
    """A 3x3 convolution of matrix capsules with variational Bayes routing."""

    window = 9


class ClassVBCapsules(VBLayer, ClassMatrixCapsules):
    """The layer of class capsules, with variational Bayes routing."""


class VBNet(Encoder):
    """The architecture of `EMNet`, with variational Bayes routing and batch norm."""

    class_dim = 16  # a pose's entries

    def __init__(self, config: VBConfig, spec: DataSpec) -> None:
        super().__init__()
        width, types, iterations = config.filters, config.primary_types, config.routing_iterations
        first_types, second_types = config.conv_types
        # The kernel, stride and padding of each layer that changes the grid.
        layers = ((5, 2, 0), (3, 2, 0), (3, 1, 0))
        primary_grid = size_after(spec.size, *layers[:1])
        middle_grid = size_after(spec.size, *layers[:2])
        self.grid = size_after(spec.size, *layers)
        self.primary_capsules = math.prod(primary_grid) * types
        self.routed_capsules = self.primary_capsules

        self.features = Stack(
            Conv2d(spec.channels, width, 5, stride=2, bias=False), BatchNorm2d(width), nn.ReLU()
        )
        self.primary = nn.Conv2d(width, types * CAPSULE_VALUES, 1, bias=False)
        self.pose_norm = TypeNorm(types)
        self.activation_norm = TypeNorm(types)
        self.routing = nn.Sequential(
            ConvVBCapsules(primary_grid, types, first_types, stride=2, iterations=iterations),
            ConvVBCapsules(middle_grid, first_types, second_types, iterations=iterations),
            ClassVBCapsules(self.grid, second_types, len(spec.classes), iterations),
        )

    def forward(self, images: Tensor) -> Output:
        by_position = self.primary(self.features(images)).flatten(2).mT
        values = by_position.unflatten(2, (-1, CAPSULE_VALUES))  # [B,positions,types,17]
        primary = MatrixCapsules(
            self.pose_norm(values[..., :16]).flatten(1, 2).unflatten(2, (4, 4)),
            self.activation_norm(values[..., 16]).sigmoid().flatten(1),
        )
        poses, activations = self.routing(primary)
        return Output(activations, poses.flatten(2))

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        """Return the cross-entropy [B] of the activations as logits, as the authors' code does."""
        return -(present * scores.log_softmax(1)).sum(1)
