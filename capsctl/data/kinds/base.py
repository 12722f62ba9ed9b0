"""What every kind of input provides. B samples, K objects in a sample."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.disturbances import Disturbance
from capsctl.data.images import ImageFormat
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch
from capsctl.nn.standardize import DrawingScale, StandardizeChannels, StandardizeImage


class InputKind(ABC):
    """Knows how one kind of sample is read, made into batches, and shown to a person."""

    has_fixed_size = True  # if not, the network takes inputs of any height and width

    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec

    @abstractmethod
    def reader(self, config: DataConfig) -> ImageFormat:
        """Give what turns a user's file into a stored sample."""

    def as_sources(self, given: Any, config: DataConfig) -> Any:
        """Turn what a program passed to a trained model into what the reader takes, if need be."""
        return given

    def require_files(self) -> None:
        """Refuse a command that works on files, if this kind of input never lies in any."""
        return None

    @abstractmethod
    def batch(self, stored: Tensor, targets: Tensor) -> Batch:
        """Turn stored samples [B,K,C,H,W] into what the network sees in evaluation."""

    @abstractmethod
    def augmented_batch(
        self, stored: Tensor, targets: Tensor, keys: Tensor, config: AugmentConfig
    ) -> Batch:
        """Turn stored samples [B,K,C,H,W] into what the network sees in training.

        Each sample's random key [B] decides its augmentation. This must not wait for the device
        or copy from the host, as a CUDA graph holds it.
        """

    def disturbances(self) -> list[Disturbance]:
        """List the changes, such as noise, under which `capsctl inspect` scores a model."""
        return []

    def statistics(self, inputs: Tensor) -> dict[str, Any]:
        """Measure training inputs [n,C,H,W], and give the fields of `DataSpec` that result."""
        std, mean = torch.std_mean(inputs, dim=(0, 2, 3), correction=0)
        return {
            # Rounded, so that the number of threads cannot change the model.
            "mean": tuple(round(value, 4) for value in mean.tolist()),
            "std": tuple(round(value, 4) for value in std.tolist()),
            "brightness_std": round(inputs.mean((1, 2, 3)).std(correction=0).item(), 4),
            "fill": _background(inputs),
        }

    def drawing_scale(self) -> DrawingScale:
        """Make what converts between the inputs' units and the [0, 1] that a decoder draws in."""
        return DrawingScale()

    def drawn_mean(self) -> float:
        """Give the mean value that a decoder should draw. It draws one object at a time."""
        return sum(self.spec.mean) / (self.spec.channels * self.spec.objects)

    def dataset_standardizer(self) -> nn.Module:
        """Make the network's first layer for `data.standardize=dataset`."""
        return StandardizeChannels(self.spec.mean, self.spec.std)

    def image_standardizer(self) -> nn.Module:
        """Make the network's first layer for `data.standardize=image`."""
        return StandardizeImage()

    def example(self, count: int, device: torch.device | str) -> Tensor:
        """Make `count` blank inputs, for whatever needs only their shape."""
        return torch.zeros(count, self.spec.channels, *self.spec.size, device=device)

    @abstractmethod
    def preview(self, inputs: Tensor) -> Tensor:
        """Give what a person is shown of a batch's inputs."""

    def preview_drawn(self, drawings: Tensor) -> Tensor:
        """Give what a person is shown of a decoder's drawings [...,C,H,W]."""
        return self.preview(drawings)

    @abstractmethod
    def describe(self) -> str:
        """Say in a few words what one sample is, for the start of a training."""


def _background(images: Tensor) -> tuple[float, ...]:
    """Find the colour of most pixels at the edges of images [B,C,H,W].

    If there is no such colour, or it is black, the result is empty.
    """
    edges = torch.cat([images[..., 0], images[..., -1], images[..., 0, :], images[..., -1, :]], 2)
    edges = edges.transpose(0, 1).flatten(1)  # [C,pixels]
    colour = edges.median(1, keepdim=True).values
    has_colour = (edges - colour).abs().amax(0) < 0.1  # [pixels]
    if has_colour.float().mean() >= 0.5 and colour.max() > 0.05:
        return tuple(round(value, 4) for value in colour[:, 0].tolist())
    return ()
