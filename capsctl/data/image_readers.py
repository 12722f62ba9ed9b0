"""From a file of any kind to its stored values.

A model must go on seeing its files as it saw them in training. So each released way of reading
them is a `Reader`, and `reader_of` chooses a run's reader once.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, ClassVar, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capsctl import limits
from capsctl.config.data import DataConfig
from capsctl.data.image_files import is_bare_dicom, is_dicom, pillow_formats
from capsctl.data.readers import cubes, dicom, png, tiff
from capsctl.data.readers.arrays import is_array_file, read_named_arrays
from capsctl.data.readers.values import Values, check_size
from capsctl.data.readers.values import with_alpha as with_alpha
from capsctl.data.spec import DataSpec
from capsctl.data.value_range import Range, find_range, first_range, to_8_bits
from capsctl.files import reading, require

_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1")


class Embedded(NamedTuple):
    """An image file that lies inside another file, such as a Parquet table."""

    place: str  # what messages call it
    content: bytes


Source = Path | Embedded | Image.Image | Values


@dataclass(frozen=True)
class Reader:
    """How new runs read files."""

    channel_axis: int | None = None  # `data.channel_axis`
    dicom_windows: ClassVar[str] = "a VOI look-up table or a window of its own"

    @contextmanager
    def open(self, source: Source) -> Iterator[Image.Image | Values]:
        """Open the first page or frame, by the file's content and not by its suffix.

        Pillow decodes the pixels only when they are used, which must be inside this context.
        """
        if isinstance(source, Image.Image | Values):
            yield source
            return
        path = source if isinstance(source, Path) else Path(source.place)
        # Pillow gets a file and no name, as it garbles a rotated TIFF that it can memory-map.
        with reading(path, "an image"), _open_bytes(source) as file:
            start = file.read(132)
            file.seek(0)
            if is_dicom(start) or is_bare_dicom(start, path.name):
                yield self._read_dicom(file, path)
            elif _is_heic(start):
                yield _read_heic(file, path)
            elif (values := self._read_without_pillow(file, start, path)) is not None:
                yield values
            else:
                with _open_with_pillow(file, start, path) as image:
                    yield image

    def draft_side(self, size: tuple[int, int]) -> int | None:
        """Give the least side at which a large JPEG is decoded, as a fraction is many times faster.

        Twice the target keeps the resizing smooth, and a square suits any rotation.
        """
        return 2 * max(size)

    def own_range(self, pixels: np.ndarray) -> Range:
        """Choose black and white for one image that the run's stored range does not apply to."""
        return find_range([pixels])

    def convert_arrays(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Give the images of one NPZ or table as the loader is to receive them."""
        return arrays

    def _read_dicom(self, file: IO[bytes], path: Path) -> Values:
        return dicom.read_first_frame(file, path)

    def _read_without_pillow(self, file: IO[bytes], start: bytes, path: Path) -> Values | None:
        """Read a file of which Pillow would lose bits or bands, and give None for any other."""
        if tiff.is_tiff(start):
            return tiff.read_series(file, path, self.channel_axis)
        return png.read_upright(file, path) if png.is_deep_colour(start) else None


class Format2Reader(Reader):
    """Format 2 read a TIFF's first page and DICOM's linear window, and turned no 16-bit RGB PNG."""

    dicom_windows = "a window of its own, taken as linear"

    def _read_dicom(self, file: IO[bytes], path: Path) -> Values:
        return dicom.read_with_linear_window(file, path)

    def _read_without_pillow(self, file: IO[bytes], start: bytes, path: Path) -> Values | None:
        if tiff.is_tiff(start):
            return tiff.read_first_page(file, path)
        return png.read_as_stored(file, path) if png.is_deep_colour(start) else None


class Format1Reader(Format2Reader):
    """Format 1 read with Pillow alone, at full size, and stored no range of values."""

    def draft_side(self, size: tuple[int, int]) -> None:
        return None

    def own_range(self, pixels: np.ndarray) -> Range:
        finite = np.nan_to_num(pixels, posinf=0, neginf=0)
        low, high = float(finite.min()), float(finite.max())
        is_16_bit = pixels.dtype.kind != "f" and low >= 0 and high <= 65535
        return (0, 65535) if is_16_bit else first_range(low, high)

    def convert_arrays(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Scale them to 8 bits together, by the extremes of them all."""
        low = min(float(array.min()) for array in arrays)
        high = max(float(array.max()) for array in arrays)
        value_range = first_range(low, high)
        return [a if a.dtype == np.uint8 else to_8_bits(a, value_range) for a in arrays]

    def _read_without_pillow(self, file: IO[bytes], start: bytes, path: Path) -> Values | None:
        return None


@dataclass(frozen=True)
class BandReader(Reader):
    """Reads all of a file's bands, for `data.bands`. It also opens files of arrays."""

    array: str | None = None  # `data.array`
    count: int | None = None  # of the bands in each file, once a run has fixed it

    @classmethod
    def of(cls, config: DataConfig, count: int | None = None) -> "BandReader":
        return cls(config.channel_axis, config.array, count)

    @contextmanager
    def open(self, source: Source) -> Iterator[Image.Image | Values]:
        if isinstance(source, Path) and is_array_file(source):
            arrays = read_named_arrays(source)
            array = arrays[cubes.name_of_cube(arrays, source, self.array)]
            yield Values(cubes.bands_last(array, str(source), self.channel_axis, self.count))
            return
        with super().open(source) as opened:
            yield opened

    def cube(self, source: Source) -> np.ndarray:
        """Give the stored values [H,W,bands]. An ordinary picture's bands are its colours."""
        with self.open(source) as opened:
            image = upright(opened)
            if isinstance(image, Values):
                return image.array
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            return np.atleast_3d(np.asarray(image.convert(mode)))

    def _read_without_pillow(self, file: IO[bytes], start: bytes, path: Path) -> Values | None:
        if tiff.is_tiff(start):
            return Values(cubes.read_tiff_bands(file, path, self.channel_axis, self.count))
        return super()._read_without_pillow(file, start, path)


NEWEST_READER = Reader()


def new_reader(config: DataConfig) -> Reader:
    """Choose the reader of a run that has no spec yet."""
    return BandReader.of(config) if config.bands else Reader(config.channel_axis)


def place_of(source: Source) -> str:
    """Name an image for a message."""
    return str(source) if isinstance(source, Path) else getattr(source, "place", "An image")


def reader_of(config: DataConfig, spec: DataSpec) -> Reader:
    """Choose the reader that a run was trained with."""
    if spec.bands:
        return BandReader.of(config, spec.bands.count)
    readers = {1: Format1Reader, 2: Format2Reader, 3: Reader}
    return readers[spec.reader](config.channel_axis)


def upright(image: Image.Image | Values) -> Image.Image | Values:
    """Decode an opened image, turned as its EXIF data says. Only 8-bit ones stay with Pillow."""
    if isinstance(image, Values):
        return image
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    return Values(np.asarray(image)[..., None]) if is_deep_mode(image.mode) else image


def is_deep_mode(mode: str) -> bool:
    """Tell whether one of Pillow's modes holds whole numbers of over 8 bits, or floats."""
    return mode.startswith(("I", "F"))


def _open_bytes(source: Path | Embedded) -> IO[bytes]:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source.content)


def _is_heic(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start[:40]


def _read_heic(file: IO[bytes], path: Path) -> Image.Image:
    heif = require("pillow_heif", "heic", f"Reading {path}").open_heif(file)
    check_size(path, heif.size[0] * heif.size[1])
    image = heif.to_pillow()
    image.n_frames = len(heif)  # as Pillow's own formats say it
    return image


def _open_with_pillow(file: IO[bytes], start: bytes, path: Path) -> Image.Image:
    """Read the header, and refuse an image that is too large or of an unknown kind."""
    file.seek(0)
    try:
        image = Image.open(file, formats=pillow_formats())
    except Image.DecompressionBombError:  # Pillow's own limit, which is above ours
        check_size(path, limits.IMAGE_PIXELS + 1)
        raise
    except UnidentifiedImageError as error:
        problem = "its content is of no kind that capsctl reads. Convert it to PNG"
        raise ValueError(problem if start else "it is empty") from error
    check_size(path, image.width * image.height)
    return image
