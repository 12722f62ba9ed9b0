"""The order in which an operation tries its tuned kernels. Their rules sit beside them.

The first kernel that can run and pays is taken, and `kernels="tuned"` drops the second test. With
none, an operation takes its reference form. The rules look only at the device and the shapes, so
that a run on a CPU repeats exactly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from capsctl.ops.backends import rules as pytorch
from capsctl.ops.backends.backend import FEWEST_IMAGES, Place
from capsctl.ops.backends.numba import rules as numba
from capsctl.ops.backends.triton import rules as triton
from capsctl.ops.kernels import Kernels, Policy, is_exporting, policy_of

BACKENDS = (
    numba.PATCHES,
    numba.TILES,
    numba.NORM,
    numba.ROUTING,
    numba.EM,
    numba.TEMPLATES,
    triton.PATCHES,
    triton.STRIDED,
    triton.ROUTING,
    pytorch.PATCHES,
    pytorch.TILES,
    pytorch.FEW_PATCHES,
    pytorch.ROUTING,
    pytorch.VOTES,
    pytorch.EM,
)

_planned: ContextVar[tuple[torch.device, bool, list[str]]] = ContextVar("planned")


@contextmanager
def planning(device: torch.device, autocast: bool) -> Iterator[list[str]]:
    """Let meta tensors take the kernels of `device`, and collect the names of those chosen."""
    chosen: list[str] = []
    token = _planned.set((device, autocast, chosen))
    try:
        yield chosen
    finally:
        _planned.reset(token)


def choose(operation: str, kernels: Kernels | Policy, first: Tensor, *rest: object) -> Any:
    """Return the tuned kernel that suits an operation's inputs, or None for its reference."""
    policy = policy_of(kernels)
    if policy.mode == "reference" or is_exporting():
        return None
    if first.is_meta:
        device, autocast, chosen = _planned.get((first.device, False, []))
    else:
        device, autocast, chosen = first.device, torch.is_autocast_enabled(first.device.type), []
    case = (Place(device, autocast, policy), first, *rest)
    is_forced = policy.mode == "tuned"
    # Without gradients, the few images of a picture are not worth a wait for the compiler.
    images = len(first) if torch.is_grad_enabled() else len(first) // FEWEST_IMAGES
    for backend in BACKENDS:
        if backend.operation != operation:
            continue
        if is_forced:
            suits = backend.can(*case)
        else:
            suits = images >= backend.fewest_images and backend.can(*case) and backend.pays(*case)
        if suits and backend.loads():
            chosen.append(backend.name)
            return backend.run
    return None
