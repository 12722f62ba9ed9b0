"""Crops of images or of a volume's slices, each with its mask.

A stored sample [1,C+1,h,w] is what `MaskSplit.stored` cuts: a crop with its margins, whose last
channel is the class. In a batch, `images` are standardised by their whole image's statistics if
`data.standardize=image`, `parts` are the plain pixels, and `targets` [B,H,W] are the classes.
"""

from typing import Any

import torch
from torch import Tensor, nn

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.augment import change_light, erase, random_affine
from capsctl.data.disturbances import Disturbance, Noise, Rotation, Shift
from capsctl.data.draws import below, uniform
from capsctl.data.geometry import centre_crop, warp
from capsctl.data.kinds.images import Images
from capsctl.data.masks.spec import IGNORED
from capsctl.data.split import Batch


class Crops(Images):
    """Parts of pictures of any size. The mask moves with its image in augmentation."""

    has_fixed_size = False

    def preprocessing(self, config: DataConfig) -> dict[str, Any]:
        """Any size will do, unless training resized the images, which it first decoded whole."""
        height, width = config.image_size or (None, None)
        own = {"height": height, "width": width, "jpeg_draft_side": None}
        return super().preprocessing(config) | own

    def image_standardizer(self) -> nn.Module:
        """Leave the inputs alone. By its own statistics, an empty crop would be all noise."""
        return nn.Identity()

    def batch(self, stored: Tensor, targets: Tensor) -> Batch:
        crop = centre_crop(stored[:, 0], self.spec.size)
        pixels = crop[:, :-1] / 255
        return Batch(_standardized(pixels, targets), crop[:, -1].long(), pixels[:, None])

    def augmented_batch(
        self, stored: Tensor, targets: Tensor, keys: Tensor, config: AugmentConfig
    ) -> Batch:
        pixels, classes = self._moved(stored[:, 0], keys, config)
        if config.flip:
            flipped = uniform(keys, 1, "flip").view(-1, 1, 1, 1) < 0.5
            pixels, classes = (torch.where(flipped, t.flip(3), t) for t in (pixels, classes))
        pixels = change_light(pixels, keys, config)
        seen = erase(pixels, keys, config.erase) if config.erase else pixels
        return Batch(_standardized(seen, targets), classes[:, 0].long(), pixels[:, None])

    def _moved(self, window: Tensor, keys: Tensor, config: AugmentConfig) -> tuple[Tensor, Tensor]:
        """Give the crop's pixels [B,C,H,W] and its classes [B,1,H,W], after one move of both."""
        size = self.spec.size
        if not (config.shift or config.translate or config.rotate or config.scale or config.shear):
            crop = centre_crop(window, size)
            return crop[:, :-1] / 255, crop[:, -1:]
        maps, shifts = random_affine(keys, config, size)
        shifts = shifts + (below(uniform(keys, 2, "shift"), 2 * config.shift + 1) - config.shift).T
        pixels = warp(window[:, :-1] / 255, maps, shifts, size)
        # A warp fills with zeros, so the classes are counted from `IGNORED` meanwhile.
        classes = warp(window[:, -1:].float() - IGNORED, maps, shifts, size, "nearest") + IGNORED
        return pixels, classes

    def disturbances(self) -> list[Disturbance]:
        """Fill with each image's mean colour, as black would change how it is standardised."""
        return [Rotation(), Shift(), Noise()]

    def preview(self, inputs: Tensor) -> Tensor:
        """Stretch each input from its darkest to its brightest pixel."""
        darkest = inputs.amin((1, 2, 3), keepdim=True)
        return (inputs - darkest) / (inputs.amax((1, 2, 3), keepdim=True) - darkest).clamp_min(1e-3)

    def preview_drawn(self, drawings: Tensor) -> Tensor:
        """Leave the drawings alone: unlike the inputs, they are plain pixels."""
        return drawings

    def describe(self) -> str:
        assert self.spec.masks is not None
        whole = "volumes, as slices; " if self.spec.masks.unit == "volume" else ""
        return f"{whole}crops of {super().describe()}"


def _standardized(pixels: Tensor, statistics: Tensor) -> Tensor:
    """Standardise crops [B,C,H,W] by their whole images' means and deviations [B,2]."""
    mean, std = statistics.T[..., None, None, None]
    return (pixels - mean) / std
