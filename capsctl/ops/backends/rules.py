"""When each of the tuned kernels that are written in PyTorch runs."""

import torch
from torch import Tensor

from capsctl.ops.backends import em_blocked, factored, patches, routing_blocked, tiling, winograd
from capsctl.ops.backends.backend import (
    FEWEST_HIDDEN_CHANNELS,
    FEWEST_IMAGES,
    FEWEST_VOTES,
    Backend,
    Place,
    RoutingKernel,
    always,
    votes_are_many,
)


def _is_full_precision(at: Place, x: Tensor) -> bool:
    """Tell whether x is a batch in float32 or better. The transforms amplify rounding errors."""
    is_batch = x.dim() == 4 and len(x) > 0
    return is_batch and not at.autocast and x.dtype in (torch.float32, torch.float64)


def can_patch(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    """Tell whether this is a first convolution, which has few input channels."""
    return _is_full_precision(at, x) and weight.shape[1] < FEWEST_HIDDEN_CHANNELS


def _patches_pay(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return at.device.type == "cpu" and len(weight) >= 128 and len(x) >= FEWEST_IMAGES


def _pixels_are_few(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    """Tell whether rearranging large filters would cost more than using them, as for one image."""
    is_large = at.device.type == "cpu" and weight.numel() >= 1 << 21 and _is_full_precision(at, x)
    return is_large and x.numel() <= 256 * stride**2 * x.shape[1]


def can_tile(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    """Tell whether this is a hidden convolution that Toom-Cook tiles can cover."""
    if not _is_full_precision(at, x) or weight.shape[1] < FEWEST_HIDDEN_CHANNELS:
        return False
    return tiling.make_plan(x.shape[2], x.shape[3], weight.shape[2], stride, padding) is not None


def _can_tile_here(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    """Leave a GPU's convolutions to cuDNN before a tiling is planned, unless the user insists."""
    is_wanted = at.device.type == "cpu" or at.policy.mode == "tuned"
    return is_wanted and can_tile(at, x, weight, stride, padding)


def _tiles_pay(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return tiling.tiling_pays(len(x), weight.shape, tiling.plan_for(x, weight, stride, padding))


def _em_blocks_pay(at: Place, poses: Tensor, weight: Tensor, windows: int) -> bool:
    """Work in blocks to stay in a CPU's cache, and on CUDA only if the votes would not fit."""
    votes = len(poses) * windows * weight.numel()
    return at.policy.lean if at.device.type == "cuda" else votes >= 2 * FEWEST_VOTES


PATCHES = Backend("convolution", "patch convolution", patches.conv2d, can_patch, _patches_pay)
FEW_PATCHES = Backend("convolution", "patch convolution", patches.conv2d, _pixels_are_few, always)
TILES = Backend("convolution", "tiled convolution", winograd.conv2d, _can_tile_here, _tiles_pay)
ROUTING = Backend(
    "routing",
    "blocked routing",
    RoutingKernel(factored.batch_last, routing_blocked.routing_pass),
    always,
    votes_are_many,
)
VOTES = Backend("votes", "factored votes", factored.FactoredVotes, always, votes_are_many)
EM = Backend("em", "blocked EM routing", em_blocked.fitter, always, _em_blocks_pay)
