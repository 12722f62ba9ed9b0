"""SegCaps' locally routed layers (LaLonde and Bagci 2018), which keep a capsule at every position.

A capsule map is [B,T,D,H,W]: T types of D dimensions, at each of H x W positions of B images. The
parents are J types of E dimensions, and a window is k x k positions.

A convolution turns each child type's window into one vote for each parent type. So routing chooses
between the child types at a position, and not between the places in a window, as `ConvCapsules`
does.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.nn.capsules import RoutingLayer
from capsctl.nn.routers.base import Inputs
from capsctl.nn.routers.building import build_router
from capsctl.nn.routers.dynamic import DynamicRouter
from capsctl.ops.kernels import at_least_float32

_FIRST_BIAS = 0.1


class LocalCapsules(RoutingLayer):
    """A convolutional capsule layer, from a map [B,T,D,H,W] to a map [B,J,E,H/stride,W/stride].

    Dynamic and uniform routing take their votes from a convolution. Any other router is given a
    copy of every window, as in `reference`, which needs more time and memory.

    Args:
        in_types: T, the number of children at each position.
        in_dim: D, the number of values in a child.
        out_types: J, the number of parents at each position.
        out_dim: E, the number of values in a parent.
        kernel_size: k, the side of a window. The map is padded as by TensorFlow's "same".
        stride: The step from one window to the next.
        iterations: The number of routing iterations, for a router that iterates.
        routing: The name of a built-in or registered router.
        share_kernel: Whether all child types vote through one kernel, as in the paper. A parent
            can then tell its children's types apart only by routing.
        gain: A factor on the first weights, which are otherwise He-normal.
        options: The router's own options, by name.
    """

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        out_types: int,
        out_dim: int,
        kernel_size: int = 5,
        stride: int = 1,
        iterations: int = 3,
        *,
        routing: str = "dynamic",
        share_kernel: bool = True,
        gain: float = 1,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not 1 <= stride <= kernel_size:
            raise ValueError(f"the stride should be from 1 to {kernel_size}, not {stride}")
        self.in_types, self.out_types = in_types, out_types
        self.kernel_size, self.stride = kernel_size, stride

        kernels = 1 if share_kernel else in_types
        weight = torch.empty(kernels, out_types, out_dim, in_dim, kernel_size, kernel_size)
        nn.init.normal_(weight, std=gain * math.sqrt(2 / (in_dim * kernel_size**2)))
        # It is stored as a convolution's filter, which is how an optimiser such as Muon knows it.
        self.weight = nn.Parameter(weight.flatten(0, 2))  # [kernels*J*E,D,k,k]
        self.by_kernel = (kernels, out_types, out_dim)

        transforms = self._transforms().detach()
        self.router = build_router(routing, in_types, transforms, options or {})
        self.router.start_transforms(transforms)
        self.iterations = iterations if "iterations" in self.router.takes else 1
        bias = torch.full((out_types, out_dim), _FIRST_BIAS)
        self.bias = nn.Parameter(bias) if "bias" in self.router.takes else None

    def forward(self, capsules: Tensor) -> Tensor:
        if isinstance(self.router, DynamicRouter):
            return self._route_by_agreement(capsules, self.iterations)
        return self.reference(capsules)

    def uniform(self, capsules: Tensor) -> Tensor:
        if isinstance(self.router, DynamicRouter):
            return self._route_by_agreement(capsules, 1)
        windows = self._windows(capsules)
        return _as_map(self.router.uniform(self._inputs(windows)), windows)

    def reference(self, capsules: Tensor) -> Tensor:
        """Give the same parents plainly: copy each window, and route it as a dense layer would."""
        windows = self._windows(capsules)
        return _as_map(self.router.route(self._inputs(windows)), windows)

    # By windows.

    def _transforms(self) -> Tensor:
        """View the filter as the matrices [kernels,J,D*k*k,E] that turn a window into its votes."""
        return self.weight.flatten(1).unflatten(0, self.by_kernel).transpose(2, 3)

    def _windows(self, capsules: Tensor) -> Tensor:
        """Copy each child type's window at each position of the output: [B,H',W',T,D*k*k]."""
        return _unfolded(self._padded(capsules), self.kernel_size, self.stride)

    def _inputs(self, windows: Tensor) -> Inputs:
        """Gather what the router needs, with each position in the place of an image."""
        transforms = self._transforms().expand(self.in_types, -1, -1, -1)
        tuning = {"kernels": "reference", "routing_pass": None}
        children = windows.flatten(0, 2)
        squash = self.router.default_squash()
        return Inputs(children, transforms, self.iterations, None, self.bias, False, tuning, squash)

    def _padded(self, maps: Tensor) -> Tensor:
        """Add the zeros that make the output 1/stride of the size. An odd one goes at the end."""
        zeros = self.kernel_size - self.stride
        before, after = zeros // 2, zeros - zeros // 2
        return F.pad(maps, (before, after, before, after)) if zeros else maps

    # By convolution.

    def _convolve(self, maps: Tensor, weight: Tensor, groups: int = 1) -> Tensor:
        """Apply a filter [out,in,k,k] to feature maps [B,groups*in,H,W]."""
        return F.conv2d(self._padded(maps), weight, stride=self.stride, groups=groups)

    def _votes(self, capsules: Tensor) -> Tensor:
        """Give each child type's vote for each parent type: [B,T,J,E,H',W']."""
        kernels, parents, dim = self.by_kernel
        # With one kernel, each type passes for an image of its own.
        maps = capsules.flatten(0, 1) if kernels == 1 else capsules.flatten(1, 2)
        votes = self._convolve(maps, self.weight, groups=kernels)
        return votes.reshape(-1, self.in_types, parents, dim, *votes.shape[2:])

    def _sum_of_votes(self, capsules: Tensor) -> Tensor:
        """Give the votes summed over the child types [B,J,E,H',W'], without making each."""
        kernels, parents, dim = self.by_kernel
        maps = capsules.sum(1) if kernels == 1 else capsules.flatten(1, 2)
        side_by_side = self.weight.unflatten(0, (kernels, -1)).transpose(0, 1).flatten(1, 2)
        return self._convolve(maps, side_by_side).unflatten(1, (parents, dim))

    def _route_by_agreement(self, capsules: Tensor, iterations: int) -> Tensor:
        """Route dynamically at all positions at once."""
        assert self.bias is not None
        bias = self.bias[..., None, None]
        # A lone parent gets all of every child, however many iterations there are.
        if iterations == 1 or self.out_types == 1:
            return ops.squash(self._sum_of_votes(capsules) / self.out_types + bias, dim=2)
        votes = at_least_float32(self._votes(capsules))  # once, or each product would convert them
        parents = ops.squash(votes.sum(1) / self.out_types + bias, dim=2)
        logits: Tensor | float = 0.0
        for _ in range(iterations - 1):
            logits = logits + (votes * parents[:, None]).sum(3, keepdim=True)  # [B,T,J,1,H',W']
            parents = ops.squash((logits.softmax(2) * votes).sum(1) + bias, dim=2)
        return parents


class TransposedLocalCapsules(LocalCapsules):
    """An upsampling capsule layer, from a map [B,T,D,H,W] to a map [B,J,E,H*stride,W*stride].

    Its votes come from a transposed convolution. The arguments are those of `LocalCapsules`, and
    `kernel_size` less `stride` must be even.
    """

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        out_types: int,
        out_dim: int,
        kernel_size: int = 4,
        stride: int = 2,
        iterations: int = 3,
        **routing: Any,
    ) -> None:
        if (kernel_size - stride) % 2:
            raise ValueError(f"a kernel of {kernel_size} cannot enlarge a map by exactly {stride}")
        sizes = (in_types, in_dim, out_types, out_dim)
        super().__init__(*sizes, kernel_size, stride, iterations, **routing)

    def _windows(self, capsules: Tensor) -> Tensor:
        """Spread the children out with zeros between them, and take a window at every position."""
        height, width = capsules.shape[3:]
        spread = capsules.new_zeros(*capsules.shape[:3], height * self.stride, width * self.stride)
        spread[..., :: self.stride, :: self.stride] = capsules
        before = (self.kernel_size + self.stride) // 2 - 1
        after = self.kernel_size - 1 - before
        return _unfolded(F.pad(spread, (before, after, before, after)), self.kernel_size, 1)

    def _convolve(self, maps: Tensor, weight: Tensor, groups: int = 1) -> Tensor:
        # PyTorch wants the filter mirrored, and with its inputs first.
        turned = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        padding = (self.kernel_size - self.stride) // 2
        return F.conv_transpose2d(maps, turned, None, self.stride, padding, groups=groups)


def _unfolded(capsules: Tensor, size: int, stride: int) -> Tensor:
    """Copy the windows of a padded map [B,T,D,H,W] into rows [B,H',W',T,D*k*k]."""
    windows = capsules.unfold(3, size, stride).unfold(4, size, stride)  # [B,T,D,H',W',k,k]
    return windows.permute(0, 3, 4, 1, 2, 5, 6).flatten(4)


def _as_map(parents: Tensor, windows: Tensor) -> Tensor:
    """Put the parents [B*H'*W',J,E] of these windows back in their places: [B,J,E,H',W']."""
    return parents.unflatten(0, windows.shape[:3]).permute(0, 3, 4, 1, 2)
