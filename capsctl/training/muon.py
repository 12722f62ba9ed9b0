"""Muon (Jordan et al. 2024): momentum, with each update orthogonalised. It is for convolutions.

`torch.optim.Muon` takes only matrices, and insists on bfloat16, which many CPUs merely emulate.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from capsctl.training.loss_scaling import share_of_step, unscaled

MOMENTUM = 0.9
# The authors' quintic. Five rounds take singular values to between about 0.7 and 1.2.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315
# The typical size of an entry of Adam's update. Matching it (Liu et al. 2025) lets one learning
# rate and one weight decay serve both optimisers.
_UPDATE_RMS = 0.2


def orthogonalized(matrix: Tensor) -> Tensor:
    """Take a matrix U S V^T to about U V^T, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:  # the smaller Gram matrix is cheaper
        return orthogonalized(matrix.T).T
    x = matrix / matrix.norm().clamp_min(1e-20)
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x


class Muon(torch.optim.Optimizer):
    """Updates filters [O,C,k,k], each as a matrix of O rows, without waiting for the device.

    `dtype` is the precision of the orthogonalising, which needs to be only roughly right.
    """

    _step_supports_amp_scaling = True  # GradScaler then sets `grad_scale` and `found_inf`

    def __init__(
        self,
        filters: Iterable[nn.Parameter],
        lr: float | Tensor,
        weight_decay: float,
        dtype: torch.dtype | None = None,
        momentum: float = MOMENTUM,
    ) -> None:
        super().__init__(filters, {"lr": lr, "weight_decay": weight_decay, "scale": 1.0})
        self.dtype, self.momentum = dtype, momentum
        for weight in self.param_groups[0]["params"]:
            self.state[weight] = {"momentum": torch.zeros_like(weight)}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the filters, unless the loss scaler found a gradient that overflowed."""
        group = self.param_groups[0]
        taken = share_of_step(self)
        for weight in group["params"]:
            grad = unscaled(self, weight.grad)
            momentum = self.state[weight]["momentum"].lerp_(grad, (1 - self.momentum) * taken)
            ahead = grad.lerp(momentum, self.momentum).permute(0, 2, 3, 1)  # Nesterov; [O,k,k,C]
            matrix = ahead.flatten(1)
            update = orthogonalized(matrix.to(self.dtype)).to(weight.dtype)
            update = update * (_UPDATE_RMS * math.sqrt(max(matrix.shape)))
            update = update.reshape(ahead.shape).permute(0, 3, 1, 2)
            weight -= update.add_(weight, alpha=group["weight_decay"]).mul_(group["lr"] * taken)
