"""A fixed first layer that makes the fine detail of a photograph as strong as its brightness.

Neighbouring pixels, and a pixel's colours, are much alike, which slows a first convolution's
learning. airbench (Jordan 2024) undoes that with the principal components of 2x2 patches. Those of
photographs are close to cosines, so this layer uses cosines, and needs no look at the data.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.ops.kernels import at_least_float32, without_autocast

_LEAST_VARIANCE = 5e-4  # so that a pattern which holds only noise is not blown up


def _cosines(size: int) -> Tensor:
    """Give the discrete cosine transform [size,size], whose rows are orthonormal."""
    frequencies, places = torch.arange(size)[:, None], torch.arange(size) + 0.5
    return F.normalize(torch.cos(math.pi * frequencies * places / size), dim=1)


class Whitening(nn.Module):
    """Turns maps [B,C,H,W] into the strengths [B,4C,H,W] of 2x2 patterns, each of variance 1."""

    patterns: Tensor  # [4C,C,2,2]

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out_channels = 4 * channels
        patterns = torch.kron(_cosines(channels), torch.kron(_cosines(2), _cosines(2)))
        self.register_buffer("patterns", patterns.view(self.out_channels, channels, 2, 2))
        self.norm = nn.BatchNorm2d(self.out_channels, eps=_LEAST_VARIANCE, affine=False)

    def forward(self, maps: Tensor) -> Tensor:
        with without_autocast(maps):  # half precision would lose the small differences
            padded = F.pad(at_least_float32(maps), (0, 1, 0, 1), mode="replicate")
            return self.norm(F.conv2d(padded, self.patterns))
