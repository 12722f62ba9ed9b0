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

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], least_std: float = 1e-3
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        never_zero = [max(value, least_std) for value in std]
        self.register_buffer("std", torch.tensor(never_zero).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class DrawingScale(nn.Module):
    """Converts between the inputs' units and the [0, 1] that a decoder draws in.

    Pixels lie in [0, 1] already, so this base class changes nothing.
    """

    def to_drawn(self, inputs: Tensor) -> Tensor:
        return inputs

    def to_units(self, drawn: Tensor) -> Tensor:
        return drawn


class ChannelRanges(DrawingScale):
    """Lets [0, 1] stand for each channel's own range of values, in tensors [...,C,H,W]."""

    low: Tensor
    span: Tensor

    def __init__(self, ranges: Sequence[tuple[float, float]]) -> None:
        super().__init__()
        low = torch.tensor([low for low, _ in ranges]).view(-1, 1, 1)
        span = torch.tensor([high - low for low, high in ranges]).view(-1, 1, 1)
        self.register_buffer("low", low)
        self.register_buffer("span", span)

    def to_drawn(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.low) / self.span).clamp(0, 1)

    def to_units(self, drawn: Tensor) -> Tensor:
        return self.low + drawn * self.span
