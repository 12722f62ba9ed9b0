"""Max pooling of [B,H,W,C], which remembers each winner's place in its window."""

from torch import Tensor

from capsctl.ops.backends.numba.lanes import (
    Array,
    if_above,
    if_nan,
    load_channels,
    repeat,
    store_channels,
)
from capsctl.ops.backends.numba.launch import blocks_of, empty, loop


@loop
def _pool(
    b: int, thread: int, out: Array, places: Array, x: Array, size: int, stride: int, blocks: int
) -> None:
    for row in range(out.shape[1]):
        for column in range(out.shape[2]):
            top, left = row * stride, column * stride
            window = x[b, top : top + size, left : left + size]
            for block in range(blocks):
                best, place = load_channels(window[0, 0], block), repeat(0)
                for dy in range(window.shape[0]):
                    for dx in range(window.shape[1]):
                        value = load_channels(window[dy, dx], block)
                        place = if_above(value, best, dy * size + dx, place)
                        best = if_above(value, best, value, if_nan(value, best))
                store_channels(out[b, row, column], block, best)
                store_channels(places[b, row, column], block, place)


@loop
def _unpool(
    b: int, thread: int, dout: Array, places: Array, dx: Array, size: int, stride: int, blocks: int
) -> None:
    cleared = 0  # rows, each just ahead of its use so that it is still in the cache
    for row in range(dout.shape[1]):
        top = row * stride
        while cleared < (dx.shape[1] if row == dout.shape[1] - 1 else min(top + size, dx.shape[1])):
            for x in range(dx.shape[2]):
                for block in range(blocks):
                    store_channels(dx[b, cleared, x], block, repeat(0))
            cleared += 1
        for column in range(dout.shape[2]):
            window = dx[b, top : top + size, column * stride : column * stride + size]
            for block in range(blocks):
                place = load_channels(places[b, row, column], block)
                upstream = load_channels(dout[b, row, column], block)
                for dy in range(window.shape[0]):
                    for x in range(window.shape[1]):
                        miss, channels = place - (dy * size + x), window[dy, x]
                        share = if_above(miss * miss, 0, 0, upstream)
                        store_channels(channels, block, load_channels(channels, block) + share)


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def forward(x: Tensor, size: int, stride: int, *grid: int) -> list[Tensor]:
    """x [B,C,H,W] -> the largest values on a `grid`, and their places."""
    found = [empty(len(x), *grid, x.shape[1]) for _ in range(2)]
    _pool(len(x), *found, _channels_last(x), size, stride, blocks_of(x.shape[1]))
    return [part.permute(0, 3, 1, 2).detach() for part in found]


def backward(grad: Tensor, places: Tensor, x: Tensor, size: int, stride: int) -> Tensor:
    dx = empty(len(x), *x.shape[2:], x.shape[1])
    _unpool(len(x), *map(_channels_last, (grad, places)), dx, size, stride, blocks_of(x.shape[1]))
    return dx.permute(0, 3, 1, 2)
