"""The likelihood of pictures under their templates, and all its gradients, in one call.

A pixel's likelihood is `top / bottom`: the weighted densities over the weights. Outside itself, a
template has mean 0 and logit 0, whatever its pose. So both sums start as if no template covered
anything, and only the pixels that one does cover are corrected.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.numba.lanes import Array, inline
from capsctl.ops.backends.numba.launch import loop


@inline
def _narrowed(
    first: float, last: float, slope: float, start: float, side: int
) -> tuple[float, float]:
    """To the columns at which `slope * column + start` is between 0 and `side`."""
    if abs(slope) < 1e-12:
        return (first, last) if 0 < start < side else (1.0, 0.0)
    one, other = -start / slope, (side - start) / slope
    return max(first, min(one, other)), min(last, max(one, other))


@inline
def _covered(to: Array, row: int, columns: int, template: Array) -> tuple[int, int]:
    first, last = _narrowed(0.0, columns - 1.0, to[0], to[1] * row + to[2], template.shape[1] - 1)
    first, last = _narrowed(first, last, to[3], to[4] * row + to[5], template.shape[0] - 1)
    return (math.ceil(first), math.floor(last) + 1) if first <= last else (0, 0)


@inline
def _place(to: Array, row: int, column: int, template: Array) -> tuple[int, int, float, float]:
    """The template's pixel above and left of a point, and how far beyond it the point is."""
    x, y = to[0] * column + to[1] * row + to[2], to[3] * column + to[4] * row + to[5]
    i, j = min(max(int(y), 0), template.shape[0] - 2), min(max(int(x), 0), template.shape[1] - 2)
    return i, j, y - i, x - j


@inline
def _sample(t: Array, i: int, j: int, down: float, right: float) -> tuple[float, float, float]:
    """A value, and its slopes along x and y."""
    upper, lower = t[i, j + 1] - t[i, j], t[i + 1, j + 1] - t[i + 1, j]
    above, below = t[i, j] + right * upper, t[i + 1, j] + right * lower
    return above + down * (below - above), upper + down * (lower - upper), below - above


@inline
def _spread(t: Array, i: int, j: int, down: float, right: float, amount: float) -> None:
    above, below = amount * (1 - down), amount * down
    t[i, j] += above * (1 - right)
    t[i, j + 1] += above * right
    t[i + 1, j] += below * (1 - right)
    t[i + 1, j + 1] += below * right


@inline
def _add(sums: Array, kept: Array, x: Array, t: Array, to: Array, d: float, k: float) -> None:
    """A template `t` [2,h,w] of presence `d`. `sums` has a pixel's top, bottom and density at 0."""
    for row in range(x.shape[0]):
        first, end = _covered(to, row, x.shape[1], t[0])
        for column in range(first, end):
            at = _place(to, row, column, t[0])
            miss, logit = x[row, column] - _sample(t[0], *at)[0], _sample(t[1], *at)[0]
            weighted, weight = math.exp(logit - 0.5 * k * miss * miss), math.exp(logit)
            kept[row, column, 0], kept[row, column, 1] = weighted, weight
            sums[row, column, 0] += d * (weighted - sums[row, column, 2])
            sums[row, column, 1] += d * (weight - 1)


@inline
def _differentiate(
    sums: Array,
    kept: Array,
    x: Array,
    t: Array,
    to: Array,
    d: float,
    k: float,
    dt: Array,
    dto: Array,
) -> float:
    """Now with 1 / top and 1 / bottom in `sums`. Gives the correction to the gradient of `d`."""
    dd = 0.0
    for row in range(x.shape[0]):
        first, end = _covered(to, row, x.shape[1], t[0])
        dx = dy = dx_by_column = dy_by_column = 0.0
        for column in range(first, end):
            at, pixel = _place(to, row, column, t[0]), sums[row, column]
            mean, logit = _sample(t[0], *at), _sample(t[1], *at)
            posterior, prior = kept[row, column, 0] * pixel[0], kept[row, column, 1] * pixel[1]
            dd += posterior - prior - pixel[2] * pixel[0] + pixel[1]
            dmean, dlogit = d * posterior * k * (x[row, column] - mean[0]), d * (posterior - prior)
            _spread(dt[0], *at, dmean)
            _spread(dt[1], *at, dlogit)
            along, down = dmean * mean[1] + dlogit * logit[1], dmean * mean[2] + dlogit * logit[2]
            dx, dx_by_column = dx + along, dx_by_column + along * column
            dy, dy_by_column = dy + down, dy_by_column + down * column
        for entry, change in enumerate((dx_by_column, dx * row, dx, dy_by_column, dy * row, dy)):
            dto[entry] += change
    return dd


@loop
def _likelihood(
    n: int, thread: int, out: Array, dt: Array, dto: Array, dd: Array, dback: Array,
    x: Array, t: Array, to: Array, d: Array, back: Array, k: Array, sums: Array, kept: Array,
) -> None:  # fmt: skip
    x, sums, kept, present = x[n], sums[thread], kept[thread], 0.0
    for m in range(d.shape[1]):
        present += d[n, m]
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            pixel = sums[row, column]
            pixel[2] = math.exp(-0.5 * k[0] * x[row, column] ** 2)
            pixel[0], pixel[1] = present * pixel[2], present
    for m in range(d.shape[1]):
        _add(sums, kept[m], x, t[n, m], to[n, m], d[n, m], k[0])

    weight, uncovered = math.exp(back[n, 1]), 0.0
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            pixel, miss = sums[row, column], x[row, column] - back[n, 0]
            weighted = weight * math.exp(-0.5 * k[0] * miss * miss)
            pixel[0], pixel[1] = 1 / (max(pixel[0], 0) + weighted), 1 / (pixel[1] + weight)
            out[n] += math.log(pixel[1] / pixel[0])
            uncovered += pixel[2] * pixel[0] - pixel[1]
            dback[n, 0] += weighted * pixel[0] * k[0] * miss
            dback[n, 1] += weighted * pixel[0] - weight * pixel[1]
    for m in range(d.shape[1]):
        own = t[n, m], to[n, m], d[n, m], k[0], dt[n, m], dto[n, m]
        dd[n, m] = uncovered + _differentiate(sums, kept[m], x, *own)


def _in_pixels(canvas: Tensor, template: Tensor) -> tuple[Tensor, Tensor]:
    """A map between squares of [-1, 1] is `left @ map @ right` from the canvas's columns and rows
    to the template's, counted from its margin."""
    (rows, columns), (height, width) = canvas.shape[-2:], template.shape[-2:]
    right = [[2 / columns, 0, 1 / columns - 1], [0, 2 / rows, 1 / rows - 1], [0, 0, 1]]
    return torch.tensor([[width / 2], [height / 2]]).double(), torch.tensor(
        right, dtype=torch.float64
    )


def forward(
    means: Tensor, logits: Tensor, inverse: Tensor, presence: Tensor, background: Tensor,
    pictures: Tensor, deviation: float,
) -> list[Tensor]:  # fmt: skip
    """The log-likelihoods [N], then their gradients for each of the first five arguments."""
    scale, right = _in_pixels(pictures, means)
    to = scale * (inverse.double().unflatten(-1, (2, 3)) @ right)
    to[..., 2:] += scale + 0.5
    templates = F.pad(torch.stack([means, logits], dim=2), (1, 1, 1, 1))
    inputs = templates, to.flatten(2), presence.double(), background.double()
    dt, dto, dd, dback = (
        torch.zeros_like(x, memory_format=torch.contiguous_format) for x in inputs
    )
    out, threads, size = dd.new_zeros(len(pictures)), torch.get_num_threads(), pictures.shape[1:]
    room = dd.new_empty(threads, *size, 3), dd.new_empty(threads, means.shape[1], *size, 2)
    precision = dd.new_full((1,), deviation**-2)
    _likelihood(len(out), out, dt, dto, dd, dback, pictures, *inputs, precision, *room)
    out -= size.numel() * math.log(deviation * math.sqrt(2 * math.pi))
    dinverse = ((scale * dto.unflatten(-1, (2, 3))) @ right.T).flatten(2)
    found = out, *dt[..., 1:-1, 1:-1].unbind(2), dinverse, dd, dback
    return [x.float().contiguous() for x in found]
