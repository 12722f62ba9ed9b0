"""Samples with their targets: a batch, a split, and a whole data set.

N stored images, n samples in a split, B in a batch, K objects in a sample, J classes.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from capsctl.data.draws import make_keys
from capsctl.data.own.catalog import Item
from capsctl.data.spec import DataSpec


class Batch(NamedTuple):
    """What the network is given, and what it should answer."""

    images: Tensor  # [B,C,H,W]: pixels in [0, 1], or measurements in their own units
    targets: Tensor  # [B,...], in a form that only the task reads
    parts: Tensor  # [B,K,C,H,W]: each object alone, which is what the decoder should draw


class Scene(nn.Module):
    """Makes samples from stored images. Generated data sets subclass it."""

    def forward(self, images: Tensor, targets: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Turn stored images [B,C,H,W] into samples [B,K,C,H',W'], with each object alone.

        Also gives the samples' targets, with a row for each.
        """
        return images[:, None], targets[:, None] if targets.dim() == 1 else targets

    def has_class(self, targets: Tensor, number: int) -> Tensor:
        """Say for each of a split's samples [n] whether it shows that class."""
        return targets == number


class LabelSets(Scene):
    """Looks up the labels of images that have several: a stored target is a row of `sets`."""

    sets: Tensor  # [S,J] of 1, 0, and -1 for unknown; or [S,K] class numbers

    def __init__(self, sets: Tensor) -> None:
        super().__init__()
        self.register_buffer("sets", sets)

    def forward(self, images: Tensor, targets: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        return images[:, None], self.sets[targets]

    def has_class(self, targets: Tensor, number: int) -> Tensor:
        return self.sets[targets, number] > 0


@dataclass(frozen=True)
class Split:
    """The training, validation or test samples.

    Only the task reads `targets`. Splitting and sampling read `strata` in their place, so they
    work alike for classes and for measurements.
    """

    images: Tensor  # [N,C,H,W], uint8 or floats; splits may share it, and it may be memory-mapped
    rows: Tensor  # [n]: the image that each sample is made from
    targets: Tensor  # [n,...]
    strata: Tensor  # [n]: the number of each sample's class, set of labels, or range of values
    keys: Tensor  # [n]: each sample's fixed random key, used outside training
    scene: Scene = field(default_factory=Scene)

    cuts_crops: ClassVar[bool] = False  # whether `stored` does more than look up rows

    @classmethod
    def of(cls, images: Tensor, targets: Tensor, strata: Tensor | None = None) -> Self:
        """Make a sample of each image. Without `strata`, the targets are class numbers [n]."""
        if strata is None:
            targets = strata = targets.long()
        count = len(targets)
        return cls(images, torch.arange(count), targets, strata, make_keys(count, "fixed"))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def repeats(self) -> int:
        """Say how many times an epoch takes each sample."""
        return 1

    def select(self, indices: Tensor) -> Self:
        """Give the split of these samples alone."""
        return replace(
            self,
            rows=self.rows[indices],
            targets=self.targets[indices],
            strata=self.strata[indices],
            keys=self.keys[indices],
        )

    def to(self, device: torch.device, most_bytes: float = float("inf")) -> Self:
        """Move the split to a device, with only the images that it uses.

        If those exceed `most_bytes`, they stay where they are, and are copied batch by batch.
        """
        images, rows = self.images, self.rows
        if images.device != device:
            used, renumbered = rows.unique(return_inverse=True)
            if len(used) * images[0].nbytes <= most_bytes:
                images, rows = images[used.to(images.device)].to(device), renumbered
        return type(self)(
            images,
            rows.to(device),
            self.targets.to(device),
            self.strata.to(device),
            self.keys.to(device),
            copy.deepcopy(self.scene).to(device),
        )

    def take(self, indices: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Give these samples and their targets, as `Scene.forward` makes them."""
        home = self.images.device
        images, targets = self.stored(
            self.rows[indices].to(home), self.targets[indices], keys.to(home)
        )
        return self.scene(images.to(keys.device), targets.to(keys.device), keys)

    def stored(self, rows: Tensor, targets: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Give what the scene is made from. `rows` and `keys` lie where the images do."""
        return self.images.index_select(0, rows), targets


@dataclass(frozen=True)
class Dataset:
    """All of a run's data.

    `splits` has "train" and "test". It may have "val", and "familiar": test images in the poses
    of training, for data sets whose test poses are new.
    """

    spec: DataSpec
    splits: dict[str, Split]
    assignments: dict[str, str] | None = None  # the split of each of the user's files
    contents: dict[str, Tensor] = field(default_factory=dict)  # see `own/contents.py`
    duplicates: str = ""  # a table of them, as CSV
    items: Sequence[Item] = ()  # the user's images, which `Split.rows` index
