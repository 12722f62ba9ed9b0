"""What a user may ask of the kernels, and the precision that all of them keep."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, NamedTuple, TypeVar, get_args

import torch
from torch import Tensor

Kernels = Literal["auto", "tuned", "reference"]
Function = TypeVar("Function", bound=Callable[..., object])


class Policy(NamedTuple):
    """A finer choice of kernels, which is accepted wherever `Kernels` is."""

    mode: Kernels = "auto"
    triton: bool = False  # Triton's kernels, on CUDA
    lean: bool = False  # memory is short, so take a slower kernel that needs less
    compiled: bool = True  # Numba's loops, on a CPU


def policy_of(kernels: Kernels | Policy) -> Policy:
    """Return either form of a choice of kernels as a `Policy`, refusing an unknown name."""
    policy = kernels if isinstance(kernels, Policy) else Policy(kernels)
    check_choice("kernels", policy.mode, get_args(Kernels))
    return policy


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise ValueError unless the argument called `name` has one of its allowed values."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}")


def at_least_float32(tensor: Tensor) -> Tensor:
    """Promote half precision, and leave float64 alone."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    """Switch autocast off on this tensor's device, for work that half precision would spoil."""
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)


def constant_when_compiled(function: Function) -> Function:
    """Have `torch.compile` call a function once and keep its result, instead of tracing it.

    `torch.compiler.assume_constant_result` sets the same mark, but takes seconds to import.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def is_exporting() -> bool:
    """Tell whether a model is being exported. Traced, PyTorch 2.11's own test always says yes."""
    return torch.compiler.is_exporting()
