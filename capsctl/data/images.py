"""The one image loader: every command turns a file into pixels here."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capsctl import limits
from capsctl.config.data import DataConfig, ResizeRule
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError
from capsctl.files import reading

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".gif",
    ".pgm",
    ".ppm",
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_ORIENTATION = ExifTags.Base.Orientation
_SMOOTH = Image.Resampling.BILINEAR  # which Pillow antialiases


def is_stray(name: str) -> bool:
    """What editors and file browsers leave behind: `.DS_Store`, `._x.png`, `__MACOSX`..."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def image_files(folder: Path) -> Iterator[str]:
    """The images in a folder and below it, sorted, as relative paths. Links are followed."""

    def walk(path: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        with reading(Path(path), "a folder"), os.scandir(path) as scan:
            entries = sorted((e for e in scan if not is_stray(e.name)), key=lambda e: e.name)
        for entry in entries:
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
            elif entry.name.lower().endswith(SUFFIXES):
                yield prefix + entry.name

    return walk(str(folder), "", ())


@contextmanager
def _opened(source: Path | Image.Image) -> Iterator[Image.Image]:
    """An image whose size has been checked. Its pixels are not read until they are used."""
    if isinstance(source, Image.Image):
        yield source
        return
    # Pillow's own warning comes at a lower size than our limit.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    with reading(source, "an image"):
        try:
            # By file, not by name: Pillow garbles a rotated TIFF that it can memory-map.
            with source.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > limits.IMAGE_PIXELS:
                    raise Image.DecompressionBombError
                yield image
        except Image.DecompressionBombError as error:
            raise UserError(
                f"{source} is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down."
            ) from error
        except UnidentifiedImageError as error:
            raise ValueError("it is empty, damaged or in an unknown format") from error


def peek(source: Path | Image.Image) -> tuple[int, int, bool]:
    """An image's upright height and width, and whether it is grey."""
    with _opened(source) as image:
        grey = image.mode.partition(";")[0] in _GREY_MODES
        if image.mode == "P":
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            grey = bool((colours == colours[:, :1]).all())
        # Pillow already reports a TIFF's size upright.
        turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
        return (image.width, image.height, grey) if turned else (image.height, image.width, grey)


def to_8_bits(pixels: np.ndarray, value_range: tuple[float, float] | None = None) -> np.ndarray:
    """Scale from the first of 0-1, 0-255 and 0-65535 that holds the values, or else their range."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = value_range or (float(values.min()), float(values.max()))
    if low >= 0:
        low, high = 0, next((full for full in (1, 255, 65535) if high <= full), high)
    return ((values - low) * (255 / (high - low or 1))).round().astype(np.uint8)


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

    @classmethod
    def of(cls, config: DataConfig, spec: DataSpec) -> "ImageFormat":
        return cls(spec.channels, spec.stored_size, config.resize, config.background)

    def pixels(self, source: Path | Image.Image) -> np.ndarray:
        """uint8 [C,H,W]. A model of stereo pairs gets the grey image in both channels."""
        with _opened(source) as image:
            image.load()
            if image.getexif().get(_ORIENTATION, 1) != 1:
                image = ImageOps.exif_transpose(image)
            if image.mode.startswith(("I", "F")):
                values = np.asarray(image)
                is_16_bit = image.mode != "F" and values.min() >= 0 and values.max() <= 65535
                image = Image.fromarray(to_8_bits(values, (0, 65535) if is_16_bit else None))
            if image.has_transparency_data:
                backdrop = Image.new("RGBA", image.size, self.background)
                image = Image.alpha_composite(backdrop, image.convert("RGBA"))
            image = image.convert("RGB" if self.channels == 3 else "L")
            array = np.atleast_3d(np.asarray(resize(image, self.size, self.rule, self.background)))
        return np.broadcast_to(array.transpose(2, 0, 1), (self.channels, *self.size)).copy()

    def resize_stored(self, images: np.ndarray) -> np.ndarray:
        """uint8 [N,C,h,w] -> [N,C,H,W], plane by plane, so for any number of channels."""
        if images.shape[2:] == self.size:
            return images
        planes = (Image.fromarray(plane) for image in images for plane in image)
        resized = [np.asarray(resize(p, self.size, self.rule, self.background)) for p in planes]
        return np.stack(resized).reshape(*images.shape[:2], *self.size)
