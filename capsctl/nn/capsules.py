"""Layers of vector capsules.

B images; an H x W grid of T capsule types; I children of D dimensions; J parents of E dimensions.
A grid is [B,H,W,T,D], and flattening it gives children in the order (row, column, type).
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.nn.routers.base import Inputs
from capsctl.nn.routers.building import build_router
from capsctl.nn.tunable import BatchNorm2d, Conv2d, Tunable
from capsctl.ops.kernels import check_choice
from capsctl.ops.routing import RoutingPass


def capsule_grid(features: Tensor, dim: int) -> Tensor:
    """[B,T*D,H,W] -> squashed capsules [B,H,W,T,D]. A capsule is D channels at one position."""
    return ops.squash(features.permute(0, 2, 3, 1).unflatten(-1, (-1, dim)))


def pool_capsules(grid: Tensor, mode: Literal["longest", "mean", "none"]) -> Tensor:
    """MCNet's capsule pooling over the types at each position: [B,H,W,T,D] -> [B,H,W,1,D]."""
    check_choice("mode", mode, ("longest", "mean", "none"))
    if mode == "none":
        return grid
    if mode == "mean":
        return grid.mean(-2, keepdim=True)
    longest = ops.length(grid.detach(), keepdim=True).argmax(-2, keepdim=True)
    return grid.gather(-2, longest.expand(-1, -1, -1, -1, grid.shape[-1]))


def drop_capsules(capsules: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout of whole capsules [...,D], which leaves the others' directions as they are."""
    return capsules * F.dropout(torch.ones_like(capsules[..., :1]), rate, training)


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
        *,
        norm: bool = False,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.conv = Conv2d(in_channels, types * dim, kernel_size, stride, padding, bias=not norm)
        self.norm = BatchNorm2d(types * dim) if norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return capsule_grid(self.norm(self.conv(features)), self.dim).flatten(1, 3)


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
    `routing` names a built-in or registered router, and `options` are that router's.
    """

    def __init__(
        self,
        in_capsules: int,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        iterations: int = 3,
        *,
        routing: str = "dynamic",
        learned_priors: bool = False,
        none_of_the_above: bool = False,
        bias: bool = False,
        shared_types: int | None = None,
        weight_std: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        distinct = shared_types or in_capsules
        if in_capsules % distinct:
            raise ValueError(f"{in_capsules} capsules are not a whole grid of {distinct} types")
        if weight_std is None:
            weight_std = 0.01 * (out_capsules / 10) * math.sqrt(1152 / in_capsules)
        self.in_capsules, self.none_of_the_above = in_capsules, none_of_the_above
        self.routing_pass: RoutingPass | None = None  # in place of the table's tuned kernel
        shape = (distinct, out_capsules, in_dim, out_dim)
        self.weight = nn.Parameter(nn.init.normal_(torch.empty(shape), std=weight_std))
        self.priors = nn.Parameter(torch.zeros(distinct, out_capsules)) if learned_priors else None
        self.bias = nn.Parameter(torch.zeros(out_capsules, out_dim)) if bias else None
        self.router = build_router(routing, in_capsules, self.weight, options or {})
        self.router.start_transforms(self.weight.detach())
        self.iterations = iterations if "iterations" in self.router.takes else 1
        asked = {"priors": learned_priors, "bias": bias, "none_of_the_above": none_of_the_above}
        idle = [name for name, on in asked.items() if on and name not in self.router.takes]
        if idle and routing != "uniform":  # which is one pass of dynamic routing, and takes all
            raise ValueError(f"{routing} routing takes no {' and no '.join(idle)}")

    @property
    def routing(self) -> str:
        return self.router.name

    @routing.setter
    def routing(self, name: str) -> None:
        self.router = build_router(name, self.in_capsules, self.weight, {}).to(self.weight.device)

    def _inputs(self, u: Tensor) -> Inputs:
        weight: Tensor = self.weight
        priors: Tensor | None = self.priors
        if (positions := self.in_capsules // len(weight)) > 1:
            weight = weight.repeat(positions, 1, 1, 1)
            priors = None if priors is None else priors.repeat(positions, 1)
        tuning = {"kernels": self.kernels, "routing_pass": self.routing_pass}
        return Inputs(u, weight, self.iterations, priors, self.bias, self.none_of_the_above, tuning)

    def forward(self, u: Tensor) -> Tensor:
        return self.router.route(self._inputs(u))

    def uniform(self, capsules: Tensor) -> Tensor:
        return self.router.uniform(self._inputs(capsules))

    def trace(self, capsules: Tensor) -> Trace:
        inputs = self._inputs(capsules)
        found = self.router.explain(inputs)
        return Trace(ops.length(capsules), found.couplings, self.router.support_of(inputs, found))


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
