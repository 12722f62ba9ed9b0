"""Convolution by Toom-Cook tiles, in three loops: to the points, their products, and back.

The method is that of `backends/winograd.py`, which is easier to read first. A strided convolution
is the sum of its phases' convolutions. Here the work is cut into bands, each one phase of some
channels. A phase with one tap fewer is zero at the point at infinity, and leaves that point out.

Images are [B,H,W,C], and so are filters, as images of one tile. Points are [ny,nx,rows,blocks,L],
where a row is one tile of one image, and the channels lie in blocks of L lanes. A canvas is a
thread's copy of one block of one image, with the zeros of padding around it.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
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

_ROWS = 320  # a group of images has at least this many rows, if the batch has
_BAND = 128  # a band has at least this many channels, if the input has
_DEPTH = 128  # a product takes this much of its inner axis at a time, to fit the first-level cache
_TASK_ROWS = 12  # a task of a transform takes enough images for this many rows
_CPU = torch.device("cpu")


class AxisTransform(NamedTuple):
    """How one axis of an image is cut into tiles, and how a tile goes to its points."""

    matrix: Array  # [points, samples of a tile]
    adjoint: Array  # its transpose, for the way back
    step: int  # the samples from one tile to the next
    tiles: int
    before: int  # zeros ahead of the image

    @classmethod
    def of(cls, matrix: Tensor, step: int = 0, tiles: int = 1, before: int = 0) -> "AxisTransform":
        """Make one from its matrix. The defaults suit a filter, which is a single tile."""
        return cls(with_zeros_after(matrix), with_zeros_after(matrix.T), step, tiles, before)

    def extent(self, size: int) -> int:
        """Return the length of a canvas that holds all the tiles, and an image of this size."""
        return max((self.tiles - 1) * self.step + self.matrix.shape[1], self.before + size)


@inline
def _transform(
    out: Array, along_y: Array, along_x: Array, tile: Array, half: Array, add: bool, ahead: Array
) -> None:
    """Multiply `tile` [a,b,L] by matrices [c,a] along y and [d,b] along x, into `out` [c,d,L].

    `half` holds the result of the first product. Meanwhile it prefetches the points `ahead`, which
    lie too far apart for the processor to guess.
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
    """Fill a canvas [rows,columns,L] with zeros."""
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
    """Transform every tile of one task's `count` images, and write them into `points`."""
    canvas, half = canvases[thread], halves[thread]
    _clear(canvas)
    for block in range(points.shape[3]):
        for b in range(task * count, min((task + 1) * count, len(images))):
            for y in range(images.shape[1]):
                for x in range(images.shape[2]):
                    channels = images[b, y, x]
                    if channels.strides[0] == 4:  # contiguous, so a vector loads at once
                        store(canvas, (top + y, left + x), load_channels(channels, block))
                    else:
                        for lane in range(min(LANES, len(channels) - block * LANES)):
                            canvas[top + y, left + x, lane] = channels[block * LANES + lane]
            for y in range(tiles_y):
                for x in range(tiles_x):
                    row = (b * tiles_y + y) * tiles_x + x
                    tile = canvas[y * step_y :, x * step_x :]
                    tile_points = points[:, :, row, block]
                    ahead = points[:, :, row + 1, block]  # the next tile's; it is only prefetched
                    _transform(tile_points, along_y, along_x, tile, half, False, ahead)


@loop
def _from_points(
    task: int, thread: int, count: int, images: Array, points: Array,
    along_y: Array, step_y: int, tiles_y: int, top: int,
    along_x: Array, step_x: int, tiles_x: int, left: int,
    canvases: Array, halves: Array, bias: Array,
) -> None:  # fmt: skip
    """Overwrite one task's images with the adjoint of `_to_points`, plus a bias.

    The images' channels must be contiguous.
    """
    canvas, half = canvases[thread], halves[thread]
    for b in range(task * count, min((task + 1) * count, len(images))):
        for block in range(points.shape[3]):
            _clear(canvas)
            for y in range(tiles_y):
                for x in range(tiles_x):
                    row = (b * tiles_y + y) * tiles_x + x
                    tile = canvas[y * step_y :, x * step_x :]
                    tile_points = points[:, :, row, block]
                    ahead = points[:, :, row + 1, block]  # the next tile's; it is only prefetched
                    _transform(tile, along_y, along_x, tile_points, half, True, ahead)
            shift = load_channels(bias, block)
            for y in range(images.shape[1]):
                for x in range(images.shape[2]):
                    value = load(canvas, (top + y, left + x)) + shift
                    store_channels(images[b, y, x], block, value)


@loop
def _products(task: int, thread: int, out: Array, left: Array, right: Array, add: int) -> None:
    """Multiply left [M,K] by right [K,blocks,L] into out [M,blocks,L], at one task's point."""
    y, x = divmod(task, left.shape[1])
    for start in range(0, left.shape[3], _DEPTH):
        part, panels = left[y, x, :, start : start + _DEPTH], right[y, x, start : start + _DEPTH]
        for block in range(out.shape[3]):
            multiply(6, out[y, x, :, block], part, panels[:, block], add > 0 or start > 0)


def _new_points(y: int, x: int, rows: int, channels: int) -> Array:
    """Allocate an array of points [y,x,rows,blocks,L] for so many channels."""
    # Odd strides, or all of a column would compete for a few places in the cache.
    blocks = blocks_of(channels)
    return empty(y, x, rows | 1, blocks | 1, LANES).numpy()[:, :, :rows, :blocks]


def _run_transform(
    images: Array, points: Array, y: AxisTransform, x: AxisTransform, bias: Array | None
) -> None:
    """Take the images to the points or, if there is a `bias`, the points back to the images."""
    count = divide_rounding_up(_TASK_ROWS, y.tiles * x.tiles)  # the images of one task
    tasks = divide_rounding_up(len(images), count)
    canvases = scratch(y.extent(images.shape[1]), x.extent(images.shape[2]))
    halves = scratch(MOST_POINTS, MOST_POINTS)
    axes = []
    for axis in (y, x):
        matrix = axis.matrix if bias is None else axis.adjoint
        axes += [matrix, axis.step, axis.tiles, axis.before]
    if bias is None:
        _to_points(tasks, count, images, points, *axes, canvases, halves)
    else:
        _from_points(tasks, count, images, points, *axes, canvases, halves, bias)


def to_points(images: Array, y: AxisTransform, x: AxisTransform) -> Array:
    """Return the points of all the tiles of images [B,H,W,C]."""
    rows = len(images) * y.tiles * x.tiles
    points = _new_points(len(y.matrix), len(x.matrix), rows, images.shape[3])
    _run_transform(images, points, y, x, bias=None)
    return points


def from_points(
    points: Array, images: Array, y: AxisTransform, x: AxisTransform, bias: Array | None = None
) -> None:
    """Overwrite `images` [B,H,W,C] with the tiles that come back from the points, plus a bias."""
    bias = np.zeros(images.shape[3], np.float32) if bias is None else bias
    _run_transform(images, points, y, x, bias)


def _as_matrices(points: Array, channels: int) -> Array:
    """View an array of points as plain matrices [ny,nx,rows,channels]."""
    return points.reshape(*points.shape[:3], -1)[..., :channels]


def _multiply_points(left: Array, right: Array, total: Array | None = None) -> Array:
    """Return `left` [ny,nx,M,K] times the points `right`, added to `total` if there is one.

    Only the points that `right` has are computed, as a phase may lack the last.
    """
    ny, nx = right.shape[:2]
    out = _new_points(ny, nx, left.shape[2], right.shape[3] * LANES) if total is None else total
    _products(ny * nx, out, left[:ny, :nx], right, int(total is not None))
    return out


class Phase(NamedTuple):
    """One phase of one axis: the samples and taps that it takes, and their transforms."""

    samples: slice  # which of the input's it takes
    taps: slice  # and which of the filter's
    input: AxisTransform
    filter: AxisTransform


def _phases(axis: Axis, kernel: int, plan: Plan) -> Iterator[Phase]:
    """Yield each phase of one axis, for a filter of `kernel` taps."""
    stride = plan.stride
    matrices = transforms(axis.tile, axis.taps, torch.float32, _CPU)
    for phase in range(stride):
        taps = len(range(phase, kernel, stride))
        points = axis.tile + taps - 1
        # The phase starts `padding` before the image. That is `-lead` of its samples of zeros,
        # and then the image's own from `first` on.
        lead, first = divmod(phase - plan.padding, stride)
        yield Phase(
            samples=slice(first, None, stride),
            taps=slice(phase, None, stride),
            input=AxisTransform.of(matrices.input[:points, :points], axis.tile, axis.tiles, -lead),
            filter=AxisTransform.of(matrices.filter[:points, :taps]),
        )


@cache
def _bands(kernel: int, channels: int, plan: Plan) -> list[tuple[Phase, Phase, slice]]:
    """Return each band of the work: a phase down, a phase across, and a slice of the channels.

    The first band has all the points, so the others can be added to its result.
    """
    count = max(1, channels // _BAND)
    size = blocks_of(divide_rounding_up(channels, count)) * LANES
    bands = [slice(start, start + size) for start in range(0, channels, size)]
    return list(product(_phases(plan.y, kernel, plan), _phases(plan.x, kernel, plan), bands))


def _groups(images: int, plan: Plan) -> list[slice]:
    """Cut the batch into groups of images, each with about `_ROWS` tiles."""
    groups = max(1, images * plan.tiles // _ROWS)
    size = divide_rounding_up(images, groups)
    return [slice(start, start + size) for start in range(0, images, size)]


@cache
def _output_transforms(plan: Plan) -> tuple[AxisTransform, AxisTransform]:
    """Return the transforms between the output and the points, down and across."""
    along_y, along_x = plan.transforms(empty(0))
    y = AxisTransform.of(along_y.output, plan.y.tile, plan.y.tiles)
    x = AxisTransform.of(along_x.output, plan.x.tile, plan.x.tiles)
    return y, x


def _channels_last(tensor: Tensor) -> Array:
    """View a tensor [B,C,H,W] as an array [B,H,W,C]."""
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def forward(input: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan) -> Tensor:
    """Convolve input [B,C,H,W] with weight [O,C,k,k], giving [B,O,H',W']."""
    result = empty(len(input), plan.y.outputs, plan.x.outputs, len(weight))
    images, filters, out = _channels_last(input), _channels_last(weight), result.numpy()
    shift = None if bias is None else bias.detach().expand(len(weight)).contiguous().numpy()
    bands, groups = _bands(*filters.shape[2:], plan), _groups(len(images), plan)
    filter_points: dict[int, Array] = {}  # of each band, from the first group until the last
    for group in groups:
        total = None  # the output at the points, summed over the bands
        for number, (y, x, band) in enumerate(bands):
            if number not in filter_points:
                taps = filters[:, y.taps, x.taps, band].swapaxes(0, 3)
                filter_points[number] = to_points(taps, y.filter, x.filter)
            part = images[group, y.samples, x.samples, band]
            tiles = _as_matrices(to_points(part, y.input, x.input), part.shape[3])
            total = _multiply_points(tiles, filter_points[number], total)
            if group is groups[-1]:
                del filter_points[number]
        from_points(total, out[group], *_output_transforms(plan), shift)
    return result.permute(0, 3, 1, 2)


def backward(
    grad: Tensor, input: Tensor, weight: Tensor, plan: Plan, wanted: list[bool]
) -> list[Tensor | None]:
    """Return the gradients of the input and the weight, each if it is `wanted`.

    The input's tiles are transformed again, which saves keeping them from the forward pass.
    """
    images, filters, dout = map(_channels_last, (input, weight, grad))
    dinput = empty(*images.shape) if wanted[0] else None
    dweight = empty(*filters.shape) if wanted[1] else None
    dimages = None if dinput is None else dinput.numpy()  # the same memory, for the loops
    dfilters = None if dweight is None else dweight.numpy()
    bands, groups = _bands(*filters.shape[2:], plan), _groups(len(images), plan)
    filter_points: dict[int, Array] = {}  # of each band, from the first group until the last
    dfilter_points: dict[int, Array] = {}  # their gradients, summed over the groups
    for group in groups:
        upstream = _as_matrices(to_points(dout[group], *_output_transforms(plan)), len(filters))
        for number, (y, x, band) in enumerate(bands):
            samples = (group, y.samples, x.samples, band)
            taps = (..., y.taps, x.taps, band)
            if dimages is not None:
                if number not in filter_points:
                    filter_points[number] = to_points(filters[taps], y.filter, x.filter)
                dtiles = _multiply_points(upstream, filter_points[number])
                from_points(dtiles, dimages[samples], y.input, x.input)
                del dtiles  # before the next array of points is made
                if group is groups[-1]:
                    del filter_points[number]
            if dfilters is not None:
                tiles = to_points(images[samples], y.input, x.input)
                dfilter_points[number] = _multiply_points(
                    upstream.swapaxes(2, 3), tiles, dfilter_points.get(number)
                )
                if group is groups[-1]:
                    from_points(dfilter_points.pop(number), dfilters[taps], y.filter, x.filter)
    return [None if x is None else x.permute(0, 3, 1, 2) for x in (dinput, dweight)]
