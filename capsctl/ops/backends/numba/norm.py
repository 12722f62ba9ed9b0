"""Batch norm of maps [pixels,C] in training, with the ReLU that follows it.

Each direction reads the maps twice: for two sums in each channel, and then to write the result.
`terms` [5,blocks,L] are each channel's centre, scale, shift, and in the backward pass the slope and
the offset of what the two sums take from the gradient.
"""

import torch
from torch import Tensor

from capsctl.ops.backends.numba.lanes import (
    LANES,
    Array,
    Vector,
    if_above,
    inline,
    load,
    load_channels,
    store,
    store_channels,
)
from capsctl.ops.backends.numba.launch import blocks_of, empty, loop, to_lanes

_TASKS = 32


@inline
def _pixels(task: int, x: Array) -> range:
    return range(len(x) * task // _TASKS, len(x) * (task + 1) // _TASKS)


@inline
def _scaled(centred: Vector, terms: Array, block: int) -> Vector:
    return centred * load(terms, (1, block)) + load(terms, (2, block))


@inline
def _upstream(dout: Array, centred: Vector, terms: Array, block: int, relu: int) -> Vector:
    gradient = load_channels(dout, block)
    return if_above(_scaled(centred, terms, block), 0, gradient, 0) if relu else gradient


@loop
def _moments(
    task: int, thread: int, sums: Array, x: Array, dout: Array, terms: Array, relu: int
) -> None:
    """The sums of g and of g * (x - centre), where g is the gradient or else x - centre."""
    for pixel in _pixels(task, x):
        for block in range(terms.shape[1]):
            centred = load_channels(x[pixel], block) - load(terms, (0, block))
            g = _upstream(dout[pixel], centred, terms, block, relu) if len(dout) else centred
            store(sums, (task, 0, block), load(sums, (task, 0, block)) + g)
            store(sums, (task, 1, block), load(sums, (task, 1, block)) + g * centred)


@loop
def _write(
    task: int, thread: int, out: Array, x: Array, dout: Array, terms: Array, relu: int
) -> None:
    for pixel in _pixels(task, x):
        for block in range(terms.shape[1]):
            centred = load_channels(x[pixel], block) - load(terms, (0, block))
            if len(dout):
                y = _upstream(dout[pixel], centred, terms, block, relu) * load(terms, (1, block))
                y -= centred * load(terms, (3, block)) + load(terms, (4, block))
            else:
                y = _scaled(centred, terms, block)
                y = if_above(0, y, 0, y) if relu else y
            store_channels(out[pixel], block, y)


def _rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def _means(x: Tensor, dout: Tensor, relu: bool, *terms: Tensor) -> Tensor:
    sums = empty(_TASKS, 2, blocks_of(x.shape[1]), LANES).zero_()
    _moments(_TASKS, sums, x, dout, to_lanes(torch.stack(terms)).transpose(0, 1), relu)
    return sums.sum(0).flatten(1)[:, : x.shape[1]] / len(x)


def _maps(like: Tensor, x: Tensor, dout: Tensor, relu: bool, *terms: Tensor) -> Tensor:
    out = empty(len(like), *like.shape[2:], like.shape[1])
    _write(_TASKS, out.flatten(0, 2), x, dout, to_lanes(torch.stack(terms)).transpose(0, 1), relu)
    return out.permute(0, 3, 1, 2).detach()


def forward(maps: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: bool) -> list[Tensor]:
    """maps [B,C,H,W] -> the normalised maps, and each channel's mean and variance."""
    x = _rows(maps)
    guess = x[:: max(1, len(x) // 61)].mean(0)  # squares about zero would lose the variance
    miss, squares = _means(x, x[:0], relu, guess)
    mean, variance = guess + miss, (squares - miss.square()).clamp_min(0)
    scale = weight * (variance + eps).rsqrt()
    return [_maps(maps, x, x[:0], relu, mean, scale, bias), mean, variance]


def backward(
    grad: Tensor, mean: Tensor, variance: Tensor,
    maps: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: bool,
) -> list[Tensor]:  # fmt: skip
    x, dout, inverse = _rows(maps), _rows(grad), (variance + eps).rsqrt()
    scale = weight * inverse
    level, along = _means(x, dout, relu, mean, scale, bias)
    taken = scale * along * inverse.square(), scale * level
    dx = _maps(maps, x, dout, relu, mean, scale, bias, *taken)
    return [dx, len(x) * along * inverse, len(x) * level]
