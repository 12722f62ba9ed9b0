"""Inverted dot-product attention (Tsai et al. 2020).

A layer norm replaces the squash, so a parent's length says nothing: one linear map, shared by the
classes, gives their logits.
"""

import math

import torch
from torch import Tensor, nn

from capsctl import ops
from capsctl.nn.routers.base import Inputs, Router, Shape
from capsctl.ops import routing_reference


class InvertedRouter(Router):
    """A router in which the parents compete for each child, by agreeing with its votes."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.norm = nn.LayerNorm(shape.dim)

    def start_transforms(self, weight: Tensor) -> None:
        """Draw the transforms at a scale that suits the layer's numbers of capsules."""
        child_dim = weight.shape[2]
        weight.normal_(std=math.sqrt(self.shape.parents / (self.shape.children * child_dim)))

    def class_head(self, dim: int) -> nn.Module:
        """Build the linear map, shared by the classes, from a parent [E] to its logit."""
        return nn.Sequential(nn.Linear(dim, 1), nn.Flatten())

    def forward(self, votes: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        couplings = torch.full_like(votes[..., 0], 1 / self.shape.parents)
        parents = self.norm(votes.sum(1) / self.shape.parents)
        for _ in range(iterations - 1):
            total, couplings = routing_reference.agreeing_sum(votes, self._scaled(parents))
            parents = self.norm(total)
        return parents, couplings

    def route(self, inputs: Inputs) -> Tensor:
        """Return the parents that `forward` gives, by a kernel that need not store the votes."""
        parents = self.uniform(inputs)
        for _ in range(inputs.iterations - 1):
            scaled = self._scaled(parents)
            parents = self.norm(ops.agreeing_sum(inputs.u, inputs.weight, scaled, **inputs.tuning))
        return parents

    def uniform(self, inputs: Inputs) -> Tensor:
        return self.norm(ops.sum_of_votes(inputs.u, inputs.weight) / self.shape.parents)

    def _scaled(self, parents: Tensor) -> Tensor:
        """Divide the parents by the root of their dimension, as attention does with its queries."""
        return parents / math.sqrt(self.shape.dim)
