"""What a user may ask of the kernels, and the precision that all of them keep."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

Kernels = Literal["auto", "tuned", "reference"]


class Policy(NamedTuple):
    """Accepted wherever `Kernels` is."""

    mode: Kernels = "auto"
    triton: bool = False
    lean: bool = False  # memory is short, so take a slower kernel that needs less
    compiled: bool = True  # Numba's loops, on a CPU


def policy_of(kernels: Kernels | Policy) -> Policy:
    policy = kernels if isinstance(kernels, Policy) else Policy(kernels)
    check_choice("kernels", policy.mode, get_args(Kernels))
    return policy


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}")


def at_least_float32(tensor: Tensor) -> Tensor:
    """Promote half precision, and leave float64 alone."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)
