"""Dynamic routing in two loops, with a vector of images in place of each number.

A child's votes are made from the weights as they are stored, used while they are in the cache, and
made again whenever they are needed. Round t has logits vote . a[t] + prior, where a[t] is the sum
of the earlier rounds' outputs, and gives s[t], the sum over the children of coupling * vote.

V vectors of L images: u [V,I,D,L], weight [I,J,D,E], priors [I,J]; a, s and ds [V,J,E,L].
"""

import torch
from torch import Tensor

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

_CHILDREN = 128  # that add into one partial sum
_GRADIENT_CHILDREN = 8  # that share one reading of every a and ds


@inline
def _softmax(logits: Array, priors: Array, spare: int) -> None:
    """logits [J,L] -> couplings, in place. The `spare` logit is 0."""
    highest = repeat(0 if spare else -1e30)
    for j in range(len(logits)):
        logit = load(logits, (j,)) + priors[j]
        store(logits, (j,), logit)
        highest = if_above(logit, highest, logit, highest)
    whole = exp(0 - highest) if spare else repeat(0)
    for j in range(len(logits)):
        share = exp(load(logits, (j,)) - highest)
        store(logits, (j,), share)
        whole += share
    scale = 1 / whole
    for j in range(len(logits)):
        store(logits, (j,), load(logits, (j,)) * scale)


@inline
def _through_softmax(gradient: Array, couplings: Array) -> None:
    """The gradient [J,L] of the couplings -> that of the logits, in place."""
    mean = repeat(0)
    for j in range(len(couplings)):
        mean += load(couplings, (j,)) * load(gradient, (j,))
    for j in range(len(couplings)):
        store(gradient, (j,), load(couplings, (j,)) * (load(gradient, (j,)) - mean))


@loop
def _weighted_votes(
    task: int, thread: int, out: Array, u: Array, weight: Array, priors: Array, spare: int,
    probes: Array, all_votes: Array, all_dots: Array,
) -> None:  # fmt: skip
    """With probes [V,J,1,E,L] of a, some children's part of s. With a and ds, their part of da."""
    part, v = divmod(task, len(u))
    votes, dots, sum_ = all_votes[thread], all_dots[thread], out[part, v]  # dots [probes,J,L]
    for i in range(part * _CHILDREN, min((part + 1) * _CHILDREN, len(weight))):
        for j in range(len(votes)):
            multiply(4, votes[j], weight[i, j].T, u[v, i], False)
            for probe in range(len(dots)):
                store(dots, (probe, j), sums(1, probes[v, j], votes[j], probe)[0])
        _softmax(dots[0], priors[i], spare)
        if len(dots) == 2:
            _through_softmax(dots[1], dots[0])
        for j in range(len(votes)):
            share = load(dots, (len(dots) - 1, j))
            for e in range(votes.shape[1]):
                store(sum_, (j, e), load(sum_, (j, e)) + share * load(votes, (j, e)))


@loop
def _gradients(
    task: int, thread: int, du: Array, dweight: Array, dpriors: Array,
    u: Array, weight: Array, priors: Array, spare: int,
    probes: Array, all_votes: Array, all_dots: Array,
) -> None:  # fmt: skip
    """Of all T rounds at once. probes [V,J,2T,E,L] are every a and then every ds, so that a vote's
    gradient is the sum of the probes, weighted by the logits' gradients and by the couplings."""
    first, rounds = task * _GRADIENT_CHILDREN, probes.shape[2] // 2
    count = min(_GRADIENT_CHILDREN, len(weight) - first)
    votes, dots = all_votes[thread], all_dots[thread]  # [V,E,L] and [count,V,J,2T,L]
    for v in range(len(u)):
        for n in range(count):
            i, own = first + n, dots[n, v]
            for j in range(weight.shape[1]):
                multiply(4, votes[0], weight[i, j].T, u[v, i], False)
                multiply(3, own[j, rounds:], probes[v, j, :rounds], votes[0], False)
                multiply(3, own[j, :rounds], probes[v, j, rounds:], votes[0], False)
            for t in range(rounds):
                _softmax(own[:, rounds + t], priors[i], spare)
                _through_softmax(own[:, t], own[:, rounds + t])
    for j in range(weight.shape[1]):
        for n in range(count):
            i, dprior = first + n, repeat(0)
            for v in range(len(u)):
                multiply(4, votes[v], swapped(probes[v, j]), dots[n, v, j], False)
                multiply(4, du[v, i], weight[i, j], votes[v], j > 0)
                for t in range(rounds):
                    dprior += load(dots, (n, v, j, t))
            dpriors[i, j] = total(dprior)
            for d in range(weight.shape[2]):
                for top in range(0, weight.shape[3], 4):
                    found = sums(4, swapped(votes), u[:, i, d], top)
                    for offset in range(4):
                        if top + offset < weight.shape[3]:
                            dweight[i, j, d, top + offset] = total(found[offset])


def _sum_over_children(
    u: Tensor, weight: Tensor, priors: Tensor, spare: bool, *probes: Tensor
) -> Tensor:
    parts, (_, parents, _, dims) = -(-len(weight) // _CHILDREN), weight.shape
    out = empty(parts, *probes[0].shape).zero_()
    work = scratch(parents, dims), scratch(len(probes), parents)
    _weighted_votes(parts * len(u), out, u, weight, priors, spare, torch.stack(probes, 2), *work)
    return out.sum(0)


def _inputs(u: Tensor, weight: Tensor, priors: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    priors = weight.new_zeros(()) if priors is None else priors
    return to_lanes(u.permute(1, 2, 0)), weight, priors.expand(weight.shape[:2])


def forward(
    u: Tensor, weight: Tensor, priors: Tensor | None, bias: Tensor | None, rounds: int, spare: bool
) -> list[Tensor]:
    """u [B,I,D] -> v [B,J,E], and each round's s with its bias, [T,B,J,E]."""
    inputs = _inputs(u, weight, priors)
    a, every_s = to_lanes(u.new_zeros(weight.shape[1], weight.shape[3], len(u))), []
    for _ in range(rounds):
        s = _sum_over_children(*inputs, spare, a)
        every_s.append(s if bias is None else s + bias[..., None])
        a = a + squash(every_s[-1], dim=2)
    s = from_lanes(torch.stack(every_s, 1), len(u)).movedim(-1, 1).contiguous()
    return [squash(s[-1]), s]


def _through_squash(dv: Tensor, s: Tensor) -> Tensor:
    norm = length(s, 2, keepdim=True)
    scale = 1 / (1 + norm.square())
    along = (s * dv).sum(2, keepdim=True) / norm
    return (norm * scale) * dv + (along * (2 * scale - 1) * scale) * s


def backward(
    grad: Tensor, saved: Tensor, u: Tensor, weight: Tensor, priors: Tensor | None, spare: bool
) -> list[Tensor]:
    """For u, the weight, the priors and the bias."""
    inputs, s = _inputs(u, weight, priors), to_lanes(saved.movedim(1, -1)).unbind(1)
    a = [torch.zeros_like(s[0])]
    for earlier in s[:-1]:
        a.append(a[-1] + squash(earlier, dim=2))
    ds, da = [_through_squash(to_lanes(grad.permute(1, 2, 0)), s[-1])], torch.zeros_like(s[0])
    for t in range(len(s) - 1, 0, -1):
        da = da + _sum_over_children(*inputs, spare, a[t], ds[0])
        ds.insert(0, _through_squash(da, s[t - 1]))

    (children, parents, _, dims), vectors = weight.shape, len(da)
    du, dweight, dpriors = empty(*inputs[0].shape), empty(*weight.shape), empty(children, parents)
    work = scratch(vectors, dims), scratch(_GRADIENT_CHILDREN, vectors, parents, 2 * len(s))
    tasks, probes = -(-children // _GRADIENT_CHILDREN), torch.stack(a + ds, 2)
    _gradients(tasks, du, dweight, dpriors, *inputs, spare, probes, *work)
    du = du.movedim(-1, 1).flatten(0, 1)[: len(u)]
    return [du, dweight, dpriors, torch.stack(ds).sum((0, 1, 4))]
