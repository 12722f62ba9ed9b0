"""Triton depends on the driver and the card, so it runs only where it gives PyTorch's numbers."""

import importlib.util
import logging
from functools import cache
from typing import Any

import torch
from torch import Tensor

from capsctl.errors import first_line
from capsctl.ops.backends import routing_blocked

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3


def routing_pass(*arguments: Any) -> Tensor:
    from capsctl.ops.backends import routing_triton  # late: a broken Triton fails in the check

    return routing_triton.routing_pass(*arguments)


def difference(ours: list[Tensor], expected: list[Tensor]) -> float:
    """The largest distance between a pair, relative to the expected one's length."""
    pairs = zip(ours, expected, strict=True)
    return float(torch.stack([(a - b).norm() / b.norm().clamp_min(1e-20) for a, b in pairs]).max())


@cache
def agrees(device: torch.device, weight_shape: tuple[int, ...], priors: bool, spare: bool) -> bool:
    """Outputs and all gradients, checked once for each shape and variant of a layer."""
    if importlib.util.find_spec("triton") is None:
        return False
    children, parents, dims, parent_dims = weight_shape
    children = min(children, 259)  # several blocks and a part of one
    shapes = [
        (children, dims, 48),
        (parents, parent_dims, children, dims),
        (parents, parent_dims, 48),
        *[(parents, children)] * priors,
    ]
    generator = torch.Generator().manual_seed(0)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
            torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach),
        ):
            noise = (torch.randn(shape, generator=generator, device="cpu") for shape in shapes)
            leaves = [(0.3 * values).to(device).requires_grad_() for values in noise]
            found = []
            for kernel in (routing_pass, routing_blocked.routing_pass):
                s = kernel(leaves[0], leaves[1], leaves[2], leaves[3] if priors else None, spare)
                found.append([s.detach(), *torch.autograd.grad(s.sin().sum(), leaves)])
        if not (error := difference(*found)) <= _TOLERANCE:
            raise ValueError(f"it differs from PyTorch by {error:.1e}")
    except Exception as failure:  # compilers and drivers fail in many ways
        log.warning(f"Not using Triton routing: {first_line(failure)}.")
        return False
    return True
