"""Affine poses in the plane, as stacked capsule autoencoders use them (Kosiorek et al. 2019)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Pose(NamedTuple):
    """An affine map, which takes a point (u, v) to (xx*u + xy*v + x, yx*u + yy*v + y).

    These are the top two rows of a 3x3 matrix. The six tensors have one shape, or broadcast to one.
    """

    xx: Tensor
    xy: Tensor
    x: Tensor
    yx: Tensor
    yy: Tensor
    y: Tensor

    @classmethod
    def of(cls, raw: Sequence[Tensor], similarity: bool = False) -> "Pose":
        """Make poses from a layer's six outputs: two scales, an angle, a shear, and x and y.

        A `similarity` only moves, turns and scales evenly, so it ignores the second scale and the
        shear.
        """
        raw_width, raw_height, turns, raw_shear, raw_x, raw_y = raw
        width = raw_width.sigmoid() + 0.01  # never quite 0, so that every pose has an inverse
        height = raw_height.sigmoid() + 0.01
        cos = (2 * math.pi * turns).cos()
        sin = (2 * math.pi * turns).sin()
        shear = (5 * raw_shear).tanh()
        x = (5 * raw_x).tanh()
        y = (5 * raw_y).tanh()
        if similarity:
            return cls(width * cos, -width * sin, x, width * sin, width * cos, y)
        yx = height * sin
        yy = height * cos
        return cls(width * cos + shear * yx, shear * yy - width * sin, x, yx, yy, y)

    def after(self, other: "Pose") -> "Pose":
        """Return the map that applies `other` and then this one: the product of their matrices."""
        return Pose(
            self.xx * other.xx + self.xy * other.yx,
            self.xx * other.xy + self.xy * other.yy,
            self.xx * other.x + self.xy * other.y + self.x,
            self.yx * other.xx + self.yy * other.yx,
            self.yx * other.xy + self.yy * other.yy,
            self.yx * other.x + self.yy * other.y + self.y,
        )

    def inverse(self) -> "Pose":
        """Return the map that undoes this one."""
        determinant = self.xx * self.yy - self.xy * self.yx
        xx, xy = self.yy / determinant, -self.xy / determinant
        yx, yy = -self.yx / determinant, self.xx / determinant
        return Pose(xx, xy, -xx * self.x - xy * self.y, yx, yy, -yx * self.x - yy * self.y)

    def stacked(self) -> Tensor:
        """Return the six entries as one tensor [...,6]."""
        return torch.stack(self, dim=-1)
