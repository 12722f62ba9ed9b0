"""A trained model of masks as an object that takes images. J classes, E dimensions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.analysis.familiarity import watching
from capsctl.data.image_readers import Source
from capsctl.data.masks import volumes
from capsctl.data.masks.pixels import SliceFormat
from capsctl.data.masks.values import in_mask_values
from capsctl.data.readers.values import Values
from capsctl.errors import UserError
from capsctl.models import Network
from capsctl.run.classifier import Classifier, Images, check_tensor
from capsctl.run.trained import TrainedRun
from capsctl.tasks import tiling

_CROPS_AT = (0.25, 0.5, 0.75)  # of the way through an image, for judging how familiar it is


class Segmented(NamedTuple):
    """One image or volume, of S slices, with its predicted classes."""

    pixels: np.ndarray  # uint8 [S,C,H,W]
    classes: np.ndarray  # uint8 [S,H,W]


class Segmenter(Classifier):
    """Runs a model of masks on images or volumes, which keep their own sizes.

    So each method gives a list, with an entry for each. A volume's entry has its slices first,
    but for `predict`'s of a NIfTI file, which is in that file's own order of voxels.
    """

    def __init__(self, run: TrainedRun) -> None:
        super().__init__(run)
        assert run.network.spec.masks is not None
        self.masks = run.network.spec.masks
        self.slice_format = SliceFormat.of(run.config.data, run.network.spec)

    def predict(self, images: Images, *, invert: bool = False) -> list[np.ndarray]:  # type: ignore[override]
        """Give each mask [H,W] in the training masks' values, or [H,W,3] if those are colours."""
        found = []
        for source in self._each(images):
            mask = in_mask_values(self.segment(source, invert).classes, self.masks)
            if isinstance(source, Path) and volumes.is_nifti(source):
                found.append(volumes.in_file_order(mask, source, self.masks.slice_axis))
            else:
                found.append(mask if self.slice_format.is_volume(source) else mask[0])
        return found

    def probabilities(self, images: Images, *, invert: bool = False) -> list[Tensor]:  # type: ignore[override]
        """Give every class's probability at each pixel, [J,H,W]."""
        return self._for_each_pixel(images, invert, tiling.probabilities_of)

    scores = probabilities  # type: ignore[assignment]

    def capsules(self, images: Images, *, invert: bool = False) -> list[Tensor]:  # type: ignore[override]
        """Give each pixel's capsule of every class but the background, [J-1,E,H,W]."""
        if not self.network.config.has_capsules:
            raise UserError("This model has a plain head, so it has no capsules.")
        return self._for_each_pixel(images, invert, lambda network, x: network(x).capsules)

    def reconstruct(self, images: Images, *, invert: bool = False) -> list[Tensor]:  # type: ignore[override]
        """Give the decoder's picture [C,H,W] of the objects that the model finds."""
        self.network.require_decoder()
        return self._for_each_pixel(images, invert, drawn_objects)

    def unfamiliarity(self, images: Images, *, invert: bool = False) -> Tensor:  # type: ignore[override]
        """Give each image's or volume's distance [N] from the training data."""
        self.require_output("unfamiliarity")
        return torch.tensor([self.distance_of(self.read(s, invert)) for s in self._each(images)])

    @torch.no_grad()
    def distance_of(self, pixels: np.ndarray) -> float:
        """Give the median distance of a few crops along the diagonal of pixels [S,C,H,W].

        They are cut, and standardised, as the training crops were.
        """
        assert self.familiar is not None
        pixels, size = self.slice_format.resized(pixels), self.network.spec.size
        mean, std = tiling.statistics_for(pixels, self.network.config.data)
        crops = []
        for share in _CROPS_AT:
            rows, columns = (
                (round(share * (side - crop)) + np.arange(crop)).clip(0, side - 1)
                for side, crop in zip(pixels.shape[2:], size, strict=True)
            )
            crops.append(pixels[int(share * len(pixels))][:, rows[:, None], columns])
        inputs = torch.from_numpy(np.stack(crops)).to(self.device) / 255
        with watching(self.network.encoder, len(inputs)) as features:
            self.network.encode((inputs - mean) / std)
        return float(self.familiar.distance(features.vectors()).median())

    def segment(self, source: Source, invert: bool = False) -> Segmented:
        """Read one file, and give the number of each pixel's class, at the file's own size."""
        pixels = self.read(source, invert)
        resized = self.slice_format.resized(pixels)
        classes, certainty = tiling.predict_classes(self.network, resized, pixels.shape[2:])
        tiling.require_finite(certainty)
        return Segmented(pixels, classes)

    def read(self, source: Source, invert: bool = False) -> np.ndarray:
        pixels = self.slice_format.read(source)
        return 255 - pixels if invert else pixels

    def _for_each_pixel(
        self, images: Images, invert: bool, function: tiling.PixelFunction
    ) -> list[Tensor]:
        """Apply `function` to each image or volume in tiles, and give the whole results."""
        found = []
        for source in self._each(images):
            pixels = self.slice_format.resized(self.read(source, invert))
            slices = tiling.stitched(self.network, pixels, function)
            found.append(slices if self.slice_format.is_volume(source) else slices[0])
        return found

    def _each(self, images: Any) -> Iterator[Source]:
        """Yield the images one by one, whether they came as files, arrays or a tensor."""
        images = self._as_sources(images)
        if not isinstance(images, Tensor):
            return self._sources(images)
        check_tensor(images)
        arrays = (255 * images).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        return map(Values, arrays)


@torch.no_grad()
def drawn_objects(network: Network, inputs: Tensor) -> Tensor:
    """Decode the capsules of the predicted classes into pictures [B,C,H,W]."""
    return network.task.draw(network, network(inputs))[:, 0]
