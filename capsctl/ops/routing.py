"""Routing between layers of vector capsules.

B images, I children of D dimensions, J parents of E dimensions. `routing_reference` has the
equations; the tuned forms here factor them so that the [B,I,J,E] votes never exist.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from capsctl.ops import routing_reference, vectors
from capsctl.ops.backends.backend import RoutingKernel
from capsctl.ops.backends.factored import batch_last
from capsctl.ops.backends.table import choose
from capsctl.ops.kernels import Kernels, Policy, at_least_float32, without_autocast
from capsctl.ops.routing_reference import Votes
from capsctl.ops.vectors import Squash

RoutingPass = Callable[[Tensor, Tensor, Tensor, Tensor | None, bool], Tensor]


def dynamic_routing(
    u: Tensor,
    weight: Tensor,
    iterations: int = 3,
    *,
    priors: Tensor | None = None,
    bias: Tensor | None = None,
    none_of_the_above: bool = False,
    kernels: Kernels | Policy = "auto",
    routing_pass: RoutingPass | None = None,
    squash: Squash = vectors.squash,
) -> Tensor:
    """Route u [B,I,D] by agreement, through weight [I,J,D,E], to v [B,J,E] in at least float32.

    One iteration means uniform couplings. `priors` [I,J] replace the initial logits of zero,
    `bias` [J,E] is added before the squash, and `none_of_the_above` lets a child give part of its
    output to no parent. `routing_pass` replaces the tuned form's inner kernel, and `squash` the
    paper's squashing function.
    """
    if iterations < 1:
        raise ValueError(f"routing needs at least 1 iteration, not {iterations}")
    _check_shapes(u, weight)
    # A kernel for the whole of routing has the paper's squash built in. One for a pass has none.
    as_in_the_paper = routing_pass is None and squash is vectors.squash
    # It is a CPU's, and works in float32 under autocast too, where it beats PyTorch's bfloat16.
    widened = at_least_float32(u) if u.is_cpu else u
    if as_in_the_paper and (whole := choose("dynamic routing", kernels, widened, weight)):
        with without_autocast(u):
            return whole(widened, weight, priors, bias, iterations, none_of_the_above)[0]
    tuned = _routing_kernel(u, weight, iterations - 1, kernels, routing_pass)
    if tuned is None:
        return routing_reference.dynamic_routing(
            u, weight, iterations, priors, bias, none_of_the_above, squash
        )[0]

    def activate(s: Tensor) -> Tensor:
        return squash(s if bias is None else s + bias.unsqueeze(-1), dim=1)

    u, weight, priors = tuned.arrange(u, weight, priors)
    with without_autocast(u):
        # The first couplings are the same for every image, so they fold into the weights.
        if priors is None:
            shares = len(weight) + 1 if none_of_the_above else len(weight)
            s = _sum_of_votes(u, weight) / shares
        else:
            c = routing_reference.couplings_of(priors, none_of_the_above, dim=0)
            s = _sum_of_votes(u, weight * c[:, None, :, None])
        v = earlier = activate(s)
        for _ in range(iterations - 1):
            v = activate(tuned.routing_pass(u, weight, earlier, priors, none_of_the_above))
            earlier = earlier + v
    return v.permute(2, 0, 1).contiguous()


def attention_routing(
    u: Tensor,
    weight: Tensor,
    *,
    priors: Tensor | None = None,
    kernels: Kernels | Policy = "auto",
    routing_pass: RoutingPass | None = None,
    squash: Squash = vectors.exponential_squash,
) -> Tensor:
    """Route u [B,I,D] to v [B,J,E] by Efficient-CapsNet's single pass of self-attention.

    `weight` is [I,J,D,E]. `priors` [I,J] are added to the couplings, after the softmax.
    """
    _check_shapes(u, weight)
    if (tuned := _routing_kernel(u, weight, 1, kernels, routing_pass)) is None:
        return routing_reference.attention_routing(u, weight, priors, squash)[0]
    u, weight, priors = tuned.arrange(u, weight, priors)
    with without_autocast(u):
        consensus = _sum_of_votes(u, weight) / math.sqrt(weight.shape[1])
        s = tuned.routing_pass(u, weight, consensus, None, False)
        if priors is not None:
            s = s + _sum_of_votes(u, weight * priors[:, None, :, None])
    return squash(s, dim=1).permute(2, 0, 1).contiguous()


def votes_for(u: Tensor, weight: Tensor, kernels: Kernels | Policy = "auto") -> Votes:
    """Return the votes of u [B,I,D] and weight [I,J,D,E], for a router without its own kernel."""
    tuned = choose("votes", kernels, u, weight)
    return tuned(u, weight) if tuned else Votes(routing_reference.votes_of(u, weight))


def sum_of_votes(u: Tensor, weight: Tensor) -> Tensor:
    """Sum each parent's votes in one matrix product: u [B,I,D], weight [I,J,D,E] -> [B,J,E]."""
    return at_least_float32(torch.einsum("bid,ijde->bje", u, weight))


def agreeing_sum(
    u: Tensor,
    weight: Tensor,
    guess: Tensor,
    *,
    kernels: Kernels | Policy = "auto",
    routing_pass: RoutingPass | None = None,
) -> Tensor:
    """Sum each parent's votes [B,J,E], weighted by how well they agree with a `guess` at it.

    A child is shared among the parents by the softmax of its votes' dot products with the guesses.
    """
    _check_shapes(u, weight)
    if (tuned := _routing_kernel(u, weight, 1, kernels, routing_pass)) is None:
        return routing_reference.agreeing_sum(routing_reference.votes_of(u, weight), guess)[0]
    u, weight, _ = tuned.arrange(u, weight, None)
    with without_autocast(u):
        guess = guess.to(torch.promote_types(u.dtype, torch.float32)).permute(1, 2, 0).contiguous()
        return tuned.routing_pass(u, weight, guess, None, False).permute(2, 0, 1)


def _routing_kernel(
    u: Tensor, weight: Tensor, passes: int, kernels: Kernels | Policy, own: RoutingPass | None
) -> RoutingKernel | None:
    """Return the table's kernel for this many passes, or the caller's `own` in its place."""
    tuned = choose("routing", kernels, u, weight, passes)
    return RoutingKernel(batch_last, own) if tuned and own else tuned


def _check_shapes(u: Tensor, weight: Tensor) -> None:
    if u.dim() != 3 or weight.dim() != 4 or u.shape[1:] != (weight.shape[0], weight.shape[2]):
        raise ValueError(
            f"expected u [B,I,D] and weight [I,J,D,E], not {list(u.shape)} and {list(weight.shape)}"
        )


def _sum_of_votes(u: Tensor, weight: Tensor) -> Tensor:
    """Sum the votes in one matrix product: u [I,D,B], weight [J,E,I,D] -> [J,E,B]."""
    return at_least_float32(weight.to(u.dtype).flatten(2) @ u.flatten(0, 1))
