"""Max pooling, with a vector of channels in place of each number.

It remembers each winner's place in its window, which is all that the backward pass needs. The loops
take maps [B,H,W,C], and a task is one image.
"""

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
    """Write the largest value of each window of image `b`, and its place, row * size + column."""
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
    """Give the gradient of each output of image `b` to the input that won its window."""
    # Rows of `dx` are zeroed just ahead of their use, so that they are still in the cache.
    cleared = 0
    for row in range(dout.shape[1]):
        top = row * stride
        is_last_row = row == dout.shape[1] - 1
        needed = dx.shape[1] if is_last_row else min(top + size, dx.shape[1])
        while cleared < needed:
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
                        channels = window[dy, x]
                        difference = place - (dy * size + x)  # 0 in the lanes where this one won
                        share = if_above(difference * difference, 0, 0, upstream)
                        store_channels(channels, block, load_channels(channels, block) + share)


def _channels_last(x: Tensor) -> Tensor:
    """Return maps [B,C,H,W] as contiguous [B,H,W,C]."""
    return x.permute(0, 2, 3, 1).contiguous()


def forward(x: Tensor, size: int, stride: int, *grid: int) -> list[Tensor]:
    """Pool x [B,C,H,W] to the size `grid`, and return the values and their places."""
    out = empty(len(x), *grid, x.shape[1])
    places = empty(*out.shape)
    _pool(len(x), out, places, _channels_last(x), size, stride, blocks_of(x.shape[1]))
    return [maps.permute(0, 3, 1, 2).detach() for maps in (out, places)]


def backward(grad: Tensor, places: Tensor, x: Tensor, size: int, stride: int) -> Tensor:
    """Return the gradient of x [B,C,H,W], from that of the output and the winners' places."""
    dx = empty(len(x), *x.shape[2:], x.shape[1])
    dout, places = _channels_last(grad), _channels_last(places)
    _unpool(len(x), dout, places, dx, size, stride, blocks_of(x.shape[1]))
    return dx.permute(0, 3, 1, 2)
