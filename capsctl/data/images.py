"""The one image loader: every command turns a file into pixels here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from capsctl.config.data import DataConfig, ResizeRule
from capsctl.data.image_readers import Source, Values, opened, upright
from capsctl.data.spec import DataSpec
from capsctl.data.value_range import Range, find_range, first_range, to_8_bits

_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_SMOOTH = Image.Resampling.BILINEAR  # which Pillow antialiases


class Glance(NamedTuple):
    height: int  # upright
    width: int
    bands: int  # less alpha
    deep: bool  # whether it is other than 8-bit


def peek(source: Source) -> Glance:
    with opened(source) as image:
        if isinstance(image, Values):
            height, width, bands = image.array.shape
            return Glance(height, width, bands, image.array.dtype != np.uint8)
        grey = image.mode.partition(";")[0] in _GREY_MODES
        if image.mode == "P":
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            grey = bool((colours == colours[:, :1]).all())
        # Pillow already reports a TIFF's size upright.
        turn = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        height, width = image.size if turn in (5, 6, 7, 8) else image.size[::-1]
        return Glance(height, width, 1 if grey else 3, image.mode[0] in "IF")


def stored_values(source: Source) -> np.ndarray:
    """The bands that are used, unscaled."""
    with opened(source) as image:
        found = upright(image)
        return _used(found.array if isinstance(found, Values) else np.atleast_3d(np.asarray(found)))


def _used(bands: np.ndarray) -> np.ndarray:
    return bands[..., :3] if bands.shape[2] >= 3 else bands[..., :1]


def resize(image: Image.Image, size: tuple[int, int], rule: ResizeRule, fill: str) -> Image.Image:
    target = (size[1], size[0])
    if image.size == target:
        return image
    if rule == "pad":
        zoom = min(target[0] / image.width, target[1] / image.height)
        width, height = (max(1, round(side * zoom)) for side in image.size)
        canvas = Image.new(image.mode, target, fill)
        corner = ((target[0] - width) // 2, (target[1] - height) // 2)
        canvas.paste(image.resize((width, height), _SMOOTH), corner)
        return canvas
    return ImageOps.fit(image, target, _SMOOTH) if rule == "crop" else image.resize(target, _SMOOTH)


@dataclass(frozen=True)
class ImageFormat:
    """How any picture becomes a model's stored pixels."""

    channels: int
    size: tuple[int, int]
    rule: ResizeRule = "stretch"
    background: str = "white"
    value_range: Range | None = None  # these three are those of `DataSpec`
    deep: bool = False
    first_loader: bool = False
    insists: bool = False  # the user gave the range, so it outranks a file's own window

    @classmethod
    def of(cls, config: DataConfig, spec: DataSpec) -> "ImageFormat":
        scaling = spec.value_range, spec.deep, spec.first_loader, config.value_range is not None
        return cls(spec.channels, spec.stored_size, config.resize, config.background, *scaling)

    def pixels(self, source: Source) -> np.ndarray:
        """uint8 [C,H,W]. A model of stereo pairs gets the grey image in both channels."""
        with opened(source, by_pillow=self.first_loader) as found:
            if found is not source and isinstance(found, Image.Image) and not self.first_loader:
                # A JPEG decodes many times faster at a fraction of its size. Twice the target
                # keeps the resizing smooth, and a square suits any rotation.
                found.draft(None, (2 * max(self.size),) * 2)
            image = upright(found)
            is_scaled = isinstance(image, Values)
            if isinstance(image, Values):
                image = self._scaled(image)
            if image.has_transparency_data:
                backdrop = Image.new("RGBA", image.size, self.background)
                image = Image.alpha_composite(backdrop, image.convert("RGBA"))
            if image.mode != (mode := "RGB" if self.channels == 3 else "L"):
                image = image.convert(mode)
            if self.value_range and not self.deep and not is_scaled:
                image = Image.fromarray(to_8_bits(np.asarray(image), self.value_range))
            array = np.atleast_3d(np.asarray(resize(image, self.size, self.rule, self.background)))
        planes = array.transpose(2, 0, 1)
        return planes.repeat(self.channels // len(planes), axis=0)

    def _scaled(self, values: Values) -> Image.Image:
        pixels = _used(values.array)
        if (value_range := self._range_of(pixels, values.window)) is not None:
            pixels = to_8_bits(pixels, value_range)
        pixels = 255 - pixels if values.inverted else pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if values.alpha is not None:
            image.putalpha(Image.fromarray(values.alpha))
        return image

    def _range_of(self, pixels: np.ndarray, window: Range | None) -> Range | None:
        is_deep = pixels.dtype != np.uint8
        if window and not self.insists:
            return window
        if self.value_range and is_deep == self.deep:
            return self.value_range
        if not is_deep:
            return None
        if not self.first_loader:
            return find_range([pixels])  # of a kind that training never saw
        finite = np.nan_to_num(pixels, posinf=0, neginf=0)
        low, high = float(finite.min()), float(finite.max())
        is_16_bit = pixels.dtype.kind != "f" and low >= 0 and high <= 65535
        return (0, 65535) if is_16_bit else first_range(low, high)

    def resize_stored(self, images: np.ndarray) -> np.ndarray:
        """uint8 [N,C,h,w] -> [N,C,H,W], plane by plane, so for any number of channels."""
        if images.shape[2:] == self.size:
            return images
        planes = (Image.fromarray(plane) for image in images for plane in image)
        resized = [np.asarray(resize(p, self.size, self.rule, self.background)) for p in planes]
        return np.stack(resized).reshape(*images.shape[:2], *self.size)
