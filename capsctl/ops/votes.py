"""What any routing asks of its votes. B images, I children of D, J parents of E dimensions."""

import torch
from torch import Tensor

from capsctl.ops.kernels import Kernels, Policy, at_least_float32, policy_of
from capsctl.ops.routing import batch_last
from capsctl.ops.routing_reference import votes_of


class Votes:
    """The reference, which holds them all: [B,I,J,E]."""

    def __init__(self, votes: Tensor) -> None:
        self.votes, self.children = votes, votes.shape[1]

    def sum(self) -> Tensor:
        """[B,J,E]"""
        return self.votes.sum(1)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        """[B,I,J] -> [B,J,E]"""
        return at_least_float32(torch.einsum("bij,bije->bje", couplings, self.votes))

    def agreement(self, parents: Tensor) -> Tensor:
        """[B,J,E] -> each vote's dot product with its parent, [B,I,J]."""
        return at_least_float32(torch.einsum("bije,bje->bij", self.votes, parents))


class FactoredVotes(Votes):
    """The same without the votes: a large matrix product for each parent, not many small ones."""

    def __init__(self, u: Tensor, weight: Tensor) -> None:
        self.u, weight, _ = batch_last(u, weight, None)  # [I,D,B]
        self.weight, self.children = weight.flatten(2), len(self.u)  # [J,E,I*D]

    def sum(self) -> Tensor:
        return at_least_float32(self.weight @ self.u.flatten(0, 1)).permute(2, 0, 1)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        each = zip(self.weight, couplings.permute(2, 1, 0).contiguous(), strict=True)
        sums = [weight @ (self.u * own[:, None]).flatten(0, 1) for weight, own in each]
        return at_least_float32(torch.stack(sums)).permute(2, 0, 1)

    def agreement(self, parents: Tensor) -> Tensor:
        each = zip(self.weight, parents.permute(1, 2, 0).contiguous(), strict=True)
        dots = [((weight.T @ own).view(self.u.shape) * self.u).sum(1) for weight, own in each]
        return torch.stack(dots).permute(2, 1, 0)


def votes_for(u: Tensor, weight: Tensor, kernels: Kernels | Policy = "auto") -> Votes:
    """u [B,I,D], weight [I,J,D,E]"""
    plain = policy_of(kernels).mode == "reference"
    return Votes(votes_of(u, weight)) if plain else FactoredVotes(u, weight)
