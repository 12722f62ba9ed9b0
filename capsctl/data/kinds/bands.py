"""Images of any number of bands, and the patches of a scene.

They are stored as float32 grey levels, and reach the network as any image does, [B,C,H,W] in
[0, 1]. There 0 and 1 are the ends of each band's own range.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.draws import uniform
from capsctl.data.image_readers import Embedded
from capsctl.data.images import BandFormat, ImageFormat
from capsctl.data.kinds.crops import Crops
from capsctl.data.kinds.images import Images
from capsctl.data.readers.cubes import bands_last
from capsctl.data.readers.values import Values
from capsctl.data.split import Batch
from capsctl.errors import UserError

_DEVIATIONS_SHOWN = 2.5  # from a band's mean to black, and to white


class Bands(Images):
    """Pictures with any number of bands, of which people are shown three."""

    def as_sources(self, given: Any, config: DataConfig) -> Iterator[Any]:
        """Take arrays and tensors as files are taken: with all their bands, in their own units."""
        assert self.spec.bands is not None
        count = self.spec.bands.count
        if isinstance(given, Tensor):
            array = given.detach().cpu().float().numpy()
            given = np.moveaxis(array, 1, -1) if array.ndim == 4 else array
            axis: int | None = -1 if array.ndim == 4 else None
        else:
            axis = config.channel_axis
        if isinstance(given, np.ndarray) and given.dtype.kind not in "USO":
            is_set = given.ndim >= 4
            cubes = bands_last(given, "The input", axis, count, is_set)
            yield from map(Values, cubes if is_set else [cubes])
        elif isinstance(given, Iterable) and not isinstance(given, str | Values | Embedded):
            for one in given:
                yield from self.as_sources(one, config)
        else:
            yield given

    def preprocessing(self, config: DataConfig) -> dict[str, Any]:
        assert self.spec.bands is not None
        bands = self.spec.bands
        return super().preprocessing(config) | {
            "band_count": bands.count,
            "bands": bands.numbers,
            "band_ranges": bands.ranges,
            "jpeg_draft_side": None,
        }

    def preview(self, inputs: Tensor) -> Tensor:
        """Take the shown bands of [...,C,H,W], each stretched about its mean in training."""
        spec = self.spec
        assert spec.bands is not None
        shown = [spec.bands.numbers.index(number) for number in spec.bands.shown]
        mean, std = (inputs.new_tensor(v)[shown, None, None] for v in (spec.mean, spec.std))
        deviations = (inputs[..., shown, :, :] - mean) / std.clamp_min(1e-4)
        return (0.5 + deviations / (2 * _DEVIATIONS_SHOWN)).clamp(0, 1)

    def describe(self) -> str:
        assert self.spec.bands is not None
        height, width = self.spec.size
        return f"{height}x{width}, {self.spec.bands.describe()}"


class BandCrops(Crops, Bands):
    """Crops of such pictures, each with its mask."""

    def preview(self, inputs: Tensor) -> Tensor:
        return super().preview(self.preview_drawn(inputs))

    def preview_drawn(self, drawings: Tensor) -> Tensor:
        assert self.spec.bands is not None
        bands = self.spec.bands
        return drawings[..., [bands.numbers.index(number) for number in bands.shown], :, :]


class _PatchFormat(BandFormat):
    """Reads a file that is one patch. Resizing a whole scene to a patch would make nonsense."""

    def resize_stored(self, images: np.ndarray) -> np.ndarray:
        if images.shape[2:] != self.size:
            raise UserError(
                f"This needs one patch of {self.size[0]}x{self.size[1]} pixels, and the input is "
                f"{images.shape[2]}x{images.shape[3]}. `capsctl predict` maps a whole scene."
            )
        return images


class Patches(Bands):
    """The square around one pixel of a scene."""

    standalone_script = None  # that of images would shrink a whole scene to one patch

    def reader(self, config: DataConfig) -> ImageFormat:
        return _PatchFormat(**vars(super().reader(config)))

    def augmented_batch(
        self, stored: Tensor, targets: Tensor, keys: Tensor, config: AugmentConfig
    ) -> Batch:
        """Augment as images are, but mirror in all eight ways: seen from above, no way is up."""
        if config.flip:
            upside_down, transposed = uniform(keys, 2, "symmetry").view(2, -1, 1, 1, 1, 1) < 0.5
            stored = torch.where(transposed, stored.transpose(3, 4), stored)
            stored = torch.where(upside_down, stored.flip(3), stored)
        return super().augmented_batch(stored, targets, keys, config)

    def shape_settings(self, config: DataConfig) -> dict[str, Any]:
        bands = config.model_dump(mode="json")["bands"]
        return {"bands": bands, "input": "scene", "scene": {"patch": self.spec.size[0]}}

    def reworded(self, text: str) -> str:
        return text.replace(" images", " patches").replace("patients or photographs", "fields")

    def describe(self) -> str:
        return f"patches of {super().describe()}"
