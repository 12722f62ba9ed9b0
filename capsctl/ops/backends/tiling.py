"""How a convolution is cut into Toom-Cook tiles, and whether that saves work."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from capsctl.ops.backends.toom_cook import MOST_POINTS, Transforms, transforms

# What moving one number through a transform costs, in multiply-adds of a large matrix product.
_TRANSFORM_COST, _COMPILED_TRANSFORM_COST = 50, 30
_LEAST_COMPILED_WORK = 5e7  # multiply-adds; less is not worth loading Numba for


@dataclass(frozen=True)
class Axis:
    """How one spatial axis is cut into tiles."""

    outputs: int
    taps: int  # of each phase's filter
    tile: int  # outputs in a tile

    @property
    def points(self) -> int:
        return self.tile + self.taps - 1

    @property
    def tiles(self) -> int:
        return -(-self.outputs // self.tile)

    @property
    def samples(self) -> int:
        """Samples of each phase that the tiles cover."""
        return self.tiles * self.tile + self.taps - 1


@dataclass(frozen=True)
class Plan:
    y: Axis
    x: Axis
    stride: int
    padding: int

    @property
    def tiles(self) -> int:
        return self.y.tiles * self.x.tiles

    def transforms(self, like: Tensor) -> tuple[Transforms, Transforms]:
        y, x = (transforms(a.tile, a.taps, like.dtype, like.device) for a in (self.y, self.x))
        return y, x


@lru_cache(maxsize=1024)
def make_plan(height: int, width: int, kernel: int, stride: int, padding: int) -> Plan | None:
    """The tiling with the fewest multiplications, or None if the kernel has too many taps."""
    taps = -(-kernel // stride)
    if taps >= MOST_POINTS or min(height, width) + 2 * padding < kernel:
        return None

    def best(size: int) -> Axis:
        outputs = (size + 2 * padding - kernel) // stride + 1
        options = [Axis(outputs, taps, tile) for tile in range(1, MOST_POINTS - taps + 2)]
        # Not `min` with a key, which PyTorch 2.11 cannot compile.
        return sorted(options, key=lambda axis: axis.tiles * axis.points)[0]

    return Plan(best(height), best(width), stride, padding)


def plan_for(x: Tensor, weight: Tensor, stride: int, padding: int) -> Plan:
    plan = make_plan(int(x.shape[2]), int(x.shape[3]), int(weight.shape[2]), stride, padding)
    assert plan is not None  # the table chooses tiles only where there is one
    return plan


def _work(
    images: int, weight_shape: torch.Size, plan: Plan, transform_cost: int
) -> tuple[int, int]:
    """Of the direct and of the tiled convolution."""
    outputs, channels, kernel, _ = weight_shape
    direct = images * plan.y.outputs * plan.x.outputs * kernel**2 * channels * outputs
    rows, inner = images * plan.tiles, plan.stride**2 * channels
    moved = rows * (inner + outputs) + inner * outputs
    return direct, plan.y.points * plan.x.points * (rows * inner * outputs + transform_cost * moved)


def tiling_pays(images: int, weight_shape: torch.Size, plan: Plan) -> bool:
    direct, tiled = _work(images, weight_shape, plan, _TRANSFORM_COST)
    return tiled < 0.8 * direct


def compiling_pays(images: int, weight_shape: torch.Size, plan: Plan) -> bool:
    direct, tiled = _work(images, weight_shape, plan, _COMPILED_TRANSFORM_COST)
    return tiled < direct and direct > _LEAST_COMPILED_WORK
