"""A convolution of few input channels: a few patches at a time, times the filters.

The bias is one more tap, and the ReLU is applied on the way out. The output is [pixels,O].
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.numba.lanes import (
    LANES,
    Array,
    if_above,
    inline,
    load,
    load_channels,
    store,
    store_channels,
)
from capsctl.ops.backends.numba.launch import blocks_of, empty, loop, scratch
from capsctl.ops.backends.numba.products import multiply

_PIXELS = 60  # at a time
_TASKS = 32


@inline
def _gather(patches: Array, flat: Array, corners: Array, taps: Array) -> None:
    for pixel in range(len(corners)):
        window = flat[corners[pixel] :]
        for tap in range(len(taps)):
            patches[pixel, tap] = window[taps[tap]]


@loop
def _convolve(
    task: int, thread: int, out: Array, filters: Array, relu: int,
    flat: Array, corners: Array, taps: Array, all_patches: Array, all_sums: Array,
) -> None:  # fmt: skip
    for start in range(len(out) * task // _TASKS, len(out) * (task + 1) // _TASKS, _PIXELS):
        count = min(_PIXELS, len(out) * (task + 1) // _TASKS - start)
        patches, found = all_patches[thread, :count], all_sums[thread]
        _gather(patches, flat, corners[start : start + count], taps)
        for block in range(len(filters)):
            multiply(6, found[block], patches, filters[block], False)
        for pixel in range(count):
            for block in range(len(filters)):
                x = load(found, (block, pixel))
                store_channels(out[start + pixel], block, if_above(0, x, 0, x) if relu else x)


@loop
def _filter_gradient(
    task: int, thread: int, dfilters: Array, dout: Array, out: Array, relu: int,
    flat: Array, corners: Array, taps: Array, all_patches: Array, all_sums: Array,
) -> None:  # fmt: skip
    for start in range(len(dout) * task // _TASKS, len(dout) * (task + 1) // _TASKS, _PIXELS):
        count = min(_PIXELS, len(dout) * (task + 1) // _TASKS - start)
        patches, upstream = all_patches[thread, :count], all_sums[thread, :, :count]
        _gather(patches, flat, corners[start : start + count], taps)
        for pixel in range(count):
            for block in range(len(upstream)):
                x = load_channels(dout[start + pixel], block)
                if relu:
                    x = if_above(load_channels(out[start + pixel], block), 0, x, 0)
                store(upstream, (block, pixel), x)
        for block in range(len(upstream)):
            multiply(5, dfilters[task, block], patches.T, upstream[block], True)


def _windows(x: Tensor, weight: Tensor, stride: int, padding: int) -> list[Tensor]:
    """The pixels; where each patch starts [B,H',W'], and its taps from there; and room to work."""
    x, (outputs, channels, kernel, _) = F.pad(x, (padding,) * 4).contiguous(), weight.shape
    places = torch.arange(x.numel(), device="cpu").view(x.shape)
    corners = places[:, 0, : x.shape[2] - kernel + 1 : stride, : x.shape[3] - kernel + 1 : stride]
    taps = places[0, :channels, :kernel, :kernel].flatten()
    patches = x.new_ones(torch.get_num_threads(), _PIXELS, len(taps) + 1)
    return [x.flatten(), corners, taps, patches, scratch(blocks_of(outputs), _PIXELS)]


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, relu: bool
) -> Tensor:
    flat, corners, *rest = _windows(x, weight, stride, padding)
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    filters = F.pad(torch.cat([weight.flatten(1).T, bias[None]]), (0, -len(weight) % LANES))
    filters = filters.unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()
    out = empty(*corners.shape, len(weight))
    _convolve(_TASKS, out.flatten(0, 2), filters, relu, flat, corners.flatten(), *rest)
    return out.permute(0, 3, 1, 2)


def backward(
    grad: Tensor, out: Tensor | None, x: Tensor, weight: Tensor, stride: int, padding: int
) -> list[Tensor]:
    """For the weight and the bias. `out` is given if it went through the ReLU."""
    flat, corners, *rest = _windows(x, weight, stride, padding)
    maps = [
        m.permute(0, 2, 3, 1).contiguous().flatten(0, 2)
        for m in (grad, grad if out is None else out)
    ]
    parts = empty(_TASKS, blocks_of(len(weight)), weight[0].numel() + 1, LANES).zero_()
    _filter_gradient(_TASKS, parts, *maps, out is not None, flat, corners.flatten(), *rest)
    found = parts.sum(0).transpose(1, 2).flatten(0, 1)[: len(weight)]
    return [found[:, :-1].reshape(weight.shape), found[:, -1]]
