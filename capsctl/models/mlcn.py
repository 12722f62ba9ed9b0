"""MLCN (do Rosario, Borin and Breternitz, "The multi-lane capsule network", 2019).

For MNIST, each of L lanes: [B,1,28,28] -> convolutions [B,16,23,23] -> primary [B,162,16] -> one
capsule with a value for each class. Side by side, those are the classes' capsules [B,10,L].
A child with a single parent has no choice to make, so a lane's routing is a sum: a linear layer.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.config.relatives import MLCNConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder, Output, chosen_squash, convolution, size_after
from capsctl.nn import BatchNorm2d, PrimaryCapsules, Stack

_PRIMARY_DIM = 16
_MARGIN = 0.9  # the length that the margin loss asks of a class that is present


class Separable(nn.Module):
    """A 1x1 convolution, a depthwise 6x6 one, and another 1x1, applied as a single filter.

    No activation lies between them, so their weights can be multiplied first. That is far less work
    than three passes over the image.
    """

    # The geometry of the whole, for code that traces a capsule back to its place in the image.
    kernel_size = 6
    stride = 1

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, channels)))
        self.own = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, 1, 6, 6)))  # depthwise
        self.last = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        self.first_bias = nn.Parameter(torch.zeros(width))
        self.last_bias = nn.Parameter(torch.zeros(width))

    def forward(self, images: Tensor) -> Tensor:
        first_two = self.first[..., None, None] * self.own  # [width,C,6,6]
        weight = torch.einsum("ok,kcyx->ocyx", self.last, first_two)
        bias = self.last @ (self.own.sum((1, 2, 3)) * self.first_bias) + self.last_bias
        return F.conv2d(images, weight, bias)


def _features(config: MLCNConfig, channels: int, width: int) -> list[nn.Module]:
    """Build a lane's convolutions: one 9x9 in MLCN1, or a separable one and three 3x3 in MLCN2."""
    if config.lane_type == 1:
        return [*convolution(config.norm, channels, width, 9), nn.ReLU()]
    layers: list[nn.Module] = [Separable(channels, width)]
    if config.norm == "batch":
        layers.append(BatchNorm2d(width))
    layers.append(nn.ReLU())
    for _ in range(3):
        layers += [*convolution(config.norm, width, width, 3, padding=1), nn.ReLU()]
    return layers


class MLCN(Encoder):
    """Independent lanes, each of which gives one dimension of every class's capsule."""

    def __init__(self, config: MLCNConfig, spec: DataSpec) -> None:
        super().__init__()
        width, types = 16 * config.lane_size, 2 * config.lane_size
        first_kernel = 9 if config.lane_type == 1 else 6
        grid = size_after(spec.size, (first_kernel, 1, 0), (6, 2, 0))
        children = math.prod(grid) * types  # in one lane
        self.class_dim = config.lanes
        self.primary_capsules = self.routed_capsules = config.lanes * children
        self.squash = chosen_squash(config) or ops.squash
        norm = config.norm == "batch"
        self.lanes = nn.ModuleList(
            Stack(
                *_features(config, spec.channels, width),
                PrimaryCapsules(
                    width, types, _PRIMARY_DIM, 6, stride=2, norm=norm, squash=self.squash
                ),
                nn.Flatten(),
                nn.Linear(children * _PRIMARY_DIM, len(spec.classes), bias=False),
            )
            for _ in range(config.lanes)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Output:
        by_lane = torch.stack([lane(images) for lane in self.lanes], dim=2)  # [B,J,L]
        capsules = self.squash(by_lane, dim=1)  # each lane's own capsule runs across the classes
        # A length can reach the root of L. What lies above the margin is pressed into the rest of
        # a score's range, which keeps the classes' order.
        lengths = ops.length(capsules)
        slope = (1 - _MARGIN) / (math.sqrt(self.class_dim) - _MARGIN)
        return Output(lengths - (1 - slope) * (lengths - _MARGIN).relu(), capsules)
