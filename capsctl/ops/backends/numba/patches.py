"""A convolution of few input channels, as a network's first layer is.

A few patches at a time are copied into the rows of a matrix, which is multiplied by the filters. A
tap is one value of a patch. The bias is one more tap, whose value is always 1, and the ReLU is
applied on the way out. The loops write the O output channels as [pixels,O].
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
from capsctl.ops.backends.numba.launch import blocks_of, empty, loop, scratch, to_lanes
from capsctl.ops.backends.numba.products import multiply

_PIXELS = 60  # the patches that are multiplied at a time
_TASKS = 32  # fixed, so that the sums do not depend on the number of threads


@inline
def _gather(patches: Array, flat: Array, corners: Array, taps: Array) -> None:
    """Copy the patch that starts at each of `corners` into a row of `patches`."""
    for pixel in range(len(corners)):
        window = flat[corners[pixel] :]
        for tap in range(len(taps)):
            patches[pixel, tap] = window[taps[tap]]


@loop
def _convolve(
    task: int, thread: int, out: Array, filters: Array, relu: int,
    flat: Array, corners: Array, taps: Array, all_patches: Array, all_sums: Array,
) -> None:  # fmt: skip
    """Compute one task's share of the output pixels."""
    first, end = len(out) * task // _TASKS, len(out) * (task + 1) // _TASKS
    for start in range(first, end, _PIXELS):
        count = min(_PIXELS, end - start)
        patches, sums = all_patches[thread, :count], all_sums[thread]
        _gather(patches, flat, corners[start : start + count], taps)
        for block in range(len(filters)):
            multiply(6, sums[block], patches, filters[block], False)
        for pixel in range(count):
            for block in range(len(filters)):
                x = load(sums, (block, pixel))
                store_channels(out[start + pixel], block, if_above(0, x, 0, x) if relu else x)


@loop
def _filter_gradient(
    task: int, thread: int, dfilters: Array, dout: Array, out: Array, relu: int,
    flat: Array, corners: Array, taps: Array, all_patches: Array, all_sums: Array,
) -> None:  # fmt: skip
    """Add up the filters' gradient over one task's share of the pixels, in `dfilters[task]`."""
    first, end = len(dout) * task // _TASKS, len(dout) * (task + 1) // _TASKS
    for start in range(first, end, _PIXELS):
        count = min(_PIXELS, end - start)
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


def _patch_layout(x: Tensor, weight: Tensor, stride: int, padding: int) -> list[Tensor]:
    """Return the last five arguments of both loops, which say where the patches lie.

    They are the padded input as one flat row; the index at which each patch starts [B,H',W']; the
    index of each tap from that start; and scratch arrays for the patches and their products.
    """
    outputs, channels, kernel, _ = weight.shape
    x = F.pad(x, (padding,) * 4).contiguous()
    places = torch.arange(x.numel(), device="cpu").view(x.shape)
    corners = places[:, 0, : x.shape[2] - kernel + 1 : stride, : x.shape[3] - kernel + 1 : stride]
    taps = places[0, :channels, :kernel, :kernel].flatten()
    patches = x.new_ones(
        torch.get_num_threads(), _PIXELS, len(taps) + 1
    )  # the last 1 is the bias's
    return [x.flatten(), corners, taps, patches, scratch(blocks_of(outputs), _PIXELS)]


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, relu: bool
) -> Tensor:
    """Convolve x [B,C,H,W] with weight [O,C,k,k], giving [B,O,H',W']."""
    flat, corners, *rest = _patch_layout(x, weight, stride, padding)
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    filters = to_lanes(torch.cat([weight.flatten(1).T, bias[None]]))  # [blocks,taps+1,L]
    out = empty(*corners.shape, len(weight))
    _convolve(_TASKS, out.flatten(0, 2), filters, relu, flat, corners.flatten(), *rest)
    return out.permute(0, 3, 1, 2)


def _by_pixel(maps: Tensor) -> Tensor:
    """Return maps [B,O,H,W] as contiguous [pixels,O]."""
    return maps.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def backward(
    grad: Tensor, out: Tensor | None, x: Tensor, weight: Tensor, stride: int, padding: int
) -> list[Tensor]:
    """Return the gradients of the weight and the bias. Give `out` if it went through the ReLU."""
    flat, corners, *rest = _patch_layout(x, weight, stride, padding)
    relu = out is not None
    dout = _by_pixel(grad)
    outputs = dout if out is None else _by_pixel(out)  # the loop reads it only for the ReLU
    by_task = empty(_TASKS, blocks_of(len(weight)), weight[0].numel() + 1, LANES).zero_()
    _filter_gradient(_TASKS, by_task, dout, outputs, relu, flat, corners.flatten(), *rest)
    dfilters = by_task.sum(0).transpose(1, 2).flatten(0, 1)[: len(weight)]  # [O,taps+1]
    return [dfilters[:, :-1].reshape(weight.shape), dfilters[:, -1]]
