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
from capsctl.arithmetic import divide_rounding_up
from capsctl.config.registry import ROUTERS
from capsctl.nn.routers.base import Inputs
from capsctl.nn.routers.building import build_router
from capsctl.nn.tunable import BatchNorm2d, Conv2d, Tunable
from capsctl.ops.kernels import check_choice
from capsctl.ops.routing import RoutingPass
from capsctl.ops.vectors import Squash


def capsule_grid(features: Tensor, dim: int, squash: Squash = ops.squash) -> Tensor:
    """Read a feature map [B,T*D,H,W] as a grid of squashed capsules [B,H,W,T,D].

    Args:
        features: The output of a convolution.
        dim: D, the number of consecutive channels at one position that make one capsule.
        squash: The squashing function.
    """
    channels_last = features.permute(0, 2, 3, 1)  # [B,H,W,T*D]
    return squash(channels_last.unflatten(-1, (-1, dim)))


def pool_capsules(grid: Tensor, mode: Literal["longest", "mean", "none", "half"]) -> Tensor:
    """Pool the capsule types at each position, as MCNet does.

    Args:
        grid: Capsules [B,H,W,T,D].
        mode: "longest" keeps the longest capsule and "mean" averages them, which both give
            [B,H,W,1,D]. "half" keeps the longer half, rounded up, in the order of their types
            (Xiong et al. 2019). "none" returns the grid as it is.
    """
    check_choice("mode", mode, ("longest", "mean", "none", "half"))
    if mode == "none":
        return grid
    if mode == "mean":
        return grid.mean(-2, keepdim=True)
    kept = winning_types(grid, mode)[..., None]  # [B,H,W,kept,1]
    return grid.gather(-2, kept.expand(-1, -1, -1, -1, grid.shape[-1]))


def winning_types(grid: Tensor, mode: Literal["longest", "half"]) -> Tensor:
    """Return the types [B,H,W,kept] that this pooling keeps at each place of a grid [B,H,W,T,D]."""
    lengths = ops.length(grid.detach())  # [B,H,W,T]
    if mode == "longest":
        return lengths.argmax(-1, keepdim=True)
    longer_half = lengths.topk(divide_rounding_up(lengths.shape[-1], 2)).indices
    # In the order of the types, so that a transform keeps meeting the same few of them.
    return longer_half.sort().values


def drop_capsules(capsules: Tensor, rate: float, training: bool) -> Tensor:
    """Apply dropout to whole capsules.

    Ordinary dropout would zero single values, and so turn a capsule to another direction.

    Args:
        capsules: Any tensor [...,D] whose last axis holds one capsule.
        rate: The probability that a capsule is zeroed. The others are scaled by 1 / (1 - rate).
        training: Nothing is dropped if this is false.
    """
    mask = F.dropout(torch.ones_like(capsules[..., :1]), rate, training)  # [...,1]
    return capsules * mask


class PrimaryCapsules(nn.Module):
    """The first layer of capsules: a convolution whose channels are grouped and squashed.

    It maps features [B,C,H,W] to capsules [B, H'*W'*types, dim], where H' x W' is the size of the
    convolution's output.

    Args:
        in_channels: C, the channels of the features.
        types: The number of capsules at each position.
        dim: The number of values in each capsule.
        kernel_size: The side of the convolution's square filter.
        stride: The convolution's stride.
        padding: The zeros added on each side of the features.
        norm: Whether batch norm comes between the convolution and the squash.
        squash: The squashing function.
    """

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
        squash: Squash = ops.squash,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.squash = squash
        self.conv = Conv2d(in_channels, types * dim, kernel_size, stride, padding, bias=not norm)
        self.norm = BatchNorm2d(types * dim) if norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        grid = capsule_grid(self.norm(self.conv(features)), self.dim, self.squash)  # [B,H',W',T,D]
        return grid.flatten(1, 3)


class Trace(NamedTuple):
    """A record of what routing did, in a layer in which every child votes for every parent."""

    activations: Tensor  # [B,I]: the children's lengths or activations
    couplings: list[Tensor]  # [B,I,J] for each iteration
    support: Tensor  # [B,I,J]: how much each child gave to each parent's output


class RoutingLayer(Tunable):
    """The base of every layer that routes child capsules to parents, by any algorithm.

    `capsctl inspect` finds such layers in a model, and studies them through these methods.
    """

    iterations: int

    def uniform(self, capsules: Any) -> Any:
        """Return the output that the layer would give if each child were shared equally."""
        raise NotImplementedError

    def trace(self, capsules: Any) -> Trace | None:
        """Return what routing did for these children, or None in a convolutional layer."""
        return None


class RoutedCapsules(RoutingLayer):
    """A fully connected capsule layer, from children [B,I,D] to parents [B,J,E].

    Each child votes for each parent, by multiplying itself with a learned D x E matrix. Routing
    then decides how much each vote counts.

    Args:
        in_capsules: I, the number of children.
        in_dim: D, the number of values in a child.
        out_capsules: J, the number of parents.
        out_dim: E, the number of values in a parent.
        iterations: The number of routing iterations, for a router that iterates.
        routing: The name of a built-in or registered router.
        learned_priors: Whether the routing logits start from learned values [I,J], and not from
            zero.
        none_of_the_above: Whether a child may give part of its output to no parent.
        bias: Whether a learned vector is added to each parent before the squash.
        shared_types: If this is T, children i and i + T use the same matrices. In a flattened grid,
            that is one transform for each type at all positions, as in Aff-CapsNets.
        weight_std: The standard deviation of the first weights. The default is the usual 0.01 for
            CapsNet's shape, scaled so that other shapes start with parents that are as long.
        options: The router's own options, by name.
        squash: A squashing function in place of the router's own. The routers `self` and `inverted`
            do not squash, and a plug-in's router takes none.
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
        squash: Squash | None = None,
    ) -> None:
        super().__init__()
        distinct_children = shared_types or in_capsules  # those with matrices of their own
        if in_capsules % distinct_children != 0:
            raise ValueError(
                f"{in_capsules} capsules are not a whole grid of {distinct_children} types"
            )
        if weight_std is None:
            # CapsNet routes 1,152 children to 10 parents. A parent starts as the sum of I random
            # votes, each with a coupling of 1/J, so its length goes with sqrt(I) / J.
            weight_std = 0.01 * (out_capsules / 10) * math.sqrt(1152 / in_capsules)
        self.in_capsules = in_capsules
        self.none_of_the_above = none_of_the_above
        self.squash = squash
        self.routing_pass: RoutingPass | None = None  # if set, it replaces the tuned kernel

        weight = torch.empty(distinct_children, out_capsules, in_dim, out_dim)
        self.weight = nn.Parameter(nn.init.normal_(weight, std=weight_std))
        priors = torch.zeros(distinct_children, out_capsules)
        self.priors = nn.Parameter(priors) if learned_priors else None
        self.bias = nn.Parameter(torch.zeros(out_capsules, out_dim)) if bias else None

        self.router = build_router(routing, in_capsules, self.weight, options or {})
        self.router.start_transforms(self.weight.detach())
        self.iterations = iterations if "iterations" in self.router.takes else 1

        asked = {"priors": learned_priors, "bias": bias, "none_of_the_above": none_of_the_above}
        ignored = [name for name, on in asked.items() if on and name not in self.router.takes]
        # Uniform routing is one iteration of dynamic routing, which uses all three.
        if ignored and routing != "uniform":
            raise ValueError(f"{routing} routing takes no {' and no '.join(ignored)}")
        if squash is not None and not ROUTERS.is_built_in(routing):
            raise ValueError(f"{routing} routing is a plug-in's, and squashes in its own way")

    def transforms(self) -> list[nn.Parameter]:
        """List the weights that make the votes. A parametrization may store them in parts."""
        names = ("weight", "parametrizations.weight.")
        return [weight for name, weight in self.named_parameters() if name.startswith(names)]

    @property
    def routing(self) -> str:
        """Give the router's name. Assign another to route the same weights another way."""
        return self.router.name

    @routing.setter
    def routing(self, name: str) -> None:
        self.router = build_router(name, self.in_capsules, self.weight, {}).to(self.weight.device)

    def _inputs(self, u: Tensor) -> Inputs:
        """Gather all that the router needs to route the children `u` [B,I,D]."""
        weight: Tensor = self.weight
        priors: Tensor | None = self.priors
        positions = self.in_capsules // len(weight)
        if positions > 1:  # the transforms are shared, so every position gets a copy
            weight = weight.repeat(positions, 1, 1, 1)
            priors = None if priors is None else priors.repeat(positions, 1)
        tuning = {"kernels": self.kernels, "routing_pass": self.routing_pass}
        squash = self.squash or self.router.default_squash()
        return Inputs(
            u, weight, self.iterations, priors, self.bias, self.none_of_the_above, tuning, squash
        )

    def forward(self, u: Tensor) -> Tensor:
        return self.router.route(self._inputs(u))

    def uniform(self, capsules: Tensor) -> Tensor:
        return self.router.uniform(self._inputs(capsules))

    def trace(self, capsules: Tensor) -> Trace:
        inputs = self._inputs(capsules)
        explanation = self.router.explain(inputs)
        support = self.router.support_of(inputs, explanation)
        return Trace(ops.length(capsules), explanation.couplings, support)


class ConvCapsules(nn.Module):
    """A convolutional capsule layer, from a grid [B,H,W,T,D] to a grid [B,H',W',J,E].

    The capsules in each window are routed to the parents at that window's position. All windows use
    the same matrices. A child that lies in several windows is routed in each separately.

    Args:
        in_types: T, the number of children at each position.
        in_dim: D, the number of values in a child.
        out_types: J, the number of parents at each position.
        out_dim: E, the number of values in a parent.
        kernel_size: k, the side of a window.
        stride: The step from one window to the next.
        padding: The rows and columns of zero capsules added on each side of the grid.
        **routing: Further arguments of `RoutedCapsules`, such as `iterations`.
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
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        children = kernel_size**2 * in_types
        routing.setdefault("weight_std", length_keeping_std(children, out_types, out_dim))
        self.routed = RoutedCapsules(children, in_dim, out_types, out_dim, **routing)

    def forward(self, grid: Tensor) -> Tensor:
        pad = self.padding
        padded = F.pad(grid, (0, 0, 0, 0, pad, pad, pad, pad))  # the rows and columns only
        windows = padded.unfold(1, self.kernel_size, self.stride)
        windows = windows.unfold(2, self.kernel_size, self.stride)  # [B,H',W',T,D,k,k]
        children = windows.permute(0, 1, 2, 5, 6, 3, 4).flatten(3, 5)  # [B,H',W',k*k*T,D]
        parents = self.routed(children.flatten(0, 2))  # each window is routed like an image
        return parents.unflatten(0, children.shape[:3])


def length_keeping_std(children: int, parents: int, parent_dim: int) -> float:
    """Return a standard deviation of weights at which parents start as long as their children.

    Stacked layers need it. The squash squares the length of a short vector, so with smaller weights
    the capsules would fade to nothing within a few layers.
    """
    return 2 * parents / math.sqrt(children * parent_dim)
