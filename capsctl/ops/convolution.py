"""Convolution: `torch.nn.functional.conv2d` is the reference, and this file picks a tuned form."""

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends import winograd
from capsctl.ops.kernels import Kernels, wants_tuned

# What moving one number through a transform costs, in multiply-adds of a large matrix product.
_TRANSFORM_COST = 50
_FEWEST_TILED_CHANNELS = 8


class FilterCache:
    """Transformed filters, kept from batch to batch while the weights stay the same."""

    def __init__(self) -> None:
        self._kept: tuple[object, list[Tensor]] | None = None

    def clear(self) -> None:
        self._kept = None

    def get(self, weight: Tensor, plan: winograd.Plan) -> list[Tensor]:
        version = None if weight.is_inference() else weight._version
        key = (plan, weight.data_ptr(), weight.dtype, version)
        if self._kept is None or self._kept[0] != key:
            self._kept = key, winograd.transform_filters(weight.detach(), plan)
        return self._kept[1]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    *,
    kernels: Kernels = "auto",
    cache: FilterCache | None = None,
) -> Tensor:
    """x [B,C,H,W], weight [O,C,k,k] -> [B,O,H',W'], by the kernel that suits the shape."""
    channels, kernel = weight.shape[1], weight.shape[2]
    if _can_tune(x) and channels < _FEWEST_TILED_CHANNELS:
        if wants_tuned(kernels, pays=x.is_cpu and len(weight) >= 128 and len(x) >= 8):
            return patch_conv2d(x, weight, bias, stride, padding)
    elif _can_tune(x):
        plan = winograd.make_plan(x.shape[2], x.shape[3], kernel, stride, padding)
        if plan and wants_tuned(kernels, pays=x.is_cpu and tiling_pays(len(x), weight.shape, plan)):
            return winograd.conv2d(
                x, weight, bias, plan, cache.get(weight, plan) if cache else None
            )
    return F.conv2d(x, weight, bias, stride, padding)


def _can_tune(x: Tensor) -> bool:
    """The transforms amplify rounding errors, so they are never used below float32."""
    if torch.compiler.is_exporting() or x.is_meta or torch.is_autocast_enabled(x.device.type):
        return False
    return x.dim() == 4 and len(x) > 0 and x.dtype in (torch.float32, torch.float64)


def tiling_pays(images: int, weight_shape: torch.Size, plan: winograd.Plan) -> bool:
    """Compare the work of the tiled and the direct convolution."""
    outputs, channels, kernel, _ = weight_shape
    direct = images * plan.y.outputs * plan.x.outputs * kernel**2 * channels * outputs
    rows, inner = images * plan.tiles, plan.stride**2 * channels
    moved = rows * (inner + outputs) + inner * outputs
    tiled = plan.y.points * plan.x.points * (rows * inner * outputs + _TRANSFORM_COST * moved)
    return tiled < 0.8 * direct


def patch_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
) -> Tensor:
    """A convolution of few input channels as one matrix product, channels last in memory."""
    kernel = weight.shape[2]
    patches = F.pad(x, (padding,) * 4).unfold(2, kernel, stride).unfold(3, kernel, stride)
    patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3)  # [B,H',W',C*k*k]
    filters = weight.flatten(1)
    if bias is not None:  # as one more tap, which saves a pass over the large output each way
        patches = F.pad(patches, (0, 1), value=1.0)
        filters = torch.cat([filters, bias[:, None]], dim=1)
    return (patches @ filters.T).permute(0, 3, 1, 2)
