"""What our own optimisers need from PyTorch's GradScaler, which float16 training uses.

The scaler leaves `grad_scale` and `found_inf` on an optimiser as tensors. Branching on them would
wait for the device, so a step that overflowed is multiplied by zero instead.
"""

import torch
from torch import Tensor
from torch.optim import Optimizer


def share_of_step(optimizer: Optimizer) -> Tensor | float:
    """Return 0 if a gradient overflowed, so that the step changes nothing, and else 1."""
    overflows = getattr(optimizer, "found_inf", None)
    return 1.0 if overflows is None else torch.where(overflows > 0, 0.0, 1.0)


def unscaled(optimizer: Optimizer, grad: Tensor) -> Tensor:
    """Return a gradient without the loss's scale, and with zeros where it overflowed."""
    scale = getattr(optimizer, "grad_scale", None)
    return grad if scale is None else (grad / scale).nan_to_num(0, 0, 0)
