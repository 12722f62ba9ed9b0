"""SegCaps' decoder, which draws each pixel from that pixel's capsules alone."""

import itertools
from collections.abc import Sequence

from torch import nn


class PixelDecoder(nn.Sequential):
    """1x1 convolutions from masked capsules [B,features,H,W] to images [B,C,H,W] in [0, 1]."""

    def __init__(self, features: int, channels: int, widths: Sequence[int]) -> None:
        sizes = [features, *widths]
        hidden: list[nn.Module] = []
        for before, after in itertools.pairwise(sizes):
            hidden += [nn.Conv2d(before, after, 1), nn.ReLU()]
        super().__init__(*hidden, nn.Conv2d(sizes[-1], channels, 1), nn.Sigmoid())
