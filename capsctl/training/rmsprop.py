"""RMSProp as TensorFlow has it, which the stacked capsule autoencoder's recipe relies on.

Unlike PyTorch's, its mean square starts at 1, its epsilon is inside the root, and its momentum
holds the learning rate.
"""

from typing import Any

import torch

from capsctl.training.loss_scaling import share_of_step, unscaled

DECAY = MOMENTUM = 0.9


class RMSProp(torch.optim.Optimizer):
    """Divides each gradient by the root of its recent mean square, and then applies momentum."""

    _step_supports_amp_scaling = True  # GradScaler then sets `grad_scale` and `found_inf`

    def __init__(self, groups: list[dict[str, Any]], epsilon: float) -> None:
        super().__init__(groups, {})
        self.epsilon = epsilon
        for weight in (weight for group in self.param_groups for weight in group["params"]):
            self.state[weight] = {
                "square": torch.ones_like(weight),
                "momentum": torch.zeros_like(weight),
            }

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the weights, unless the loss scaler found a gradient that overflowed."""
        taken = share_of_step(self)
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                grad = unscaled(self, weight.grad)
                square = self.state[weight]["square"].lerp_(grad.square(), (1 - DECAY) * taken)
                momentum = self.state[weight]["momentum"].mul_(1 - (1 - MOMENTUM) * taken)
                momentum.addcmul_((square + self.epsilon).rsqrt_(), grad * (group["lr"] * taken))
                if group["weight_decay"]:
                    weight *= 1 - group["weight_decay"] * group["lr"] * taken
                weight.sub_(momentum * taken)
