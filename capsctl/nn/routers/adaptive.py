"""Adaptive routing (Ren et al. 2019): no couplings and no loop, only an amplified sum of votes."""

import torch
from torch import Tensor

from capsctl import ops
from capsctl.nn.routers.base import Inputs, Router


class AdaptiveRouter(Router):
    """A router that squashes `gain` times the plain sum of a parent's votes."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def start_transforms(self, weight: Tensor) -> None:
        """Shrink the transforms, as each vote counts for `gain` here, and not for 1/J."""
        weight /= self.gain * weight.shape[1]

    def forward(self, votes: Tensor) -> tuple[Tensor, Tensor]:
        return ops.squash(self.gain * votes.sum(1)), torch.ones_like(votes[..., 0])

    def route(self, inputs: Inputs) -> Tensor:
        return ops.squash(self.gain * ops.sum_of_votes(inputs.u, inputs.weight))

    def uniform(self, inputs: Inputs) -> Tensor:
        return self.route(inputs)
