"""Routing as soft k-means: each child goes to the parents that point the way of its votes."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

import capsctl


@capsctl.register_router("kmeans")
def kmeans(
    votes: Tensor, iterations: int, sharpness: Annotated[float, Field(gt=0)] = 2.0
) -> tuple[Tensor, Tensor]:
    """votes [B,I,J,E] -> parents [B,J,E] and couplings [B,I,J]."""
    directions = F.normalize(votes, dim=3)
    logits = torch.zeros_like(votes[..., 0])
    for _ in range(iterations):
        couplings = logits.softmax(2)
        sums = torch.einsum("bij,bije->bje", couplings, votes)
        logits = sharpness * torch.einsum("bije,bje->bij", directions, F.normalize(sums, dim=2))
    return capsctl.ops.squash(sums), couplings
