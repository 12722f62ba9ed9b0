"""What the table knows of a tuned kernel, and the tests that several kernels' rules share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capsctl.ops.kernels import Policy

# For fewer images or votes than this, rearranging the weights costs more than the votes do.
FEWEST_IMAGES = 8
FEWEST_VOTES = 1 << 19
# A convolution with fewer input channels is a network's first, and is taken patch by patch.
FEWEST_HIDDEN_CHANNELS = 8


class Place(NamedTuple):
    """Where an operation runs, and what the user allows there."""

    device: torch.device
    autocast: bool
    policy: Policy


def always(*arguments: object) -> bool:
    """Hold for any input."""
    return True


class Backend(NamedTuple):
    """One tuned kernel for one operation, with the rules that say when it runs.

    `can` and `pays` take a `Place`, and then whatever the operation gives to `choose`.
    """

    operation: str
    name: str
    run: Any  # a function, unless the operation asks for something else
    can: Callable[..., bool]  # whether it gives the right result for these inputs
    pays: Callable[..., bool]  # whether it is faster than the reference for them
    loads: Callable[[], bool] = always  # asked last, as it takes time
    fewest_images: int = 0  # asked first, as one image would notice the other tests


class RoutingKernel(NamedTuple):
    """What a back end of the operation "routing" runs."""

    arrange: Callable[..., tuple[Tensor, Tensor, Tensor | None]]  # once, as `batch_last` does
    routing_pass: Callable[..., Tensor]  # for each iteration but the first


def votes_are_many(at: Place, u: Tensor, weight: Tensor, *rest: object) -> bool:
    """Tell whether u [B,I,D] and weight [I,J,D,E] make enough votes to repay a tuned kernel."""
    votes = len(u) * weight.numel() // weight.shape[2]
    return len(u) >= FEWEST_IMAGES and votes >= FEWEST_VOTES


def is_convolution(x: Tensor, weight: Tensor, padding: int) -> bool:
    """Tell whether the shapes fit. A kernel checks no index, so the reference refuses the rest."""
    if x.dim() != 4 or weight.shape[1:] != (x.shape[1], weight.shape[2], weight.shape[2]):
        return False
    return padding >= 0 and min(x.shape[2:]) + 2 * padding >= weight.shape[2]
