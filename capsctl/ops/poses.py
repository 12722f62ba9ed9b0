"""Affine poses in the plane, as stacked capsule autoencoders use them (Kosiorek et al. 2019)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Pose(NamedTuple):
    """The top two rows of a 3x3 matrix. The six entries have one shape, or broadcast to one."""

    xx: Tensor
    xy: Tensor
    x: Tensor
    yx: Tensor
    yy: Tensor
    y: Tensor

    @classmethod
    def of(cls, raw: Sequence[Tensor], similarity: bool = False) -> "Pose":
        """From a layer's six outputs: two scales, an angle, a shear and a place."""
        width, height = (value.sigmoid() + 0.01 for value in raw[:2])
        cos, sin = (2 * math.pi * raw[2]).cos(), (2 * math.pi * raw[2]).sin()
        shear, x, y = ((5 * value).tanh() for value in raw[3:])
        if similarity:
            return cls(width * cos, -width * sin, x, width * sin, width * cos, y)
        yx, yy = height * sin, height * cos
        return cls(width * cos + shear * yx, shear * yy - width * sin, x, yx, yy, y)

    def after(self, other: "Pose") -> "Pose":
        return Pose(
            self.xx * other.xx + self.xy * other.yx,
            self.xx * other.xy + self.xy * other.yy,
            self.xx * other.x + self.xy * other.y + self.x,
            self.yx * other.xx + self.yy * other.yx,
            self.yx * other.xy + self.yy * other.yy,
            self.yx * other.x + self.yy * other.y + self.y,
        )

    def inverse(self) -> "Pose":
        area = self.xx * self.yy - self.xy * self.yx
        xx, xy, yx, yy = self.yy / area, -self.xy / area, -self.yx / area, self.xx / area
        return Pose(xx, xy, -xx * self.x - xy * self.y, yx, yy, -yx * self.x - yy * self.y)

    def stacked(self) -> Tensor:
        """[...,6]"""
        return torch.stack(self, dim=-1)
