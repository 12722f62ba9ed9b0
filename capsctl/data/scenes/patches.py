"""A scene in memory, from which the patch around any pixel is cut when a batch needs it.

A scene has H x W pixels of C bands. A place counts its pixels row by row. A patch is P x P.
"""

import hashlib
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from capsctl.data.bands import scales
from capsctl.data.bands.spec import BandSpec
from capsctl.data.split import Split
from capsctl.errors import UserError


def pixels_with_data(cube: np.ndarray, spec: BandSpec, place: str) -> np.ndarray:
    """Say of each pixel [H,W] whether it was measured, and refuse a band that has no numbers.

    A pixel was not if any of the run's bands is NaN, or if all hold a value such as -9999.
    """
    scales.require_count(cube, spec, place)
    has_data = np.empty(cube.shape[:2], bool)
    has_numbers = np.zeros(len(spec.numbers), bool)
    for rows in scales.in_chunks(cube):
        values = cube[rows][..., spec.places]
        is_finite = np.isfinite(values)
        has_data[rows] = is_finite.all(2) & ~scales.marks_no_data(values).all(2)
        has_numbers |= is_finite.any((0, 1))
    if has_numbers.any() and (empty := scales.numbers_where(~has_numbers, spec)):
        raise UserError(
            f"{place} has nothing but NaN in {scales.named(empty)}. To train on the others, set "
            f"{scales.leaving_out(empty, spec)}."
        )
    if not has_data.any():
        raise UserError(f"Every pixel of {place} has NaN in some band, or a no-data value.")
    return has_data


class Raster(NamedTuple):
    """A scene as a network is to see it."""

    levels: Tensor  # float32 [H,W,C]: grey levels, each band on its own scale
    has_data: np.ndarray  # [H,W]

    @classmethod
    def of(cls, cube: np.ndarray, spec: BandSpec, has_data: np.ndarray) -> Self:
        """Scale stored values [H,W,bands] a few rows at a time, so that nothing is held twice."""
        levels = np.empty((*cube.shape[:2], len(spec.numbers)), np.float32)
        for rows in scales.in_chunks(cube):
            levels[rows] = scales.grey_levels(cube[rows][..., spec.places], spec)
        levels[~has_data] = 0
        return cls(torch.from_numpy(levels), has_data)

    def digest(self) -> int:
        """Hash all the pixels into a number that a tensor can hold."""
        return int.from_bytes(hashlib.sha256(self.levels.numpy().data).digest()[:8], signed=True)


def cut_patches(levels: Tensor, places: Tensor, side: int) -> Tensor:
    """Cut the patch [B,C,P,P] around each of `places` [B]. Beyond the edge, its pixels repeat."""
    height, width, _ = levels.shape
    offsets = torch.arange(side, device=places.device) - side // 2
    rows = (places[:, None] // width + offsets).clamp(0, height - 1)  # [B,P]
    columns = (places[:, None] % width + offsets).clamp(0, width - 1)
    covered = rows[:, :, None] * width + columns[:, None, :]  # [B,P,P]
    spectra = levels.flatten(0, 1).index_select(0, covered.flatten())
    return spectra.unflatten(0, covered.shape).permute(0, 3, 1, 2)


@dataclass(frozen=True, kw_only=True)
class PatchSplit(Split):
    """Its `images` [N,2] only identify the samples, by the scene's digest and a place in it."""

    levels: Tensor  # [H,W,C], which all the splits share
    side: int
    is_training: bool = False  # only then is the scene worth its memory on a GPU

    cuts_crops = True

    @classmethod
    def around(cls, split: Split, levels: Tensor, side: int) -> Self:
        """Give the samples of a plain split their patches."""
        plain = {field.name: getattr(split, field.name) for field in fields(Split)}
        return cls(**plain, levels=levels, side=side)

    @property
    def places(self) -> Tensor:
        """Give each sample's place [n] in the scene, on the CPU."""
        return self.images.cpu()[self.rows.cpu(), 1]

    def to(self, device: torch.device, most_bytes: float = float("inf")) -> Self:
        moved = ["rows", "targets", "strata", "keys"]
        if self.is_training and self.levels.nbytes <= most_bytes:
            moved += ["images", "levels"]
        return replace(self, **{name: getattr(self, name).to(device) for name in moved})

    def stored(self, rows: Tensor, targets: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        return cut_patches(self.levels, self.images[rows, 1], self.side), targets
