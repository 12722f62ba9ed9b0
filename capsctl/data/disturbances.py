"""Changes to a sample that should leave its answer alone: rotation, shift and noise.

Each sample's fixed key decides its direction or its noise, so every model is shown the same
disturbed samples, in batches of any size. Images are [B,C,H,W], and keys are [B].
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from capsctl.data.draws import below, uniform
from capsctl.data.geometry import linear_maps, warp
from capsctl.data.masks.spec import IGNORED

Size = tuple[int, int]


class Movement(NamedTuple):
    """A change of pose, through whose amounts `capsctl inspect` follows a capsule."""

    amounts: tuple[float, ...]
    apply: Callable[[Tensor, Tensor], Tensor]  # to inputs, by an amount for each [B]


class Disturbance(ABC):
    """Changes a batch of inputs by some amount."""

    name: ClassVar[str]
    unit: ClassVar[str]  # of the amounts
    amounts: ClassVar[tuple[float, ...]]  # those that are tried, all above 0

    @abstractmethod
    def apply(self, inputs: Tensor, keys: Tensor, amount: float) -> Tensor:
        """Give the disturbed inputs."""

    def move_masks(self, masks: Tensor, keys: Tensor, amount: float, size: Size) -> Tensor:
        """Move the classes [B,h,w] of each pixel as `apply` moves images of `size`."""
        return masks


@dataclass(frozen=True)
class _Motion(Disturbance):
    """Moves the whole image. What is uncovered gets `fill`, or else the image's mean colour."""

    fill: Sequence[float] | None = None

    @abstractmethod
    def motion(self, keys: Tensor, amount: float, size: Size) -> tuple[Tensor, Tensor]:
        """Give the maps [B,2,2] and the shifts [B,2] that `warp` takes."""

    def apply(self, inputs: Tensor, keys: Tensor, amount: float) -> Tensor:
        size = (inputs.shape[2], inputs.shape[3])
        if self.fill is None:
            colour = inputs.mean((2, 3), keepdim=True)
        else:
            colour = inputs.new_tensor(self.fill)[:, None, None]
        return warp(inputs - colour, *self.motion(keys, amount, size), size) + colour

    def move_masks(self, masks: Tensor, keys: Tensor, amount: float, size: Size) -> Tensor:
        height, width = masks.shape[1:]
        maps, shifts = self.motion(keys, amount, size)
        zoom = shifts.new_tensor([width / size[1], height / size[0]])  # a mask may be larger
        maps, shifts = maps * zoom[:, None] / zoom, shifts * zoom
        # A warp fills with zeros, so the classes are counted from `IGNORED` meanwhile.
        moved = warp(masks[:, None].float() - IGNORED, maps, shifts, (height, width), "nearest")
        return (moved[:, 0] + IGNORED).to(masks.dtype)


class Rotation(_Motion):
    """Turns half of the images to the left, and half to the right."""

    name, unit, amounts = "rotation", "degrees", (15, 30, 45)

    def motion(self, keys: Tensor, amount: float, size: Size) -> tuple[Tensor, Tensor]:
        degrees = torch.where(uniform(keys, 1, "turn")[0] < 0.5, -1.0, 1.0) * amount
        zero, one = torch.zeros_like(degrees), torch.ones_like(degrees)
        return linear_maps(degrees, zero, one, one), torch.stack([zero, zero], dim=1)


class Shift(_Motion):
    """Moves each image up, down, left or right. Whole pixels keep it from being blurred too."""

    name, unit, amounts = "shift", "share of the side", (0.05, 0.1, 0.2)

    def motion(self, keys: Tensor, amount: float, size: Size) -> tuple[Tensor, Tensor]:
        down, across = (max(1, round(amount * side)) for side in size)
        steps = torch.tensor([[across, 0], [-across, 0], [0, down], [0, -down]], device=keys.device)
        maps = torch.eye(2, device=keys.device).expand(len(keys), 2, 2)
        return maps, steps[below(uniform(keys, 1, "step")[0], 4)].float()


class Noise(Disturbance):
    """Adds Gaussian noise to pixels in [0, 1], and clips them as a camera would."""

    name, unit, amounts = "noise", "standard deviation, where white is 1", (0.05, 0.1, 0.2)

    def apply(self, inputs: Tensor, keys: Tensor, amount: float) -> Tensor:
        return (inputs + amount * normal_like(inputs, keys)).clamp(0, 1)


def normal_like(inputs: Tensor, keys: Tensor) -> Tensor:
    """Draw standard normal values in the shape of `inputs`, each sample's from its own key."""
    generators = (torch.Generator().manual_seed(key) for key in keys.tolist())
    return torch.stack([torch.randn(inputs.shape[1:], generator=g) for g in generators]).to(inputs)
