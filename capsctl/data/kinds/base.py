"""What every kind of input provides. B samples, K objects in a sample."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.images import ImageFormat
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch
from capsctl.nn.standardize import StandardizeImage


class InputKind(ABC):
    """Knows how one kind of sample is read, made into batches, and shown to a person."""

    has_fixed_size = True  # if not, the network takes inputs of any height and width

    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec

    @abstractmethod
    def reader(self, config: DataConfig) -> ImageFormat:
        """Give what turns a user's file into a stored sample."""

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

    def image_standardizer(self) -> nn.Module:
        """Make the network's first layer for `data.standardize=image`."""
        return StandardizeImage()

    def example(self, count: int, device: torch.device | str) -> Tensor:
        """Make `count` blank inputs, for whatever needs only their shape."""
        return torch.zeros(count, self.spec.channels, *self.spec.size, device=device)

    @abstractmethod
    def preview(self, inputs: Tensor) -> Tensor:
        """Give what a person is shown of a batch's inputs."""

    @abstractmethod
    def describe(self) -> str:
        """Say in a few words what one sample is, for the start of a training."""
