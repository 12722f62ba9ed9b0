"""RMSProp as TensorFlow has it, which the stacked capsule autoencoder's recipe relies on.

Unlike PyTorch's, its mean square starts at 1, its epsilon is inside the root, and its momentum
holds the learning rate.
"""

from typing import Any

import torch

DECAY = MOMENTUM = 0.9


class RMSProp(torch.optim.Optimizer):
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
        scale, overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        taken = 1.0 if overflowed is None else (overflowed == 0).float()
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                grad = weight.grad if scale is None else (weight.grad / scale).nan_to_num(0, 0, 0)
                square = self.state[weight]["square"].lerp_(grad.square(), (1 - DECAY) * taken)
                momentum = self.state[weight]["momentum"].mul_(1 - (1 - MOMENTUM) * taken)
                momentum.addcmul_((square + self.epsilon).rsqrt_(), grad * (group["lr"] * taken))
                if group["weight_decay"]:
                    weight *= 1 - group["weight_decay"] * group["lr"] * taken
                weight.sub_(momentum if overflowed is None else momentum * taken)
