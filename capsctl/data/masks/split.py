"""A split whose samples are whole images or volumes, from which training cuts crops.

N cases in the store, n in the split, B in a batch; C channels; a crop is h x w.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.draws import below, make_keys, uniform
from capsctl.data.masks.spec import IGNORED
from capsctl.data.masks.store import Case, Store
from capsctl.data.split import Split

_ON_OBJECTS = 1 / 3  # the share of the crops that are sure to show an object, as in nnU-Net
_FEWEST_CROPS = 256  # in an epoch, so that a small set is not validated at every other step


@dataclass(frozen=True, kw_only=True)
class MaskSplit(Split):
    """Its `images` are only thumbnails, and its `targets` digests: the pixels lie in `store`."""

    store: Store
    pixels: Tensor  # [P,C+1]: the store's, where the thumbnails are
    layout: Tensor  # [N,4]: each case's first pixel, and its slices, height and width
    anchors: Tensor  # [N,A]
    statistics: Tensor  # [N,2]: the mean and deviation by which a case's crops are standardised
    crop: tuple[int, int]
    margin: tuple[int, int]  # cut on each side of a crop, for augmentation to turn into view
    is_training: bool = False  # only then are the pixels worth their memory on a GPU

    cuts_crops = True

    @classmethod
    def from_store(
        cls, store: Store, rows: list[int], crop: tuple[int, int], config: DataConfig
    ) -> Self:
        """Make the split of these cases. A case's stratum is the rarest class that it has."""
        index, augment = store.index, config.augment
        present = index.counts[rows] > 0
        strata = np.where(present, present.sum(0), len(rows) + 1)
        strata[:, 0] = len(rows) + 1  # the background, which wins only where there is nothing else
        statistics = torch.from_numpy(index.statistics).float()
        if config.standardize != "image":
            statistics = torch.tensor([0.0, 1.0]).repeat(len(statistics), 1)
        turning = 0.25 if augment.rotate or augment.scale or augment.shear else 0
        top, left = (round(side * (turning + augment.translate)) + augment.shift for side in crop)
        return cls(
            torch.from_numpy(index.thumbnails),
            torch.tensor(rows),
            torch.from_numpy(index.digests[rows]),
            torch.from_numpy(strata.argmin(1)),
            make_keys(len(rows), "fixed"),
            store=store,
            pixels=store.tensor(),
            layout=torch.from_numpy(np.column_stack([store.starts, index.shapes])),
            anchors=torch.from_numpy(index.anchors),
            statistics=statistics,
            crop=crop,
            margin=(top, left),
        )

    @property
    def repeats(self) -> int:
        """Cut about as many pixels in an epoch as the split has."""
        pixels = self.store.index.shapes[self.rows.tolist()].prod(1).sum()
        crops = max(_FEWEST_CROPS, pixels / (self.crop[0] * self.crop[1]))
        return max(1, round(crops / len(self)))

    def case(self, index: int) -> Case:
        """Read one whole sample."""
        return self.store.case(int(self.rows[index]))

    def class_counts(self) -> np.ndarray:
        """Give each sample's pixels of each class, [n,J]."""
        return self.store.index.counts[self.rows.tolist()]

    def to(self, device: torch.device, most_bytes: float = float("inf")) -> Self:
        moved = ["rows", "targets", "strata", "keys"]
        if self.is_training and self.pixels.nbytes <= most_bytes:
            moved += ["images", "pixels", "layout", "anchors", "statistics"]
        return replace(self, **{name: getattr(self, name).to(device) for name in moved})

    def stored(self, rows: Tensor, targets: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Cut a window [B,C+1,h',w'] from each case, where its key says: a crop and its margins.

        The last channel is the class. Beyond a case's edge, the edge's pixels repeat and the class
        is `IGNORED`. In place of the targets, this gives each case's `statistics`.
        """
        start, slices, height, width = self.layout[rows].T
        aimed, which, depth, down, across = uniform(keys, 5, "crop")
        is_aimed = aimed < _ON_OBJECTS
        anchor = self.anchors[rows, below(which, self.anchors.shape[1])]
        plane = torch.where(is_aimed, anchor // (height * width), below(depth, slices))
        y = self._line(0, height, anchor // width % height, is_aimed, down)[:, :, None]
        x = self._line(1, width, anchor % width, is_aimed, across)[:, None, :]

        start, plane, height, width = (t[:, None, None] for t in (start, plane, height, width))
        inner_y, inner_x = y.clamp_min(0).minimum(height - 1), x.clamp_min(0).minimum(width - 1)
        places = start + (plane * height + inner_y) * width + inner_x  # [B,h',w']
        window = self.pixels.index_select(0, places.flatten()).unflatten(0, places.shape)
        window[..., -1].masked_fill_((y != inner_y) | (x != inner_x), IGNORED)
        return window.permute(0, 3, 1, 2).contiguous(), self.statistics[rows]

    def _line(
        self, axis: int, sides: Tensor, anchor: Tensor, is_aimed: Tensor, draws: Tensor
    ) -> Tensor:
        """Give the rows or columns [B,h'] of each window. An aimed crop covers its `anchor`."""
        crop, margin = self.crop[axis], self.margin[axis]
        # A crop lies inside a larger case, and a smaller case lies inside the crop.
        lowest, highest = (sides - crop).clamp_max(0), (sides - crop).clamp_min(0)
        anywhere = lowest + below(draws, highest - lowest + 1)
        covering = (anchor - below(draws, crop)).clamp(lowest, highest)
        first = torch.where(is_aimed, covering, anywhere) - margin
        return first[:, None] + torch.arange(crop + 2 * margin, device=sides.device)
