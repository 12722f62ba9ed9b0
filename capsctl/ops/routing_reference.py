"""Routing as the papers write it. The tuned forms are tested against this file.

B images, I children of D dimensions, J parents of E dimensions.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.kernels import at_least_float32
from capsctl.ops.vectors import Squash, exponential_squash, squash


def votes_of(u: Tensor, weight: Tensor) -> Tensor:
    """Compute each child's vote for each parent: u [B,I,D], weight [I,J,D,E] -> [B,I,J,E]."""
    return at_least_float32(torch.einsum("bid,ijde->bije", u, weight))


def couplings_of(logits: Tensor, none_of_the_above: bool, dim: int = -1) -> Tensor:
    """Take the softmax over the parents. "None of the above" is one more logit, fixed at 0."""
    if not none_of_the_above:
        return logits.softmax(dim)
    padded = F.pad(logits.movedim(dim, -1), (0, 1))
    return padded.softmax(-1)[..., :-1].movedim(-1, dim)


def dynamic_routing(
    u: Tensor,
    weight: Tensor,
    iterations: int,
    priors: Tensor | None = None,
    bias: Tensor | None = None,
    none_of_the_above: bool = False,
    squash: Squash = squash,
) -> tuple[Tensor, list[Tensor]]:
    """Follow Procedure 1 of Sabour et al. (2017), line by line.

    It returns the parents v [B,J,E], and each iteration's couplings [B,I,J].
    """
    votes = votes_of(u, weight)
    b = votes.new_zeros(votes.shape[:3])  # line 2
    if priors is not None:
        b = b + priors
    couplings = []
    for iteration in range(iterations):  # line 3
        c = couplings_of(b, none_of_the_above)  # line 4
        s = at_least_float32(torch.einsum("bij,bije->bje", c, votes))  # line 5
        v = squash(s if bias is None else s + bias)  # line 6
        if iteration < iterations - 1:  # nothing reads the last update
            b = b + torch.einsum("bije,bje->bij", votes, v)  # line 7
        couplings.append(c)
    return v, couplings


def attention_routing(
    u: Tensor, weight: Tensor, priors: Tensor | None = None, squash: Squash = exponential_squash
) -> tuple[Tensor, list[Tensor]]:
    """Route by self-attention (Mazzia et al., 2021), giving v [B,J,E] and the couplings [B,I,J]."""
    votes = votes_of(u, weight)
    agreement = torch.einsum("bije,bje->bij", votes, votes.sum(1)) / math.sqrt(votes.shape[-1])
    c = at_least_float32(agreement).softmax(-1)
    s = torch.einsum("bij,bije->bje", c if priors is None else c + priors, votes)
    return squash(at_least_float32(s)), [c]


class Votes:
    """Holds the votes [B,I,J,E], and computes the three things that any router asks of them."""

    def __init__(self, votes: Tensor) -> None:
        self.votes, self.children = votes, votes.shape[1]

    def sum(self) -> Tensor:
        """Sum each parent's votes, as [B,J,E]."""
        return self.votes.sum(1)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        """Sum each parent's votes weighted by the couplings [B,I,J], as [B,J,E]."""
        return at_least_float32(torch.einsum("bij,bije->bje", couplings, self.votes))

    def agreement(self, parents: Tensor) -> Tensor:
        """Take each vote's dot product with its parent [B,J,E], as [B,I,J]."""
        return at_least_float32(torch.einsum("bije,bje->bij", self.votes, parents))


def agreeing_sum(votes: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
    """Make one pass from a guess at the parents, giving sums [B,J,E] and couplings [B,I,J]."""
    c = Votes(votes).agreement(guess).softmax(-1)
    return Votes(votes).weighted_sum(c), c
