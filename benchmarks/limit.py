"""The arithmetic limit: the operations in a step's matrix products, and the processor's best rate.

Transforms, softmaxes and the like are not counted, so they lower a step's share of the limit.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from capsctl.ops.backends.tiling import make_plan

from timing import median_seconds


def _tiles(x: torch.Size, weight: torch.Size, bias: Any, stride: int, padding: int) -> int:
    kernel = weight[2]
    plan = make_plan(x[2], x[3], kernel, stride, padding)
    points = math.prod(a.tiles * (stride * (a.tile - 1) + kernel) for a in (plan.y, plan.x))
    return 2 * x[0] * points * weight[0] * weight[1]


def _patches(x: torch.Size, weight: torch.Size, bias: Any, stride: int, padding: int) -> int:
    pixels = math.prod((side + 2 * padding - weight[2]) // stride + 1 for side in x[2:])
    return 2 * x[0] * pixels * math.prod(weight)


def _routing(u: torch.Size, weight: torch.Size, priors: Any, bias: Any, rounds: int, _: Any) -> int:
    return 2 * u[0] * math.prod(weight) * rounds


def _em(poses: torch.Size, weight: torch.Size, *rest: Any) -> int:
    return 2 * math.prod(poses) * weight[1]


# Each operator's forward pass, and its backward pass as a multiple of that (with three rounds).
_OPERATORS = {
    "compiled_tiles": (_tiles, 2),
    "compiled_patches": (_patches, 1),
    "compiled_patches_relu": (_patches, 1),
    "compiled_routing": (_routing, 5 / 3),
    "compiled_em_fit": (_em, 3),
}


def _count(formula: Callable[..., int], times: float, skip: int, *inputs: Any, **_: Any) -> int:
    return round(times * formula(*inputs[skip:]))


def operations(step: Callable[[], object]) -> int:
    formulas = {}
    for name, (formula, times) in _OPERATORS.items():
        formulas[getattr(torch.ops.capsctl, name)] = partial(_count, formula, 1, 0)
        formulas[getattr(torch.ops.capsctl, f"{name}_backward")] = partial(
            _count, formula, times, 3
        )
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        step()
    return counter.get_total_flops()


def best_rate() -> float:
    """Operations a second in a large product, by the faster of PyTorch's two libraries."""
    matrix = torch.randn(2048, 2048)
    maps, filters = matrix.view(4, 32, 16, 2048).permute(0, 3, 1, 2), matrix[..., None, None]
    products = (lambda: matrix @ matrix), (lambda: F.conv2d(maps, filters))
    return 2 * len(matrix) ** 3 / min(median_seconds(product, 5) for product in products)
