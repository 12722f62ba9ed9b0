"""Constellations (Kosiorek et al. 2019): the corners of two squares and a triangle, generated.

A sample has P points, stored as `data/kinds/points.py` says. Its targets [P] are each point's
shape, or -1 for an absent point.
"""

import math

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.draws import uniform
from capsctl.data.sources.arrays import Labelled
from capsctl.data.sources.source import Source
from capsctl.data.split import Scene

_SQUARE, _TRIANGLE = [(1, 1), (1, 3), (3, 1), (3, 3)], [(1, 2), (3, 1), (3, 3)]
_SHAPES = {"square 1": _SQUARE, "triangle": _TRIANGLE, "square 2": _SQUARE}
_POINTS = sum(map(len, _SHAPES.values()))
_LOWEST, _HIGHEST = -12, 28.25  # the range of a coordinate
_SAMPLES_IN_AN_EPOCH = 32_000


class Constellations(Scene):
    """Makes a sample from its key: each shape is turned, scaled, moved, and kept half the time."""

    corners: Tensor  # [2,P]
    shapes: Tensor  # [P]: the shape that each corner belongs to

    def __init__(self) -> None:
        super().__init__()
        points = [(*corner, n) for n, shape in enumerate(_SHAPES.values()) for corner in shape]
        self.register_buffer("corners", torch.tensor(points).T[:2].float())
        self.register_buffer("shapes", torch.tensor(points)[:, 2].clone())

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        draws = uniform(keys, 5 * len(_SHAPES), "constellations").unflatten(0, (5, -1))
        kept, turn, grow, right, down = draws[:, self.shapes].transpose(1, 2)  # each [B,P]
        angle = (turn - 0.5) * math.pi
        scale = 1 + 3 * grow
        x, y = self.corners
        places = torch.stack(
            [
                scale * (x * angle.cos() - y * angle.sin()) + 24 * right / scale,
                scale * (x * angle.sin() + y * angle.cos()) + 24 * down / scale,
            ],
            dim=1,
        )
        present = (kept < 0.5)[:, None]  # [B,1,P]
        scaled = (places - _LOWEST) / (_HIGHEST - _LOWEST)  # [B,2,P] in [0, 1]
        sample = torch.cat([scaled.where(present, 0), present], dim=1)  # [B,3,P]

        # The points are shuffled, so that their order tells nothing of their shapes.
        order = uniform(keys, _POINTS, "order").T.argsort(dim=1, stable=True)
        shapes = self.shapes.where(present[:, 0], -1).gather(1, order)
        sample = sample.gather(2, order[:, None].expand_as(sample))
        return 255 * sample[:, None, :, None], shapes  # as one stored image of 3x1xP


def _load(config: DataConfig) -> dict[str, Labelled]:
    """Give placeholders for the splits. Nothing is stored, as a sample comes from its key alone."""
    blank = Labelled(
        np.zeros((_SAMPLES_IN_AN_EPOCH, 1, 1, 1), np.uint8),
        np.zeros(_SAMPLES_IN_AN_EPOCH, np.int64),
    )
    return {"train": blank, "test": blank}


CONSTELLATIONS = Source(
    _load,
    tuple(_SHAPES),
    (3, 1, _POINTS),
    lambda *_: Constellations(),
    generated_test=True,
    input="points",
)
