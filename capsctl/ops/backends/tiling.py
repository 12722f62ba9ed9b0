"""How a convolution is cut into Toom-Cook tiles, and whether that saves work.

A convolution of stride s is s*s convolutions of stride 1, called its phases: each takes every s-th
sample of the input and every s-th tap of the filter. `toom_cook.py` says what a point is.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.ops.backends.toom_cook import MOST_POINTS, Transforms, transforms

# What moving one number through a transform costs, in multiply-adds of a large matrix product.
_TRANSFORM_COST = 50  # in PyTorch
_COMPILED_TRANSFORM_COST = 30  # in Numba's loops
_LEAST_COMPILED_WORK = 5e7  # multiply-adds; less is not worth loading Numba for


@dataclass(frozen=True)
class Axis:
    """How one spatial axis is cut into tiles."""

    outputs: int  # the length of the convolution's output
    taps: int  # of each phase's filter
    tile: int  # outputs in a tile

    @property
    def points(self) -> int:
        """Count the points, and so the multiplications, that one tile takes."""
        return self.tile + self.taps - 1

    @property
    def tiles(self) -> int:
        """Count the tiles that cover the output."""
        return divide_rounding_up(self.outputs, self.tile)

    @property
    def samples(self) -> int:
        """Count each phase's samples that the tiles cover."""
        return self.tiles * self.tile + self.taps - 1


@dataclass(frozen=True)
class Plan:
    """How a whole convolution is cut into tiles, down (`y`) and across (`x`)."""

    y: Axis
    x: Axis
    stride: int
    padding: int

    @property
    def tiles(self) -> int:
        """Count the tiles in one image."""
        return self.y.tiles * self.x.tiles

    def transforms(self, like: Tensor) -> tuple[Transforms, Transforms]:
        """Return the matrices of both axes, with the type and device of `like`."""
        y, x = (transforms(a.tile, a.taps, like.dtype, like.device) for a in (self.y, self.x))
        return y, x


@lru_cache(maxsize=1024)
def make_plan(height: int, width: int, kernel: int, stride: int, padding: int) -> Plan | None:
    """Return the tiling with the fewest multiplications, or None if the filter is too large."""
    taps = divide_rounding_up(kernel, stride)
    if taps >= MOST_POINTS or min(height, width) + 2 * padding < kernel:
        return None

    def best(size: int) -> Axis:
        """Return the cheapest way to tile an axis of the input with this size."""
        outputs = (size + 2 * padding - kernel) // stride + 1
        options = [Axis(outputs, taps, tile) for tile in range(1, MOST_POINTS - taps + 2)]
        # Not `min` with a key, which PyTorch 2.11 cannot compile.
        return sorted(options, key=lambda axis: axis.tiles * axis.points)[0]

    return Plan(best(height), best(width), stride, padding)


def plan_for(x: Tensor, weight: Tensor, stride: int, padding: int) -> Plan:
    """Return the tiling of an input [B,C,H,W] and a weight [O,C,k,k], which must have one."""
    plan = make_plan(int(x.shape[2]), int(x.shape[3]), int(weight.shape[2]), stride, padding)
    assert plan is not None  # the table chooses tiles only where there is one
    return plan


def _work(
    images: int, weight_shape: torch.Size, plan: Plan, transform_cost: int
) -> tuple[int, int]:
    """Estimate the multiply-adds of the direct convolution, and of the tiled one."""
    outputs, channels, kernel, _ = weight_shape
    direct = images * plan.y.outputs * plan.x.outputs * kernel**2 * channels * outputs
    # At each point, [rows,inner] is multiplied by [inner,outputs]. Both of those matrices, and
    # their product, go through a transform.
    rows = images * plan.tiles
    inner = plan.stride**2 * channels
    transformed = rows * inner + inner * outputs + rows * outputs
    at_each_point = rows * inner * outputs + transform_cost * transformed
    return direct, plan.y.points * plan.x.points * at_each_point


def tiling_pays(images: int, weight_shape: torch.Size, plan: Plan) -> bool:
    """Return whether tiles in PyTorch should be clearly faster than the direct convolution."""
    direct, tiled = _work(images, weight_shape, plan, _TRANSFORM_COST)
    return tiled < 0.8 * direct


def compiling_pays(images: int, weight_shape: torch.Size, plan: Plan) -> bool:
    """Return whether Numba's tiles should be faster, and the work is worth loading Numba for."""
    direct, tiled = _work(images, weight_shape, plan, _COMPILED_TRANSFORM_COST)
    return tiled < direct and direct > _LEAST_COMPILED_WORK
