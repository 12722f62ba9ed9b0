"""Batch norm of maps [pixels,C] in training, with the ReLU that follows it.

Each pass reads the maps twice: for two sums in each channel, and then to write the result. Both
passes use the same two loops, and an empty `dout` means the forward pass.

`terms` [5,blocks,L] holds five numbers for each channel. With centred = x - centre:

    forward:   y = centred * scale + shift
    backward:  dx = dout * scale - (centred * slope + offset)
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

_TASKS = 32  # fixed, so that the sums do not depend on the number of threads
_CENTRE, _SCALE, _SHIFT, _SLOPE, _OFFSET = range(5)  # the rows of `terms`


@inline
def _pixels(task: int, x: Array) -> range:
    """Return the pixels that one task works on."""
    return range(len(x) * task // _TASKS, len(x) * (task + 1) // _TASKS)


@inline
def _scaled(centred: Vector, terms: Array, block: int) -> Vector:
    """Return the norm's output, before any ReLU, for one vector of centred channels."""
    return centred * load(terms, (_SCALE, block)) + load(terms, (_SHIFT, block))


@inline
def _upstream(dout: Array, centred: Vector, terms: Array, block: int, relu: int) -> Vector:
    """Return one vector of a pixel's gradient, with zeros where the ReLU cut the output off."""
    gradient = load_channels(dout, block)
    return if_above(_scaled(centred, terms, block), 0, gradient, 0) if relu else gradient


@loop
def _moments(
    task: int, thread: int, sums: Array, x: Array, dout: Array, terms: Array, relu: int
) -> None:
    """Add up g and g * centred over one task's pixels, in `sums` [tasks,2,blocks,L].

    In the forward pass g is the centred input, and in the backward pass the gradient.
    """
    for pixel in _pixels(task, x):
        for block in range(terms.shape[1]):
            centred = load_channels(x[pixel], block) - load(terms, (_CENTRE, block))
            g = _upstream(dout[pixel], centred, terms, block, relu) if len(dout) else centred
            store(sums, (task, 0, block), load(sums, (task, 0, block)) + g)
            store(sums, (task, 1, block), load(sums, (task, 1, block)) + g * centred)


@loop
def _write(
    task: int, thread: int, out: Array, x: Array, dout: Array, terms: Array, relu: int
) -> None:
    """Write the output y, or in the backward pass the gradient dx, for one task's pixels."""
    for pixel in _pixels(task, x):
        for block in range(terms.shape[1]):
            centred = load_channels(x[pixel], block) - load(terms, (_CENTRE, block))
            if len(dout):
                gradient = _upstream(dout[pixel], centred, terms, block, relu)
                y = gradient * load(terms, (_SCALE, block))
                y -= centred * load(terms, (_SLOPE, block)) + load(terms, (_OFFSET, block))
            else:
                y = _scaled(centred, terms, block)
                y = if_above(0, y, 0, y) if relu else y
            store_channels(out[pixel], block, y)


def _rows(maps: Tensor) -> Tensor:
    """Return maps [B,C,H,W] as contiguous [pixels,C]."""
    return maps.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def _as_vectors(terms: tuple[Tensor, ...]) -> Tensor:
    """Stack terms, each [C], in the loops' layout [terms,blocks,L]."""
    return to_lanes(torch.stack(terms)).transpose(0, 1)


def _means(x: Tensor, dout: Tensor, relu: bool, *terms: Tensor) -> Tensor:
    """Return the two sums of `_moments` as means over all pixels, [2,C]."""
    sums = empty(_TASKS, 2, blocks_of(x.shape[1]), LANES).zero_()
    _moments(_TASKS, sums, x, dout, _as_vectors(terms), relu)
    return sums.sum(0).flatten(1)[:, : x.shape[1]] / len(x)


def _written_maps(like: Tensor, x: Tensor, dout: Tensor, relu: bool, *terms: Tensor) -> Tensor:
    """Return what `_write` writes, as maps with the shape [B,C,H,W] of `like`."""
    out = empty(len(like), *like.shape[2:], like.shape[1])
    _write(_TASKS, out.flatten(0, 2), x, dout, _as_vectors(terms), relu)
    return out.permute(0, 3, 1, 2).detach()


def forward(maps: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: bool) -> list[Tensor]:
    """Return the normalised maps [B,C,H,W], and each channel's mean and variance [C]."""
    x = _rows(maps)
    no_gradient = x[:0]
    # Squares about zero would lose a small variance beside a large mean. So they are taken about a
    # guess at the mean, from some 61 pixels: a prime, to keep out of step with the rows.
    guess = x[:: max(1, len(x) // 61)].mean(0)
    error, squares = _means(x, no_gradient, relu, guess)
    mean = guess + error
    variance = (squares - error.square()).clamp_min(0)
    scale = weight * (variance + eps).rsqrt()
    return [_written_maps(maps, x, no_gradient, relu, mean, scale, bias), mean, variance]


def backward(
    grad: Tensor, mean: Tensor, variance: Tensor,
    maps: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: bool,
) -> list[Tensor]:  # fmt: skip
    """Return the gradients of the maps, the weight and the bias."""
    x, dout = _rows(maps), _rows(grad)
    inverse_std = (variance + eps).rsqrt()
    scale = weight * inverse_std
    mean_gradient, covariance = _means(x, dout, relu, mean, scale, bias)
    # Normalising undoes any shift or scaling of a channel, so `dx` loses its parts along those.
    slope = scale * covariance * inverse_std.square()
    offset = scale * mean_gradient
    dx = _written_maps(maps, x, dout, relu, mean, scale, bias, slope, offset)
    return [dx, len(x) * covariance * inverse_std, len(x) * mean_gradient]
