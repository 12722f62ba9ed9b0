"""The choice between an operation's reference form and its tuned forms."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal, get_args

import torch
from torch import Tensor

Kernels = Literal["auto", "tuned", "reference"]


def wants_tuned(kernels: Kernels, *, pays: bool) -> bool:
    """Apply the user's choice to a rule on shape and device (never a timing, so runs repeat)."""
    if kernels not in get_args(Kernels):
        raise ValueError(f"kernels must be one of {get_args(Kernels)}, not {kernels!r}")
    return kernels == "tuned" or (kernels == "auto" and pays)


def at_least_float32(tensor: Tensor) -> Tensor:
    """Promote half precision, and leave float64 alone."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)
