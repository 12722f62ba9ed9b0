"""Input standardisation as a layer, so that it travels with a checkpoint and an export."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class StandardizeImage(nn.Module):
    """Give each image zero mean and unit variance."""

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean((1, 2, 3), keepdim=True)
        variance = centred.square().mean((1, 2, 3), keepdim=True)
        # The floor is one grey level in one pixel, and keeps a blank image finite.
        return centred * variance.clamp_min(255**-2 / math.prod(images.shape[1:])).rsqrt()


class StandardizeChannels(nn.Module):
    """Subtract a fixed mean from each channel and divide by a fixed deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).clamp_min(1e-3).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std
