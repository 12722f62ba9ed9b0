"""The one image loader: every command turns a file into pixels here."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from capsctl.config.data import DataConfig, ResizeRule
from capsctl.data.bands import scales
from capsctl.data.bands.spec import BandSpec
from capsctl.data.image_readers import (
    NEWEST_READER,
    BandReader,
    Reader,
    Source,
    is_deep_mode,
    place_of,
    reader_of,
    upright,
)
from capsctl.data.readers.values import Values, Window
from capsctl.data.spec import DataSpec
from capsctl.data.value_range import Range, to_8_bits

_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_SMOOTH = Image.Resampling.BILINEAR  # which Pillow antialiases
_FRAMES_ARE_NO_PAGES = ("MPO", "PSD")  # a photograph's previews, and a picture's layers


class ImageInfo(NamedTuple):
    """What a file holds, before the loader makes anything of it."""

    height: int  # when it is upright
    width: int
    bands: int  # not counting alpha
    deep: bool  # whether it is other than 8-bit
    pages: int = 1
    window: Window | None = None


def peek(source: Source, reader: Reader = NEWEST_READER) -> ImageInfo:
    """Describe an image, from its header alone where Pillow reads it."""
    with reader.open(source) as image:
        if isinstance(image, Values):
            height, width, bands = image.array.shape
            deep = image.array.dtype != np.uint8
            return ImageInfo(height, width, bands, deep, image.pages, image.window)
        width, height = image.size
        # Pillow already reports a TIFF's size upright.
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if image.format != "TIFF" and orientation in (5, 6, 7, 8):
            width, height = height, width
        bands = 1 if _is_grey(image) else 3
        pages = 1 if image.format in _FRAMES_ARE_NO_PAGES else getattr(image, "n_frames", 1)
        return ImageInfo(height, width, bands, is_deep_mode(image.mode), pages)


def _is_grey(image: Image.Image) -> bool:
    if image.mode == "P":
        colours = np.reshape(image.getpalette() or [], (-1, 3))
        return bool((colours == colours[:, :1]).all())
    return image.mode.partition(";")[0] in _GREY_MODES


def stored_values(source: Source, reader: Reader = NEWEST_READER) -> np.ndarray:
    """Give the bands that the loader uses, unscaled, as [H,W,1] or [H,W,3]."""
    with reader.open(source) as opened:
        image = upright(opened)
        bands = image.array if isinstance(image, Values) else np.atleast_3d(np.asarray(image))
        return _used_bands(bands)


def _used_bands(bands: np.ndarray) -> np.ndarray:
    """Keep the first three of [H,W,bands] as colours, or else the first as grey."""
    return bands[..., :3] if bands.shape[2] >= 3 else bands[..., :1]


def resize(image: Image.Image, size: tuple[int, int], rule: ResizeRule, fill: str) -> Image.Image:
    """Bring an image to (height, width) by stretching it, cropping it, or padding with `fill`."""
    target = (size[1], size[0])  # Pillow puts the width first
    if image.size == target:
        return image
    if rule == "stretch":
        return image.resize(target, _SMOOTH)
    if rule == "crop":
        return ImageOps.fit(image, target, _SMOOTH)
    zoom = min(target[0] / image.width, target[1] / image.height)
    width, height = (max(1, round(side * zoom)) for side in image.size)
    canvas = Image.new(image.mode, target, fill)
    corner = ((target[0] - width) // 2, (target[1] - height) // 2)
    canvas.paste(image.resize((width, height), _SMOOTH), corner)
    return canvas


@dataclass(frozen=True)
class ImageFormat:
    """How any picture becomes a model's stored pixels. Its `repr` is part of the cache's key."""

    channels: int
    size: tuple[int, int]
    rule: ResizeRule = "stretch"
    background: str = "white"
    value_range: Range | None = None  # the stored values of black and white...
    deep: bool = False  # ...in images that are not 8-bit, or else in those that are
    range_is_given: bool = False  # by the user, so that it outranks a file's own window
    reader: Reader = NEWEST_READER

    dtype: ClassVar[Any] = np.uint8  # of the stored pixels

    @classmethod
    def of(cls, config: DataConfig, spec: DataSpec) -> "ImageFormat":
        """Give the format of a run's images."""
        if spec.bands:
            shape = spec.channels, spec.stored_size, config.resize, config.background
            return BandFormat(*shape, reader=reader_of(config, spec), bands=spec.bands)
        return cls(
            spec.channels,
            spec.stored_size,
            config.resize,
            config.background,
            value_range=spec.value_range,
            deep=spec.deep,
            range_is_given=config.value_range is not None,
            reader=reader_of(config, spec),
        )

    def pixels(self, source: Source) -> np.ndarray:
        """Load an image as uint8 [C,H,W]. A model of stereo pairs gets the grey image twice."""
        with self.reader.open(source) as opened:
            side = self.reader.draft_side(self.size)
            if side and isinstance(opened, Image.Image) and opened is not source:  # not the user's
                opened.draft(None, (side, side))
            decoded = upright(opened)
            if isinstance(decoded, Values):
                image = self._grey_or_rgb(self._scaled(decoded))
            else:
                image = self._grey_or_rgb(decoded)
                if self.value_range and not self.deep:
                    image = Image.fromarray(to_8_bits(np.asarray(image), self.value_range))
            array = np.atleast_3d(np.asarray(resize(image, self.size, self.rule, self.background)))
        planes = array.transpose(2, 0, 1)
        return planes.repeat(self.channels // len(planes), axis=0)

    def describe_scaling(self) -> str:
        """Say how a file's values become 0 to 1, for a program that feeds an exported model."""
        black, white = self.value_range or (0, 255)
        steps = [f"Scale {black:g} to 0 and {white:g} to 1, and clip what lies outside."]
        if self.deep:
            steps.append("Divide an 8-bit image by 255 instead.")
        steps.append("In a DICOM file, first apply the modality's rescale or look-up table.")
        if not self.range_is_given:
            steps.append(f"If the file has {self.reader.dicom_windows}, scale by that instead.")
        steps.append("Last, invert a MONOCHROME1 file.")
        return " ".join(steps)

    def resize_stored(self, images: np.ndarray) -> np.ndarray:
        """Resize stored [N,C,h,w] to [N,C,H,W], plane by plane, so for any number of channels."""
        if images.shape[2:] == self.size:
            return images
        planes = (Image.fromarray(plane) for image in images for plane in image)
        resized = [np.asarray(resize(p, self.size, self.rule, self.background)) for p in planes]
        return np.stack(resized).reshape(*images.shape[:2], *self.size)

    def _grey_or_rgb(self, image: Image.Image) -> Image.Image:
        """Lay the image on the background if it is transparent, and give it the model's colours."""
        if image.has_transparency_data:
            backdrop = Image.new("RGBA", image.size, self.background)
            image = Image.alpha_composite(backdrop, image.convert("RGBA"))
        mode = "RGB" if self.channels == 3 else "L"
        return image if image.mode == mode else image.convert(mode)

    def _scaled(self, values: Values) -> Image.Image:
        """Make an 8-bit image, by the file's window, the run's range, or the image's own range."""
        pixels = _used_bands(values.array)
        is_deep = pixels.dtype != np.uint8
        if values.window and not self.range_is_given:
            black, white, curve = values.window
            pixels = to_8_bits(curve(pixels) if curve else pixels, (black, white))
        elif self.value_range and is_deep == self.deep:
            pixels = to_8_bits(pixels, self.value_range)
        elif is_deep:  # of a kind that training never saw
            pixels = to_8_bits(pixels, self.reader.own_range(pixels))
        if values.inverted:
            pixels = 255 - pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if values.alpha is not None:
            image.putalpha(Image.fromarray(values.alpha))
        return image


@dataclass(frozen=True, kw_only=True)
class BandFormat(ImageFormat):
    """How a file's bands become stored pixels: grey levels from 0 to 255, but not whole ones."""

    bands: BandSpec

    dtype: ClassVar[Any] = np.float32

    def pixels(self, source: Source) -> np.ndarray:
        """Load an image as float32 [C,H,W], with each band on its own scale."""
        assert isinstance(self.reader, BandReader)
        values = scales.finite_bands(self.reader.cube(source), self.bands, place_of(source))
        planes = np.ascontiguousarray(scales.grey_levels(values, self.bands).transpose(2, 0, 1))
        return self.resize_stored(planes[None])[0]

    def describe_scaling(self) -> str:
        return (
            "Take the bands that `bands` lists, counted from 1. Scale each one's range in "
            "`band_ranges` to 0 and 1, and clip what lies outside. Where the two ends are equal, "
            "the band is 0.5."
        )
