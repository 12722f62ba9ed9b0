"""A set of labelled images. N stored images, n samples, B in a batch, K objects in a sample."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn

from capsctl.data.draws import make_keys
from capsctl.data.own.catalog import Item
from capsctl.data.spec import DataSpec


class Scene(nn.Module):
    """Makes samples from stored images. Generated data sets subclass it."""

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [B,C,H,W], [B], [B] -> each object alone, uint8 [B,K,C,H',W'], and labels [B,K]."""
        return images[:, None], labels[:, None]

    def has_class(self, labels: Tensor, number: int) -> Tensor:
        """[n]: whether a split's sample shows that class."""
        return labels == number


class LabelSets(Scene):
    """For images with several labels: a split's label is then a row of a table of their sets."""

    sets: Tensor  # [S,J] of 0 and 1, or [S,K] class numbers

    def __init__(self, sets: Tensor) -> None:
        super().__init__()
        self.register_buffer("sets", sets)

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        return images[:, None], self.sets[labels]

    def has_class(self, labels: Tensor, number: int) -> Tensor:
        return self.sets[labels, number].bool()


@dataclass(frozen=True)
class Split:
    images: Tensor  # uint8 [N,C,H,W]; splits may share it, and it may be memory-mapped
    rows: Tensor  # [n]: the image that each sample is made from
    labels: Tensor  # [n]
    keys: Tensor  # [n]: each sample's fixed random key, used outside training
    scene: Scene = field(default_factory=Scene)

    @classmethod
    def of(cls, images: Tensor, labels: Tensor) -> Self:
        count = len(labels)
        return cls(images, torch.arange(count), labels.long(), make_keys(count, "fixed"))

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, indices: Tensor) -> Self:
        return replace(
            self, rows=self.rows[indices], labels=self.labels[indices], keys=self.keys[indices]
        )

    def to(self, device: torch.device, most_bytes: float = float("inf")) -> Self:
        """On the device, with only the images that it uses. If those exceed `most_bytes`, they
        stay where they are, and are copied batch by batch."""
        images, rows = self.images, self.rows
        if images.device != device:
            used, renumbered = rows.unique(return_inverse=True)
            if len(used) * images[0].nbytes <= most_bytes:
                images, rows = images[used.to(images.device)].to(device), renumbered
        rows, labels, keys = (tensor.to(device) for tensor in (rows, self.labels, self.keys))
        return type(self)(images, rows, labels, keys, copy.deepcopy(self.scene).to(device))

    def take(self, indices: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Samples as `Scene.forward` gives them."""
        images = self.images.index_select(0, self.rows[indices].to(self.images.device))
        return self.scene(images.to(keys.device), self.labels[indices], keys)


@dataclass(frozen=True)
class Dataset:
    """`splits` has "train" and "test". It may have "val", and "familiar": test images in the
    poses of training, for data sets whose test poses are new."""

    spec: DataSpec
    splits: dict[str, Split]
    assignments: dict[str, str] | None = None  # the split of each of the user's files
    contents: dict[str, Tensor] = field(default_factory=dict)  # see `own/contents.py`
    duplicates: str = ""  # a table of them, as CSV
    items: Sequence[Item] = ()  # the user's images, which `Split.rows` index
