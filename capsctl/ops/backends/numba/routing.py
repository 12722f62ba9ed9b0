"""Dynamic routing in two loops, with a vector of images in place of each number.

A child's votes are made from the weights as they are stored, used while they are in the cache, and
made again whenever they are needed. Iteration t of T has the logits vote . a[t] + prior, where a[t]
is the sum of the earlier iterations' outputs. It gives s[t], the sum over the children of coupling
* vote.

A probe is anything that each vote is dotted with: an a, or the gradient ds of an s.

For V vectors of L images: u [V,I,D,L], weight [I,J,D,E], priors [I,J]; a, s and ds [V,J,E,L].
"""

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.ops.backends.numba.lanes import (
    Array,
    exp,
    if_above,
    inline,
    load,
    repeat,
    store,
    swapped,
    total,
)
from capsctl.ops.backends.numba.launch import empty, from_lanes, loop, scratch, to_lanes
from capsctl.ops.backends.numba.products import multiply, sums
from capsctl.ops.vectors import length, squash

_CHILDREN = 128  # the children of one task of `_weighted_votes`, which add into one partial sum
_GRADIENT_CHILDREN = 8  # those of one task of `_gradients`, which share a reading of the probes


@inline
def _softmax(logits: Array, priors: Array, none_of_the_above: int) -> None:
    """Turn one child's logits [J,L] into couplings, in place. "None of the above" has logit 0."""
    highest = repeat(0 if none_of_the_above else -1e30)
    for j in range(len(logits)):
        logit = load(logits, (j,)) + priors[j]
        store(logits, (j,), logit)
        highest = if_above(logit, highest, logit, highest)
    denominator = exp(0 - highest) if none_of_the_above else repeat(0)
    for j in range(len(logits)):
        share = exp(load(logits, (j,)) - highest)
        store(logits, (j,), share)
        denominator += share
    scale = 1 / denominator
    for j in range(len(logits)):
        store(logits, (j,), load(logits, (j,)) * scale)


@inline
def _through_softmax(gradient: Array, couplings: Array) -> None:
    """Turn the gradient [J,L] of the couplings into that of the logits, in place."""
    mean = repeat(0)
    for j in range(len(couplings)):
        mean += load(couplings, (j,)) * load(gradient, (j,))
    for j in range(len(couplings)):
        store(gradient, (j,), load(couplings, (j,)) * (load(gradient, (j,)) - mean))


@loop
def _weighted_votes(
    task: int, thread: int, out: Array, u: Array, weight: Array, priors: Array,
    none_of_the_above: int, probes: Array, all_votes: Array, all_dots: Array,
) -> None:  # fmt: skip
    """Add up a weighted sum of votes, for some children and one vector of images.

    With the one probe a, in `probes` [V,J,1,E,L], the weights are the couplings and the sum is s.
    With the two probes a and ds, the weights are the logits' gradients and the sum is da.
    """
    part, v = divmod(task, len(u))
    votes = all_votes[thread]  # [J,E,L]: one child's
    dots = all_dots[thread]  # [probes,J,L]: their dot products with each probe
    partial_sum = out[part, v]
    for i in range(part * _CHILDREN, min((part + 1) * _CHILDREN, len(weight))):
        for j in range(len(votes)):
            multiply(4, votes[j], weight[i, j].T, u[v, i], False)
            for probe in range(len(dots)):
                store(dots, (probe, j), sums(1, probes[v, j], votes[j], probe)[0])
        _softmax(dots[0], priors[i], none_of_the_above)
        if len(dots) == 2:
            _through_softmax(dots[1], dots[0])
        for j in range(len(votes)):
            share = load(dots, (len(dots) - 1, j))
            for e in range(votes.shape[1]):
                store(partial_sum, (j, e), load(partial_sum, (j, e)) + share * load(votes, (j, e)))


@loop
def _gradients(
    task: int, thread: int, du: Array, dweight: Array, dpriors: Array,
    u: Array, weight: Array, priors: Array, none_of_the_above: int,
    probes: Array, all_votes: Array, all_dots: Array,
) -> None:  # fmt: skip
    """Write the gradients of a few children, their weights and priors, for all T iterations.

    `probes` [V,J,2T,E,L] holds every a and then every ds. A vote's gradient is the sum of those,
    weighted by the logits' gradients and by the couplings.
    """
    iterations = probes.shape[2] // 2
    first = task * _GRADIENT_CHILDREN
    count = min(_GRADIENT_CHILDREN, len(weight) - first)
    votes, dots = all_votes[thread], all_dots[thread]  # [V,E,L] and [count,V,J,2T,L]

    # First find the weights of the probes. Each child's dots end as the gradients of its logits in
    # all iterations, followed by its couplings in all iterations.
    for v in range(len(u)):
        for n in range(count):
            i = first + n
            child_dots = dots[n, v]
            for j in range(weight.shape[1]):
                multiply(4, votes[0], weight[i, j].T, u[v, i], False)
                multiply(3, child_dots[j, iterations:], probes[v, j, :iterations], votes[0], False)
                multiply(3, child_dots[j, :iterations], probes[v, j, iterations:], votes[0], False)
            for t in range(iterations):
                _softmax(child_dots[:, iterations + t], priors[i], none_of_the_above)
                _through_softmax(child_dots[:, t], child_dots[:, iterations + t])

    # Then `votes` holds the gradient of one vote at a time, which goes on to u and the weight.
    for j in range(weight.shape[1]):
        for n in range(count):
            i = first + n
            dprior = repeat(0)
            for v in range(len(u)):
                multiply(4, votes[v], swapped(probes[v, j]), dots[n, v, j], False)
                multiply(4, du[v, i], weight[i, j], votes[v], j > 0)
                for t in range(iterations):
                    dprior += load(dots, (n, v, j, t))
            dpriors[i, j] = total(dprior)
            for d in range(weight.shape[2]):
                for top in range(0, weight.shape[3], 4):
                    products = sums(4, swapped(votes), u[:, i, d], top)
                    for offset in range(4):
                        if top + offset < weight.shape[3]:
                            dweight[i, j, d, top + offset] = total(products[offset])


def _sum_over_children(
    u: Tensor, weight: Tensor, priors: Tensor, none_of_the_above: bool, *probes: Tensor
) -> Tensor:
    """Return the sum [V,J,E,L] of `_weighted_votes` over all the children."""
    children, parents, _, dims = weight.shape
    parts = divide_rounding_up(children, _CHILDREN)
    out = empty(parts, *probes[0].shape).zero_()
    work = scratch(parents, dims), scratch(len(probes), parents)
    _weighted_votes(
        parts * len(u), out, u, weight, priors, none_of_the_above, torch.stack(probes, 2), *work
    )
    return out.sum(0)


def _in_lanes(u: Tensor, weight: Tensor, priors: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return u, the weight and the priors as the loops take them. No priors means zeros."""
    priors = weight.new_zeros(()) if priors is None else priors
    return to_lanes(u.permute(1, 2, 0)), weight, priors.expand(weight.shape[:2])


def forward(
    u: Tensor,
    weight: Tensor,
    priors: Tensor | None,
    bias: Tensor | None,
    iterations: int,
    none_of_the_above: bool,
) -> list[Tensor]:
    """Route u [B,I,D], and return v [B,J,E] and each iteration's s with its bias, [T,B,J,E]."""
    inputs = _in_lanes(u, weight, priors)
    _, parents, _, dims = weight.shape
    a = to_lanes(u.new_zeros(parents, dims, len(u)))
    every_s = []
    for _ in range(iterations):
        s = _sum_over_children(*inputs, none_of_the_above, a)
        every_s.append(s if bias is None else s + bias[..., None])
        a = a + squash(every_s[-1], dim=2)
    s = from_lanes(torch.stack(every_s, 1), len(u)).movedim(-1, 1).contiguous()
    return [squash(s[-1]), s]


def _through_squash(dv: Tensor, s: Tensor) -> Tensor:
    """Return the gradient of s [V,J,E,L], from the gradient `dv` of its squash."""
    # v = s * |s| / (1 + |s|^2). Its gradient has a part along dv, and a part along s.
    norm = length(s, 2, keepdim=True)
    scale = 1 / (1 + norm.square())
    along = (s * dv).sum(2, keepdim=True) / norm
    return (norm * scale) * dv + (along * (2 * scale - 1) * scale) * s


def backward(
    grad: Tensor,
    saved: Tensor,
    u: Tensor,
    weight: Tensor,
    priors: Tensor | None,
    none_of_the_above: bool,
) -> list[Tensor]:
    """Return the gradients of u, the weight, the priors and the bias. `saved` is `forward`'s s."""
    inputs = _in_lanes(u, weight, priors)
    s = to_lanes(saved.movedim(1, -1)).unbind(1)
    iterations = len(s)
    a = [torch.zeros_like(s[0])]
    for earlier in s[:-1]:
        a.append(a[-1] + squash(earlier, dim=2))

    # Go back through the iterations, for the gradient of each one's s. An output is part of every
    # later a, so its gradient is the sum of theirs.
    ds = [_through_squash(to_lanes(grad.permute(1, 2, 0)), s[-1])]
    da = torch.zeros_like(s[0])
    for t in range(iterations - 1, 0, -1):
        da = da + _sum_over_children(*inputs, none_of_the_above, a[t], ds[0])
        ds.insert(0, _through_squash(da, s[t - 1]))

    children, parents, _, dims = weight.shape
    vectors = len(da)
    du = empty(*inputs[0].shape)
    dweight = empty(*weight.shape)
    dpriors = empty(children, parents)
    probes = torch.stack(a + ds, 2)
    work = scratch(vectors, dims), scratch(_GRADIENT_CHILDREN, vectors, parents, 2 * iterations)
    tasks = divide_rounding_up(children, _GRADIENT_CHILDREN)
    _gradients(tasks, du, dweight, dpriors, *inputs, none_of_the_above, probes, *work)
    du = du.movedim(-1, 1).flatten(0, 1)[: len(u)]
    dbias = torch.stack(ds).sum((0, 1, 4))
    return [du, dweight, dpriors, dbias]
