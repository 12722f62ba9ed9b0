"""What every kind of input provides. B samples, K objects in a sample."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.disturbances import Disturbance, Movement
from capsctl.data.geometry import centre_crop
from capsctl.data.images import ImageFormat
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch
from capsctl.nn.standardize import DrawingScale, StandardizeChannels, StandardizeImage

_FREE_SIDE = 130  # about that of the images on which an export of any size is checked


class InputKind(ABC):
    """Knows how one kind of sample is read, made into batches, and shown to a person."""

    has_fixed_size = True  # if not, the network takes inputs of any height and width
    exported_name = "images"  # of an exported model's input
    standalone_script: str | None = None  # the file in `standalone/` that feeds an exported model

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

    def require_pixels(self, purpose: str) -> None:
        """Refuse what only pictures allow. `purpose` begins a sentence that ends in "pixels"."""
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

    def movements(self) -> dict[str, Movement]:
        """Give the changes of pose by name, if they are not an image's turn, shift and scale."""
        return {}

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

    def reworded(self, text: str) -> str:
        """Put a sentence about images into the words for this kind of sample."""
        return text

    def shape_settings(self, config: DataConfig) -> dict[str, Any]:
        """Give the keys of `data` that give a new run's samples the shape of this run's."""
        spec = self.spec
        settings: dict[str, Any] = {"channels": spec.channels}
        if spec.bands:
            settings = {"bands": config.model_dump(mode="json")["bands"]}
        if self.has_fixed_size:
            return settings | {"image_size": list(spec.stored_size)}
        return settings | {"crop": list(spec.size)}  # the crop decides the depth

    # Exporting.

    def preprocessing(self, config: DataConfig) -> dict[str, Any]:
        """Say how a program must prepare an exported model's input."""
        height, width = self.spec.stored_size
        return {"channels": self.spec.channels, "height": height, "width": width}

    def from_exported(self, inputs: Tensor) -> Tensor:
        """Turn an exported model's input into the network's."""
        return centre_crop(inputs, self.spec.size) if self.has_fixed_size else inputs

    def exported_example(self, count: int) -> Tensor:
        """Make random images [count,C,H,W] with the training images' mean and spread.

        If the model takes any size, each `count` gets another.
        """
        spec, generator = self.spec, torch.Generator().manual_seed(count)
        size = spec.stored_size
        if not self.has_fixed_size:
            size = (_FREE_SIDE + count, _FREE_SIDE + 9 * count)
        noise = torch.randn(count, spec.channels, *size, generator=generator)
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (spec.mean, spec.std))
        return (mean + std * noise).clamp(0, 1)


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
