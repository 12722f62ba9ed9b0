"""When each of Numba's loops runs. All take float32 on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsctl.ops.backends import em_blocked, tiling
from capsctl.ops.backends.backend import (
    FEWEST_IMAGES,
    FEWEST_VOTES,
    Backend,
    Place,
    always,
    is_convolution,
    votes_are_many,
)
from capsctl.ops.backends.numba import operators
from capsctl.ops.backends.rules import can_patch, can_tile

_FEWEST_NUMBERS = 1 << 18  # in a map that is worth loading Numba for


def _loop(
    operation: str,
    name: str,
    run: Callable[..., Any],
    can: Callable[..., bool],
    pays: Callable[..., bool],
) -> Backend:
    """Make a loop's row of the table, adding the conditions that every loop has."""

    def can_run(at: Place, *given: Any) -> bool:
        is_eager = at.device.type == "cpu" and not torch.compiler.is_compiling()
        if not (at.policy.compiled and is_eager):
            return False
        tensors = [x for x in given if isinstance(x, Tensor)]
        return all(x.dtype == torch.float32 and x.numel() for x in tensors) and can(at, *given)

    name = f"compiled {name}"
    return Backend(operation, name, run, can_run, pays, operators.works, FEWEST_IMAGES)


def _can_patch(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return can_patch(at, x, weight, stride, padding) and is_convolution(x, weight, padding)


def _output_is_large(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return x[:, 0].numel() * len(weight) >= _FEWEST_NUMBERS * stride**2


def _can_tile(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    has_all_phases = weight.shape[2] >= stride and is_convolution(x, weight, padding)
    return has_all_phases and can_tile(at, x, weight, stride, padding)


def _tiles_pay(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return tiling.compiling_pays(len(x), weight.shape, tiling.plan_for(x, weight, stride, padding))


def _can_normalize(at: Place, x: Tensor, weight: Tensor, bias: Tensor) -> bool:
    return x.dim() == 4 and weight.shape == bias.shape == x.shape[1:2] and x[:, 0].numel() > 1


def _map_is_large(at: Place, x: Tensor, *rest: object) -> bool:
    return x.numel() >= _FEWEST_NUMBERS


def _windows_are_many(at: Place, poses: Tensor, weight: Tensor, windows: int) -> bool:
    return len(poses) * windows * weight.numel() >= FEWEST_VOTES


def _can_draw(at: Place, pictures: Tensor, *layers: Tensor) -> bool:
    return not pictures.requires_grad


def _layers_are_many(at: Place, pictures: Tensor, means: Tensor, *rest: Tensor) -> bool:
    return pictures.numel() * means.shape[1] >= _FEWEST_NUMBERS


_fitter = partial(em_blocked.fitter, operator=operators.EM_FIT)

PATCHES = _loop("convolution", "patches", operators.patch_conv2d, _can_patch, _output_is_large)
TILES = _loop("convolution", "tiles", operators.tiled_conv2d, _can_tile, _tiles_pay)
NORM = _loop("batch norm", "batch norm", operators.NORM, _can_normalize, _map_is_large)
ROUTING = _loop("dynamic routing", "routing", operators.ROUTING, always, votes_are_many)
EM = _loop("em", "EM routing", _fitter, always, _windows_are_many)
TEMPLATES = _loop("templates", "templates", operators.TEMPLATES, _can_draw, _layers_are_many)
