"""Reading an image or a volume for a model of masks: at its own size, as uint8 [S,C,H,W]."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from capsctl.config.data import DataConfig
from capsctl.data.image_readers import Source
from capsctl.data.images import ImageFormat, peek
from capsctl.data.masks import volumes
from capsctl.data.spec import DataSpec
from capsctl.data.value_range import find_range, to_8_bits
from capsctl.errors import UserError


@dataclass(frozen=True)
class SliceFormat:
    """How a file becomes slices of pixels. An image is one slice. Its `repr` keys the cache."""

    image_format: ImageFormat  # whose size is replaced by each image's own
    slice_axis: int
    size: tuple[int, int] | None  # `data.image_size`

    @classmethod
    def of(cls, config: DataConfig, spec: DataSpec) -> "SliceFormat":
        assert spec.masks is not None
        image_format = replace(ImageFormat.of(config, spec), size=(1, 1))
        return cls(image_format, spec.masks.slice_axis, config.image_size)

    def is_volume(self, source: Source) -> bool:
        return volumes.is_volume(source, self.image_format.reader)

    def read(self, source: Source) -> np.ndarray:
        """Give the pixels at the file's own size."""
        if isinstance(source, Path) and self.is_volume(source):
            return self._read_volume(source)
        info = peek(source, self.image_format.reader)
        return replace(self.image_format, size=(info.height, info.width)).pixels(source)[None]

    def resized(self, pixels: np.ndarray) -> np.ndarray:
        """Bring what `read` gave to `data.image_size`, if that is set."""
        if self.size is None:
            return pixels
        return replace(self.image_format, size=self.size).resize_stored(pixels)

    def _read_volume(self, path: Path) -> np.ndarray:
        """Scale all the slices alike: by the run's range, or else by each channel's own."""
        form = self.image_format
        values = volumes.read_slices(path, self.slice_axis, form.reader.channel_axis)
        is_deep, bands = values.dtype != np.uint8, []
        for band in np.moveaxis(values, 3, 0):
            if form.value_range and (is_deep == form.deep or volumes.is_nifti(path)):
                band = to_8_bits(band, form.value_range)
            elif is_deep:
                band = to_8_bits(band, find_range([band]))
            bands.append(band)
        if len(bands) == 1:
            bands *= form.channels
        elif len(bands) == 3 and form.channels == 1:
            bands = [np.mean(bands, axis=0).round().astype(np.uint8)]
        if len(bands) != form.channels:
            raise UserError(f"{path} has {len(bands)} channels, and the model {form.channels}.")
        return np.stack(bands, axis=1)


def resize_classes(classes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize uint8 classes [S,H,W] by nearest neighbour, which makes up no class at an edge."""
    if classes.shape[1:] == size:
        return classes
    planes = (Image.fromarray(plane) for plane in classes)
    return np.array([plane.resize(size[::-1], Image.Resampling.NEAREST) for plane in planes])


def mean_and_std(pixels: np.ndarray) -> tuple[float, float]:
    """Measure grey levels on a scale of 0 to 1. The deviation is at least one grey level."""
    if pixels.dtype != np.uint8:
        return float(pixels.mean(dtype=float)) / 255, max(float(pixels.std(dtype=float)), 1) / 255
    counts = sum(np.bincount(plane.ravel(), minlength=256) for image in pixels for plane in image)
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=counts)
    variance = np.average((levels - mean) ** 2, weights=counts)
    return float(mean), max(float(variance) ** 0.5, 1 / 255)
