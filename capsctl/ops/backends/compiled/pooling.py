"""Max pooling of [B,H,W,C], which remembers each winner's place in its window."""

from torch import Tensor

from capsctl.ops.backends.compiled.lanes import (
    Array,
    if_above,
    if_nan,
    load_channels,
    repeat,
    store_channels,
)
from capsctl.ops.backends.compiled.launch import blocks_of, empty, loop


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
    for y in range(dx.shape[1]):
        rows = range(max(0, (y - size) // stride + 1), min(y // stride + 1, dout.shape[1]))
        for x in range(dx.shape[2]):
            columns = range(max(0, (x - size) // stride + 1), min(x // stride + 1, dout.shape[2]))
            for block in range(blocks):
                gradient = repeat(0)
                for row in rows:
                    for column in columns:
                        own = (y - row * stride) * size + x - column * stride
                        miss = load_channels(places[b, row, column], block) - own
                        upstream = load_channels(dout[b, row, column], block)
                        gradient += if_above(miss * miss, 0, 0, upstream)
                store_channels(dx[b, y, x], block, gradient)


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
