"""Point clouds. A sample [D,1,P] has P points in 2 or 3 dimensions, within 1 of their centre."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.draws import below, uniform
from capsctl.data.kinds.base import InputKind
from capsctl.data.split import Batch, Scene
from capsctl.errors import UserError
from capsctl.ops.rotations import uniform_rotations

STORED_MULTIPLE = 3  # times as many points are kept of a shape as the network sees at once


class TurnedClouds(Scene):
    """Makes a sample from some of a shape's stored points, turned at random.

    So no figure can rest on the shapes all standing upright, as those of most data sets do.
    """

    def __init__(self, points: int) -> None:
        super().__init__()
        self.points = points

    def forward(self, images: Tensor, targets: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        stored = images[:, :, 0]  # [B,D,stored points], in random order
        start = below(uniform(keys, 1, "points")[0], stored.shape[2] - self.points + 1)
        chosen = start[:, None, None] + torch.arange(self.points, device=keys.device)
        points = stored.gather(2, chosen.expand(-1, stored.shape[1], -1))
        turn = uniform_rotations(uniform(keys, 3, "turn"), stored.shape[1])
        return super().forward((turn @ points)[:, :, None], targets, keys)


class Clouds(InputKind):
    """Shapes as sets of points. They need no augmentation, as their scene draws and turns them."""

    exported_name = "points"

    def reader(self, config: DataConfig) -> NoReturn:
        raise UserError("This model takes point clouds, and no images.")

    def batch(self, stored: Tensor, targets: Tensor) -> Batch:
        return Batch(stored[:, 0], targets, stored)

    def augmented_batch(
        self, stored: Tensor, targets: Tensor, keys: Tensor, config: AugmentConfig
    ) -> Batch:
        return self.batch(stored, targets)

    def statistics(self, inputs: Tensor) -> dict[str, Any]:
        """Measure nothing, as each cloud is centred and scaled on its own."""
        return {}

    def preview(self, inputs: Tensor) -> Tensor:
        """Give the points [B,D,P]."""
        return inputs[:, :, 0]

    def describe(self) -> str:
        return f"{self.spec.size[1]:,} points in {self.spec.channels}-D, turned at random"

    def reworded(self, text: str) -> str:
        return text.replace("image", "shape")

    def preprocessing(self, config: DataConfig) -> dict[str, Any]:
        return {
            "dimensions": self.spec.channels,
            "points": self.spec.size[1],
            "scaling": "subtract the points' mean, and divide by their largest distance from it",
        }
