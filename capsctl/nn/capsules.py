"""Layers of vector capsules.

B images; an H x W grid of T capsule types; I children of D dimensions; J parents of E dimensions.
A grid is [B,H,W,T,D], and flattening it gives children in the order (row, column, type).
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.nn.tunable import Conv2d, Tunable
from capsctl.ops import routing_reference
from capsctl.ops.backends import routing_blocked
from capsctl.ops.routing import RoutingPass

Routing = Literal["dynamic", "attention", "uniform"]


def capsule_grid(features: Tensor, dim: int) -> Tensor:
    """[B,T*D,H,W] -> squashed capsules [B,H,W,T,D]. A capsule is D channels at one position."""
    return ops.squash(features.permute(0, 2, 3, 1).unflatten(-1, (-1, dim)))


def pool_capsules(grid: Tensor, mode: Literal["longest", "mean", "none"]) -> Tensor:
    """MCNet's capsule pooling over the types at each position: [B,H,W,T,D] -> [B,H,W,1,D]."""
    if mode == "none":
        return grid
    if mode == "mean":
        return grid.mean(-2, keepdim=True)
    longest = ops.length(grid.detach(), keepdim=True).argmax(-2, keepdim=True)
    return grid.gather(-2, longest.expand(-1, -1, -1, -1, grid.shape[-1]))


class PrimaryCapsules(nn.Module):
    """A convolution whose channels are read as capsules: [B,C,H,W] -> [B, H'*W'*types, dim]."""

    def __init__(
        self,
        in_channels: int,
        types: int = 32,
        dim: int = 8,
        kernel_size: int = 9,
        stride: int = 2,
        padding: int = 0,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.conv = Conv2d(in_channels, types * dim, kernel_size, stride, padding)

    def forward(self, features: Tensor) -> Tensor:
        return capsule_grid(self.conv(features), self.dim).flatten(1, 3)


class Trace(NamedTuple):
    """What routing did in a layer in which every child sees every parent."""

    activations: Tensor  # [B,I]: the children's lengths or activations
    couplings: list[Tensor]  # [B,I,J] for each iteration
    support: Tensor  # [B,I,J]: how much each child gave to each parent's output


class RoutingLayer(Tunable):
    """A layer that routes child capsules to parents, by any algorithm."""

    iterations: int

    def uniform(self, capsules: Any) -> Any:
        """The output if every child were shared equally among its parents."""
        raise NotImplementedError

    def trace(self, capsules: Any) -> Trace | None:
        """None for a convolutional layer."""
        return None


class RoutedCapsules(RoutingLayer):
    """Every child votes for every parent, and routing weighs the votes: [B,I,D] -> [B,J,E].

    With `shared_types=T`, children i and i + T use the same matrices: in a flattened grid, that
    is one transform for each type at all positions (Aff-CapsNets). `weight_std` defaults to the
    usual 0.01 for CapsNet's shape, scaled so that other shapes start with outputs as long.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        iterations: int = 3,
        *,
        routing: Routing = "dynamic",
        learned_priors: bool = False,
        none_of_the_above: bool = False,
        bias: bool = False,
        shared_types: int | None = None,
        weight_std: float | None = None,
    ) -> None:
        super().__init__()
        distinct = shared_types or in_capsules
        if in_capsules % distinct:
            raise ValueError(f"{in_capsules} capsules are not a whole grid of {distinct} types")
        if routing == "attention" and (bias or none_of_the_above):
            raise ValueError("attention routing has no bias and no 'none of the above' parent")
        if weight_std is None:
            weight_std = 0.01 * (out_capsules / 10) * math.sqrt(1152 / in_capsules)
        self.in_capsules = in_capsules
        self.routing = routing
        self.iterations = iterations if routing == "dynamic" else 1
        self.none_of_the_above = none_of_the_above
        self.routing_pass: RoutingPass = routing_blocked.routing_pass
        shape = (distinct, out_capsules, in_dim, out_dim)
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(shape), std=weight_std))
        self.priors = nn.Parameter(torch.zeros(distinct, out_capsules)) if learned_priors else None
        self.bias = nn.Parameter(torch.zeros(out_capsules, out_dim)) if bias else None

    def _for_each_child(self) -> tuple[Tensor, Tensor | None]:
        positions = self.in_capsules // len(self.weight)
        if positions == 1:
            return self.weight, self.priors
        priors = None if self.priors is None else self.priors.repeat(positions, 1)
        return self.weight.repeat(positions, 1, 1, 1), priors

    def forward(self, u: Tensor) -> Tensor:
        weight, priors = self._for_each_child()
        if self.routing == "attention":
            return ops.attention_routing(
                u, weight, priors=priors, kernels=self.kernels, routing_pass=self.routing_pass
            )
        return ops.dynamic_routing(
            u,
            weight,
            self.iterations,
            priors=priors,
            bias=self.bias,
            none_of_the_above=self.none_of_the_above,
            kernels=self.kernels,
            routing_pass=self.routing_pass,
        )

    def uniform(self, capsules: Tensor) -> Tensor:
        weight = self._for_each_child()[0]
        if self.routing == "attention":
            total = torch.einsum("bid,ijde->bje", capsules, weight)
            return ops.exponential_squash(total / weight.shape[1])
        return ops.dynamic_routing(
            capsules, weight, 1, bias=self.bias, none_of_the_above=self.none_of_the_above
        )

    def trace(self, capsules: Tensor) -> Trace:
        weight, priors = self._for_each_child()
        if self.routing == "attention":
            v, couplings = routing_reference.attention_routing(capsules, weight, priors)
            used = couplings[-1] if priors is None else couplings[-1] + priors
        else:
            v, couplings = routing_reference.dynamic_routing(
                capsules, weight, self.iterations, priors, self.bias, self.none_of_the_above
            )
            used = couplings[-1]
        votes = routing_reference.votes_of(capsules, weight)
        along_output = torch.einsum("bije,bje->bij", votes, F.normalize(v, dim=-1))
        return Trace(ops.length(capsules), couplings, used * along_output)


class ConvCapsules(nn.Module):
    """Routing within each window of a grid: [B,H,W,T,D] -> [B,H',W',J,E].

    All windows use the same matrices. A child is shared among the parent types of each window
    separately. Other keyword arguments are those of `RoutedCapsules`.
    """

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        out_types: int,
        out_dim: int,
        kernel_size: int = 3,
        stride: int = 1,
        padding: int = 0,
        **routing: Any,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        children = kernel_size**2 * in_types
        routing.setdefault("weight_std", length_keeping_std(children, out_types, out_dim))
        self.routed = RoutedCapsules(children, in_dim, out_types, out_dim, **routing)

    def forward(self, grid: Tensor) -> Tensor:
        grid = F.pad(grid, (0, 0, 0, 0) + (self.padding,) * 4)
        for axis in (1, 2):
            grid = grid.unfold(axis, self.kernel_size, self.stride)  # ends as [B,H',W',T,D,k,k]
        windows = grid.permute(0, 1, 2, 5, 6, 3, 4).flatten(3, 5)
        return self.routed(windows.flatten(0, 2)).unflatten(0, windows.shape[:3])


def length_keeping_std(children: int, parents: int, parent_dim: int) -> float:
    """A weight scale for stacked layers, where each squash of a short vector would square it."""
    return 2 * parents / math.sqrt(children * parent_dim)
