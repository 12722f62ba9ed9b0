"""Adam, with its state stored by parameter name and in one layout whichever kernels ran."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from capsctl.config.schema import TrainConfig
from capsctl.models import Network
from capsctl.training.runtime import Runtime


class Optimizer:
    def __init__(self, network: Network, config: TrainConfig, runtime: Runtime) -> None:
        scales = network.encoder.lr_scales()
        groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        self.parameters: dict[str, nn.Parameter] = {}
        for name, parameter in network.named_parameters():
            scale = scales.get(parameter, 1.0)
            parameter.requires_grad_(scale > 0)
            if scale > 0:
                self.parameters[name] = parameter
                groups[scale, config.weight_decay if parameter.dim() > 1 else 0].append(parameter)

        device = runtime.device
        fused = runtime.tuned and device.type != "mps"
        capturable = fused and device.type == "cuda"
        # A CUDA graph can follow a changing rate only if that is a tensor on the device.
        settings = [
            {
                "params": members,
                "scale": scale,
                "weight_decay": decay,
                "lr": torch.tensor(config.lr, device=device) if capturable else config.lr,
            }
            for (scale, decay), members in groups.items()
        ]
        self.adam = torch.optim.AdamW(settings, fused=fused or None, capturable=capturable)
        # Made now, not at the first step, so that loading is always a copy into the right layout.
        for parameter in self.parameters.values():
            self.adam.state[parameter] = {
                "step": torch.zeros((), device=device if fused else "cpu"),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

    def set_lr(self, lr: float) -> None:
        for group in self.adam.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr * group["scale"])
            else:
                group["lr"] = lr * group["scale"]

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}.{kind}": tensor
            for name, parameter in self.parameters.items()
            for kind, tensor in self.adam.state[parameter].items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name].view(tensor.shape))
