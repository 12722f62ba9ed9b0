"""Sums and agreements of votes, without the votes. B images, I children of D, J parents of E."""

import torch
from torch import Tensor

from capsctl.ops.kernels import at_least_float32
from capsctl.ops.routing_reference import Votes


def batch_last(
    u: Tensor, weight: Tensor, priors: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Copy u [B,I,D], weight [I,J,D,E] and priors [I,J] to [I,D,B], [J,E,I,D] and [J,I]."""
    children, parents, dims, parent_dims = weight.shape
    # As two-dimensional transposes, which PyTorch copies in cache-sized tiles.
    u = at_least_float32(u).flatten(1).T.contiguous().view(children, dims, -1)
    weight = weight.to(u.dtype).transpose(1, 2).reshape(children * dims, -1).T.contiguous()
    if priors is not None:
        priors = priors.to(u.dtype).T.contiguous()
    return u, weight.view(parents, parent_dims, children, dims), priors


class FactoredVotes(Votes):
    """Answers as `Votes` does, by one large matrix product for each parent, with no votes kept."""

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
