"""Convolution by Toom-Cook tiles, in three loops: to the points, their products, and back.

A strided convolution is the sum of its phases' convolutions, which are bands of work here. A phase
with one tap fewer is zero at the point at infinity, and leaves that point out.

Images are [B,H,W,C], and so are filters, as images of one tile. Points are [ny,nx,rows,blocks,L],
where a row is one tile of one image, and the channels lie in blocks of L lanes.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.ops.backends.numba.lanes import (
    LANES,
    Array,
    inline,
    load,
    load_channels,
    prefetch,
    repeat,
    store,
    store_channels,
)
from capsctl.ops.backends.numba.launch import blocks_of, empty, loop, scratch
from capsctl.ops.backends.numba.products import multiply, multiply_small, with_zeros_after
from capsctl.ops.backends.tiling import Axis, Plan
from capsctl.ops.backends.toom_cook import MOST_POINTS, transforms

_ROWS = 320  # in a group of images, at least
_BAND = 128  # channels
_DEPTH = 128  # of a product's inner axis, at a time: its panel stays in the first-level cache
_TASK_ROWS = 12
_CPU = torch.device("cpu")


class Cut(NamedTuple):
    """How one axis of an image goes to its points."""

    matrix: Array  # [points, samples of a tile]
    adjoint: Array
    step: int  # between tiles
    tiles: int
    before: int  # zeros ahead of the image

    @classmethod
    def of(cls, matrix: Tensor, step: int = 0, tiles: int = 1, before: int = 0) -> "Cut":
        return cls(with_zeros_after(matrix), with_zeros_after(matrix.T), step, tiles, before)

    def extent(self, size: int) -> int:
        return max((self.tiles - 1) * self.step + self.matrix.shape[1], self.before + size)


@inline
def _transform(
    out: Array, along_y: Array, along_x: Array, tile: Array, half: Array, add: bool, ahead: Array
) -> None:
    """out [c,d,LANES] from tile [a,b,LANES], by matrices [c,a] and [d,b].

    Meanwhile it asks for the points `ahead`, which lie too far apart for the processor to guess.
    """
    for b in range(along_x.shape[1]):
        multiply_small(half[: len(along_y), b], along_y, tile[: along_y.shape[1], b], False)
        for k in range(ahead.shape[1] // 2):
            prefetch(ahead, (b, k))
    for c in range(len(along_y)):
        multiply_small(out[c, : len(along_x)], along_x, half[c, : along_x.shape[1]], add)
        for k in range(ahead.shape[1] // 2, ahead.shape[1]):
            prefetch(ahead, (c, k))


@inline
def _clear(canvas: Array) -> None:
    for y in range(canvas.shape[0]):
        for x in range(canvas.shape[1]):
            store(canvas, (y, x), repeat(0))


@loop
def _to_points(
    task: int, thread: int, count: int, images: Array, points: Array,
    along_y: Array, step_y: int, tiles_y: int, top: int,
    along_x: Array, step_x: int, tiles_x: int, left: int,
    canvases: Array, halves: Array,
) -> None:  # fmt: skip
    canvas, half = canvases[thread], halves[thread]
    _clear(canvas)
    for block in range(points.shape[3]):
        for b in range(task * count, min((task + 1) * count, len(images))):
            for y in range(images.shape[1]):
                for x in range(images.shape[2]):
                    channels = images[b, y, x]
                    if channels.strides[0] == 4:
                        store(canvas, (top + y, left + x), load_channels(channels, block))
                    else:
                        for lane in range(min(LANES, len(channels) - block * LANES)):
                            canvas[top + y, left + x, lane] = channels[block * LANES + lane]
            for y in range(tiles_y):
                for x in range(tiles_x):
                    row, tile = (b * tiles_y + y) * tiles_x + x, canvas[y * step_y :, x * step_x :]
                    own, ahead = points[:, :, row, block], points[:, :, row + 1, block]
                    _transform(own, along_y, along_x, tile, half, False, ahead)


@loop
def _from_points(
    task: int, thread: int, count: int, images: Array, points: Array,
    along_y: Array, step_y: int, tiles_y: int, top: int,
    along_x: Array, step_x: int, tiles_x: int, left: int,
    canvases: Array, halves: Array, bias: Array,
) -> None:  # fmt: skip
    """The adjoint of `_to_points`, plus a bias. The images' channels must be contiguous."""
    canvas, half = canvases[thread], halves[thread]
    for b in range(task * count, min((task + 1) * count, len(images))):
        for block in range(points.shape[3]):
            _clear(canvas)
            for y in range(tiles_y):
                for x in range(tiles_x):
                    row, tile = (b * tiles_y + y) * tiles_x + x, canvas[y * step_y :, x * step_x :]
                    own, ahead = points[:, :, row, block], points[:, :, row + 1, block]
                    _transform(tile, along_y, along_x, own, half, True, ahead)
            shift = load_channels(bias, block)
            for y in range(images.shape[1]):
                for x in range(images.shape[2]):
                    store_channels(
                        images[b, y, x], block, load(canvas, (top + y, left + x)) + shift
                    )


@loop
def _products(task: int, thread: int, out: Array, left: Array, right: Array, add: int) -> None:
    """At each point, out [M,blocks,LANES] from left [M,K] and right [K,blocks,LANES]."""
    y, x = divmod(task, left.shape[1])
    for start in range(0, left.shape[3], _DEPTH):
        part, panels = left[y, x, :, start : start + _DEPTH], right[y, x, start : start + _DEPTH]
        for block in range(out.shape[3]):
            multiply(6, out[y, x, :, block], part, panels[:, block], add + start > 0)


def _new_points(y: int, x: int, rows: int, channels: int) -> Array:
    # Odd strides, or all of a column would compete for a few places in the cache.
    blocks = blocks_of(channels)
    return empty(y, x, rows | 1, blocks | 1, LANES).numpy()[:, :, :rows, :blocks]


def _move(kernel: Array, images: Array, points: Array, y: Cut, x: Cut, *bias: Array) -> None:
    count = -(-_TASK_ROWS // (y.tiles * x.tiles))
    canvas = scratch(y.extent(images.shape[1]), x.extent(images.shape[2]))
    cuts = [part for cut in (y, x) for part in (cut.adjoint if bias else cut.matrix, *cut[2:])]
    work = canvas, scratch(MOST_POINTS, MOST_POINTS)
    kernel(-(-len(images) // count), count, images, points, *cuts, *work, *bias)


def to_points(images: Array, y: Cut, x: Cut) -> Array:
    rows = len(images) * y.tiles * x.tiles
    points = _new_points(len(y.matrix), len(x.matrix), rows, images.shape[3])
    _move(_to_points, images, points, y, x)
    return points


def from_points(points: Array, images: Array, y: Cut, x: Cut, bias: Array | None = None) -> None:
    bias = np.zeros(images.shape[3], np.float32) if bias is None else bias
    _move(_from_points, images, points, y, x, bias)


def _matrices(points: Array, channels: int) -> Array:
    """-> [ny,nx,rows,channels]."""
    return points.reshape(*points.shape[:3], -1)[..., :channels]


def _times(left: Array, right: Array, total: Array | None = None) -> Array:
    """`left` [ny,nx,M,K] times the points `right`, at the points that they share, plus a total."""
    ny, nx = right.shape[:2]
    out = _new_points(ny, nx, left.shape[2], right.shape[3] * LANES) if total is None else total
    _products(ny * nx, out, left[:ny, :nx], right, int(total is not None))
    return out


class Phase(NamedTuple):
    """Of one axis."""

    samples: slice
    taps: slice
    input: Cut
    filter: Cut


def _phases(axis: Axis, kernel: int, plan: Plan) -> Iterator[Phase]:
    stride, found = plan.stride, transforms(axis.tile, axis.taps, torch.float32, _CPU)
    for phase in range(stride):
        taps = len(range(phase, kernel, stride))
        points, (lead, first) = axis.tile + taps - 1, divmod(phase - plan.padding, stride)
        yield Phase(
            slice(first, None, stride),
            slice(phase, None, stride),
            Cut.of(found.input[:points, :points], axis.tile, axis.tiles, -lead),
            Cut.of(found.filter[:points, :taps]),
        )


@cache
def _bands(kernel: int, channels: int, plan: Plan) -> list[tuple[Phase, Phase, slice]]:
    """The first has all the points."""
    count = max(1, channels // _BAND)
    size = blocks_of(-(-channels // count)) * LANES
    bands = [slice(start, start + size) for start in range(0, channels, size)]
    return list(product(_phases(plan.y, kernel, plan), _phases(plan.x, kernel, plan), bands))


def _groups(images: int, plan: Plan) -> list[slice]:
    size = -(-images // max(1, images * plan.tiles // _ROWS))
    return [slice(start, start + size) for start in range(0, images, size)]


@cache
def _output_cuts(plan: Plan) -> tuple[Cut, Cut]:
    matrices = plan.transforms(empty(0))
    y, x = (
        Cut.of(m.output, a.tile, a.tiles) for m, a in zip(matrices, (plan.y, plan.x), strict=True)
    )
    return y, x


def _channels_last(tensor: Tensor) -> Array:
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def forward(input: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Tensor:
    result = empty(len(input), plan.y.outputs, plan.x.outputs, len(weight))
    images, filters, out = _channels_last(input), _channels_last(weight), result.numpy()
    shift = None if bias is None else bias.detach().expand(len(weight)).contiguous().numpy()
    bands, groups, kept = _bands(*filters.shape[2:], plan), _groups(len(images), plan), {}
    for group in groups:
        total = None
        for number, (y, x, band) in enumerate(bands):
            if number not in kept:
                taps = filters[:, y.taps, x.taps, band].swapaxes(0, 3)
                kept[number] = to_points(taps, y.filter, x.filter)
            part = images[group, y.samples, x.samples, band]
            tiles = _matrices(to_points(part, y.input, x.input), part.shape[3])
            total = _times(tiles, kept[number], total)
            if group is groups[-1]:
                del kept[number]
        from_points(total, out[group], *_output_cuts(plan), shift)
    return result.permute(0, 3, 1, 2)


def backward(
    grad: Tensor, input: Tensor, weight: Tensor, plan: Plan, wanted: list[bool]
) -> list[Tensor | None]:
    """For the input and the weight. The input's tiles are made again, which saves their memory."""
    images, filters, dout = map(_channels_last, (input, weight, grad))
    found = [
        empty(*x.shape) if yes else None for x, yes in zip((images, filters), wanted, strict=False)
    ]
    dimages, dfilters = (None if x is None else x.numpy() for x in found)
    bands, groups = _bands(*filters.shape[2:], plan), _groups(len(images), plan)
    kept: dict[int, Array] = {}
    totals: dict[int, Array] = {}
    for group in groups:
        upstream = _matrices(to_points(dout[group], *_output_cuts(plan)), len(filters))
        for number, (y, x, band) in enumerate(bands):
            samples, taps = (group, y.samples, x.samples, band), (..., y.taps, x.taps, band)
            if dimages is not None:
                if number not in kept:
                    kept[number] = to_points(filters[taps], y.filter, x.filter)
                from_points(_times(upstream, kept[number]), dimages[samples], y.input, x.input)
                if group is groups[-1]:
                    del kept[number]
            if dfilters is not None:
                tiles = to_points(images[samples], y.input, x.input)
                totals[number] = _times(upstream.swapaxes(2, 3), tiles, totals.get(number))
                if group is groups[-1]:
                    from_points(totals.pop(number), dfilters[taps], y.filter, x.filter)
    return [None if x is None else x.permute(0, 3, 1, 2) for x in found]
