"""Input standardisation as a layer, so that it travels with a checkpoint and an export."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class StandardizeImage(nn.Module):
    """A layer that gives each image of a batch [B,C,H,W] zero mean and unit variance."""

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean((1, 2, 3), keepdim=True)
        variance = centred.square().mean((1, 2, 3), keepdim=True)
        # The floor is one grey level in one pixel, and keeps a blank image finite.
        least_variance = 255**-2 / math.prod(images.shape[1:])
        return centred * variance.clamp_min(least_variance).rsqrt()


class StandardizeChannels(nn.Module):
    """A layer that takes a fixed `mean` from each channel, and divides by a fixed `std`."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        never_zero = [max(value, 1e-3) for value in std]
        self.register_buffer("std", torch.tensor(never_zero).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std
