"""Adam, perhaps with Muon for the convolutions, or else RMSProp.

Their state is stored by parameter name, and in one layout whichever kernels ran.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

from capsctl.config.schema import TrainConfig
from capsctl.models import Network
from capsctl.nn import LocalCapsules
from capsctl.runtime.devices import Runtime
from capsctl.training.muon import Muon
from capsctl.training.rmsprop import RMSProp

_MOST_COLOURS = 4


def hidden_filters(network: Network) -> list[nn.Parameter]:
    """List the weights that Muon suits: those of the encoder's full spatial convolutions.

    It leaves out any that sees the image, or has its own learning rate, as a pretrained one has.
    """
    scaled = network.encoder.lr_scales()
    of_capsules = [
        layer.weight
        for layer in network.encoder.modules()
        if isinstance(layer, LocalCapsules) and layer.kernel_size > 1
    ]
    return of_capsules + [
        layer.weight
        for layer in network.encoder.modules()
        if isinstance(layer, nn.Conv2d)
        and isinstance(layer.weight, nn.Parameter)
        and layer.weight not in scaled
        and layer.groups == 1
        and layer.kernel_size != (1, 1)
        and not _sees_the_input(layer, network.spec.channels)
    ]


def _sees_the_input(layer: nn.Conv2d, channels: int) -> bool:
    """Tell a first layer by its width. Only many bands can outnumber a hidden layer's channels."""
    return layer.in_channels == channels or layer.in_channels < min(channels, _MOST_COLOURS)


class Optimizer:
    """Shares a network's weights among the optimisers in `parts`, and drives them as one."""

    def __init__(self, network: Network, config: TrainConfig, runtime: Runtime) -> None:
        scales = network.encoder.lr_scales()
        filters = dict.fromkeys(hidden_filters(network) if config.optimizer == "muon" else ())
        groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        self.names: dict[Tensor, str] = {}
        for name, parameter in network.named_parameters():
            self.names[parameter] = name
            scale = scales.get(parameter, 1.0)
            parameter.requires_grad_(scale > 0)
            if scale > 0 and parameter not in filters:
                groups[scale, config.weight_decay if parameter.dim() > 1 else 0].append(parameter)

        device = runtime.device
        fused = runtime.tuned and device.type != "mps"
        capturable = fused and device.type == "cuda"

        def rate() -> float | Tensor:
            """Give the learning rate, as a tensor if a CUDA graph must follow its changes."""
            return torch.tensor(config.lr, device=device) if capturable else config.lr

        settings = [
            {"params": members, "scale": scale, "weight_decay": decay, "lr": rate()}
            for (scale, decay), members in groups.items()
        ]
        self.parts: list[torch.optim.Optimizer]
        if config.optimizer == "rmsprop":
            self.parts = [RMSProp(settings, epsilon=0.01 / config.batch_size**2)]
            return
        self.adam = torch.optim.AdamW(settings, fused=fused or None, capturable=capturable)
        # Made now, not at the first step, so that loading is always a copy into the right layout.
        for members in groups.values():
            for parameter in members:
                self.adam.state[parameter] = {
                    "step": torch.zeros((), device=device if fused else "cpu"),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
        self.parts = [self.adam]
        if filters:
            # Not float16, whose range is too short for a gradient's squares.
            dtype = torch.bfloat16 if runtime.dtype == torch.bfloat16 else None
            muon = Muon(list(filters), rate(), config.weight_decay, dtype, config.muon_momentum)
            self.parts.append(muon)

    def set_lr(self, lr: float) -> None:
        """Set the learning rate. Each group of weights takes its own multiple of it."""
        for group in (group for part in self.parts for group in part.param_groups):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr * group["scale"])
            else:
                group["lr"] = lr * group["scale"]

    def state_dict(self) -> dict[str, Tensor]:
        """Return the moments and step counts themselves, named after their weights."""
        return {
            f"{self.names[parameter]}.{kind}": tensor
            for part in self.parts
            for parameter, state in part.state.items()
            for kind, tensor in state.items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Copy a stored state in place, which keeps this device's memory layout."""
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name].view(tensor.shape))
