"""One routing pass that never stores the votes, in plain PyTorch.

A child's logit for a parent is vote . a = u . (W a), where a is the sum of the parent's earlier
outputs, and the parent's input is s = sum over children of (c u) W. Both are matrix products
batched over the parents. The softmax runs over the parents, so a block of children is
self-contained: it is worked on while it is in the cache, and recomputed for the backward pass.

The batch is the last axis throughout, so that element-wise work is on contiguous runs:
u [I,D,B], weight [J,E,I,D], a and s [J,E,B], priors [J,I].
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from capsctl.ops.backends.operator import Tensors, define_operator
from capsctl.ops.routing_reference import couplings_of

# Elements in a [J, block, D, B] temporary: sized for a CPU's cache, or to keep a GPU busy.
_CPU_BLOCK = 1 << 20
_DEVICE_BLOCK = 1 << 25
_FEWEST_CHILDREN = 8  # below this, the matrix products are too thin


def _blocks(u: Tensor, parents: int) -> Iterator[slice]:
    """Cut the children into blocks whose temporaries fit the device's budget."""
    children, dims, batch = u.shape
    budget = _CPU_BLOCK if u.is_cpu else _DEVICE_BLOCK
    size = max(_FEWEST_CHILDREN, budget // max(1, parents * dims * batch))
    return (slice(start, start + size) for start in range(0, children, size))


def _project(weight: Tensor, a: Tensor, u: Tensor) -> Tensor:
    """Compute W a [J,i,D,B] from a block's weight [J,E,i*D] and a [J,E,B]."""
    return torch.bmm(weight.mT, a).view(len(a), *u.shape)


def _dot(left: Tensor, right: Tensor, dim: int) -> Tensor:
    """Compute (left * right).sum(dim) over a short axis, without the product's temporary."""
    if not left.is_cpu or left.shape[dim] > 16:
        return (left * right).sum(dim)
    (first_left, first_right), *rest = zip(left.unbind(dim), right.unbind(dim), strict=True)
    total = first_left * first_right
    for left_part, right_part in rest:
        total.addcmul_(left_part, right_part)
    return total


def _couplings(wa: Tensor, u: Tensor, priors: Tensor | None, none_of_the_above: bool) -> Tensor:
    """Compute a block's couplings [J,i,B] from W a [J,i,D,B] and u [i,D,B]."""
    logits = _dot(wa, u, -2)
    if priors is not None:
        logits += priors[..., None]
    if none_of_the_above:
        return torch.cat([logits, torch.zeros_like(logits[:1])]).softmax(0)[:-1]
    return logits.softmax(0)


def _forward(
    u: Tensor, weight: Tensor, a: Tensor, priors: Tensor | None, none_of_the_above: bool
) -> Tensors:
    """Sum the coupled votes into s, a block of children at a time."""
    s = torch.zeros_like(a)
    for block in _blocks(u, len(a)):
        u_i, w_i = u[block], weight[:, :, block].flatten(2)
        wa = _project(w_i, a, u_i)
        c = _couplings(wa, u_i, None if priors is None else priors[:, block], none_of_the_above)
        cu = torch.mul(c[:, :, None], u_i, out=wa)
        s.baddbmm_(w_i, cu.flatten(1, 2))
    return [s]


def _backward(
    grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any
) -> list[Tensor | None]:
    """Compute the gradients of u, weight, a and priors, making each block's couplings again."""
    (u, weight, a, priors, none_of_the_above), ds = inputs, grads[0].contiguous()
    du, dweight, da = torch.empty_like(u), torch.empty_like(weight), torch.zeros_like(a)
    dpriors = None if priors is None else torch.empty_like(priors)
    for block in _blocks(u, len(a)):
        u_i, w_i = u[block], weight[:, :, block].flatten(2)
        wa, wds = _project(w_i, a, u_i), _project(w_i, ds, u_i)
        c = _couplings(wa, u_i, None if priors is None else priors[:, block], none_of_the_above)
        dlogits = _dot(wds, u_i, -2).mul_(c)
        dlogits.addcmul_(c, dlogits.sum(0), value=-1)  # through the softmax
        if dpriors is not None:
            dpriors[:, block] = dlogits.sum(-1)
        c, dlogits = c[:, :, None], dlogits[:, :, None]
        torch.sum(wds.mul_(c).addcmul_(wa, dlogits), 0, out=du[block])
        dwa = torch.mul(dlogits, u_i, out=wa).flatten(1, 2)
        cu = torch.mul(c, u_i, out=wds).flatten(1, 2)
        da.baddbmm_(w_i, dwa)
        dweight[:, :, block] = torch.bmm(ds, cu.mT).baddbmm_(a, dwa.mT).unflatten(2, u_i.shape[:2])
    return [du, dweight, da, dpriors]


def plain_pass(
    u: Tensor, weight: Tensor, a: Tensor, priors: Tensor | None, none_of_the_above: bool
) -> Tensors:
    """Do the same pass with the votes written out. It is the kernels' reference."""
    votes = torch.einsum("idb,jeid->jieb", u, weight)
    logits = torch.einsum("jieb,jeb->jib", votes, a)
    c = couplings_of(
        logits if priors is None else logits + priors[..., None], none_of_the_above, dim=0
    )
    return [torch.einsum("jib,jieb->jeb", c, votes)]


OPERATOR = define_operator(
    "blocked_routing_pass",
    "Tensor u, Tensor weight, Tensor a, Tensor? priors, bool none_of_the_above",
    forward=_forward,
    shapes=lambda u, weight, a, *variant: [torch.empty_like(a)],
    backward=_backward,
    reference=plain_pass,
)


def routing_pass(
    u: Tensor, weight: Tensor, a: Tensor, priors: Tensor | None, none_of_the_above: bool
) -> Tensor:
    """Compute s = sum over children of softmax over parents(vote . a + prior) * vote."""
    return OPERATOR(u, weight, a.contiguous(), priors, none_of_the_above)[0]
