"""Gathering each step's samples, from the device's memory or from the host's."""

from typing import NamedTuple

import torch
from torch import Tensor

from capsctl.data.split import Split


class Samples(NamedTuple):
    """A batch as it is stored, before augmentation. All of it is on the device."""

    images: Tensor  # [B,C,H,W]
    targets: Tensor  # [B,...]
    keys: Tensor  # [B]: each sample's random key

    def pieces(self, count: int) -> list["Samples"]:
        """Cut the batch into `count` smaller ones."""
        columns = [tensor.tensor_split(count) for tensor in self]
        return [Samples(*piece) for piece in zip(*columns, strict=True)]


class Feed:
    """Fetches samples of a split by their indices, which lie where its images do.

    A split that is too large for a GPU stays on the host. Its batches then travel from pinned
    memory on a stream of their own, while the GPU is still working on the step before.
    """

    def __init__(self, split: Split) -> None:
        self.split, self.device, self.images = split, split.keys.device, split.images
        self.rows = split.rows.to(self.images.device)
        self.targets = split.targets.to(self.images.device)
        is_on_host = self.device.type == "cuda" and self.images.is_cpu
        self._copying = torch.cuda.Stream(self.device) if is_on_host else None

    def __call__(self, indices: Tensor, keys: Tensor) -> Samples:
        """Return these samples in new tensors."""
        samples = Samples(*self.split.stored(self.rows[indices], self.targets[indices], keys), keys)
        return Samples(*map(self._to_device, samples))

    def fill(self, samples: Samples, indices: Tensor, keys: Tensor) -> None:
        """Overwrite `samples` with these ones, as a CUDA graph reads from fixed addresses."""
        if self.images.device != self.device or self.split.cuts_crops:
            for fixed, fetched in zip(samples, self(indices, keys), strict=True):
                fixed.copy_(fetched)
            return
        torch.index_select(self.images, 0, self.rows[indices], out=samples.images)
        torch.index_select(self.targets, 0, indices, out=samples.targets)
        samples.keys.copy_(keys)

    def _to_device(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device, on the copying stream if there is one."""
        if self._copying is None:
            return tensor.to(self.device)
        working = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._copying):
            copy = tensor.pin_memory().to(self.device, non_blocking=True)
        working.wait_stream(self._copying)
        copy.record_stream(working)  # or the next copy could reuse its memory too soon
        return copy
