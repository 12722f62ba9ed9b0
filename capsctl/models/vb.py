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
from capsctl.nn.matrix_capsules import MatrixLayer
from capsctl.ops.em_routing import Routed, Windows
from capsctl.ops.kernels import at_least_float32
from capsctl.ops.vb_routing import vb_routing

_PLACE_SCALE = 0.1  # of coordinate addition: these votes start far smaller than EM's


class TypeNorm(VectorNorm):
    """Batch norm of each type, over all positions and entries: [B,positions,J,...]."""

    def forward(self, input: Tensor) -> Tensor:
        by_type = at_least_float32(input).transpose(1, 2)
        return super().forward(by_type.flatten(2)).view(by_type.shape).transpose(1, 2)


class VBLayer(MatrixLayer):
    """The norms have no weights, and would cancel EM's two learned offsets."""

    window = 1  # positions that have transforms of their own

    def _add_weights(self, matrices: int, parents: int) -> None:
        limit = math.sqrt(6 / (16 * (matrices + parents * self.window)))
        self.weight = nn.Parameter(torch.empty(matrices, parents, 4, 4).uniform_(-limit, limit))
        self.pose_norm, self.activation_norm = (TypeNorm(parents, affine=False) for _ in range(2))

    def _route(self, capsules: MatrixCapsules, iterations: int) -> Routed:
        poses, certainty, assignments = vb_routing(
            *capsules,
            self._transforms(),
            Windows(self.children_of, self.slots_of),
            iterations,
            offsets=None if self.offsets is None else _PLACE_SCALE * self.offsets,
            kernels=self.kernels,
        )
        return Routed(self.pose_norm(poses), self.activation_norm(certainty).sigmoid(), assignments)


class ConvVBCapsules(VBLayer, ConvMatrixCapsules):
    window = 9


class ClassVBCapsules(VBLayer, ClassMatrixCapsules):
    pass


class VBNet(Encoder):
    class_dim = 16

    def __init__(self, config: VBConfig, spec: DataSpec) -> None:
        super().__init__()
        width, types, (first, second) = config.filters, config.primary_types, config.conv_types
        layers, iterations = ((5, 2, 0), (3, 2, 0), (3, 1, 0)), config.routing_iterations
        primary, middle, self.grid = (size_after(spec.size, *layers[:n]) for n in (1, 2, 3))
        self.primary_capsules = self.routed_capsules = math.prod(primary) * types
        self.features = Stack(
            Conv2d(spec.channels, width, 5, stride=2, bias=False), BatchNorm2d(width), nn.ReLU()
        )
        self.primary = nn.Conv2d(width, types * 17, 1, bias=False)
        self.pose_norm, self.activation_norm = TypeNorm(types), TypeNorm(types)
        self.routing = nn.Sequential(
            ConvVBCapsules(primary, types, first, 3, 2, iterations),
            ConvVBCapsules(middle, first, second, 3, 1, iterations),
            ClassVBCapsules(self.grid, second, len(spec.classes), iterations),
        )

    def forward(self, images: Tensor) -> Output:
        values = self.primary(self.features(images)).flatten(2).mT.unflatten(2, (-1, 17))
        primary = MatrixCapsules(
            self.pose_norm(values[..., :16]).flatten(1, 2).unflatten(2, (4, 4)),
            self.activation_norm(values[..., 16]).sigmoid().flatten(1),
        )
        poses, activations = self.routing(primary)
        return Output(activations, poses.flatten(2))

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        """Cross-entropy with the activations as logits, as in the authors' code."""
        return -(present * scores.log_softmax(1)).sum(1)
