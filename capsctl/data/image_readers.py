"""From a file of any kind to its stored values, upright."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capsctl import limits
from capsctl.data.image_files import is_dicom, pillow_formats
from capsctl.errors import UserError
from capsctl.files import reading, require

_ORIENTATION = ExifTags.Base.Orientation
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1")


class Values(NamedTuple):
    """An image that Pillow cannot hold as it is."""

    array: np.ndarray  # [H,W,bands] of any number type
    alpha: np.ndarray | None = None  # uint8 [H,W]
    window: tuple[float, float] | None = None  # the file's own black and white
    inverted: bool = False  # once it is scaled


Source = Path | Image.Image | Values


@contextmanager
def opened(source: Source, by_pillow: bool = False) -> Iterator[Image.Image | Values]:
    """Of several pages or frames, the first. Pillow reads its pixels only when they are used."""
    if not isinstance(source, Path):
        yield source
        return
    # By file, not by name: Pillow garbles a rotated TIFF that it can memory-map.
    with reading(source, "an image"), source.open("rb") as file:
        start = file.read(132)
        file.seek(0)
        if is_dicom(start):
            yield _dicom(file, source)
        elif start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start[:40]:
            heif = require("pillow_heif", "heic", f"Reading {source}").open_heif(file)
            _check_size(source, *heif.size)
            yield heif.to_pillow()
        elif not by_pillow and (values := _deep_file(file, start, source)) is not None:
            yield values
        else:
            with _pillow(file, start, source) as image:
                _check_size(source, *image.size)
                yield image


def upright(image: Image.Image | Values) -> Image.Image | Values:
    """Loaded and turned as its EXIF data says. Only 8-bit images stay with Pillow."""
    if isinstance(image, Values):
        return image
    image.load()
    if image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    return Values(np.asarray(image)[..., None]) if image.mode[0] in "IF" else image


def with_alpha(array: np.ndarray) -> Values:
    """[H,W,bands], of which the last is alpha."""
    full = np.iinfo(array.dtype).max if array.dtype.kind == "u" else max(1, array[..., -1].max())
    return Values(array[..., :-1], (array[..., -1] * (255 / full)).round().astype(np.uint8))


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise UserError(
            f"{path} is over the limit of {limits.IMAGE_PIXELS:,} pixels. Scale it down."
        )


def _pillow(file: IO[bytes], start: bytes, path: Path) -> Image.Image:
    file.seek(0)
    try:
        return Image.open(file, formats=pillow_formats())
    except Image.DecompressionBombError:
        _check_size(path, limits.IMAGE_PIXELS, 2)
        raise
    except UnidentifiedImageError as error:
        problem = "its content is of no kind that capsctl reads. Convert it to PNG"
        raise ValueError(problem if start else "it is empty") from error


def _deep_file(file: IO[bytes], start: bytes, path: Path) -> Values | None:
    if start.startswith(_TIFF_STARTS):
        return _tiff(file, path)
    if start.startswith(b"\x89PNG") and start[24:26] in (b"\x10\2", b"\x10\4", b"\x10\6"):
        import imagecodecs  # Pillow drops the low byte of 16-bit colour

        _check_size(path, int.from_bytes(start[16:20]), int.from_bytes(start[20:24]))
        array = imagecodecs.png_decode(file.read())
        return Values(array) if array.shape[2] == 3 else with_alpha(array)
    return None


def _tiff(file: IO[bytes], path: Path) -> Values | None:
    """None for palettes, CMYK and their like, whose colours Pillow knows how to convert."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        kinds, extras = tifffile.PHOTOMETRIC, tifffile.EXTRASAMPLE
        is_plain = page.photometric in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB)
        if not is_plain or page.bitspersample < 8 or extras.ASSOCALPHA in page.extrasamples:
            return None
        _check_size(
            path,
            page.imagewidth,
            page.imagelength * page.imagedepth * -(-page.samplesperpixel // 4),
        )
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes,H,W,samples]
        turn = page.tags.valueof("Orientation", 1)
    array = np.concatenate(list(planes), axis=2)
    if array.dtype.kind == "c":
        raise ValueError("it holds complex numbers, which capsctl does not read")
    array = array.swapaxes(0, 1) if turn >= 5 else array
    array = array[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    full = 2**page.bitspersample - 1 if array.dtype.kind == "u" else 1
    # Writers mark any fourth band as alpha, but a real one is opaque somewhere.
    is_alpha = extras.UNASSALPHA in page.extrasamples[-1:] and array[..., -1].max() == full
    values = with_alpha(array) if is_alpha else Values(array)
    if page.photometric != kinds.MINISWHITE:
        return values
    return values._replace(array=~values.array if array.dtype.kind == "i" else full - values.array)


def _dicom(file: IO[bytes], path: Path) -> Values:
    pydicom = require("pydicom", "dicom", f"Reading {path}")
    header = pydicom.dcmread(file)
    if "Rows" not in header:
        raise ValueError("this DICOM file holds no picture")
    _check_size(path, header.Rows, header.Columns)
    array, kind = pydicom.pixels.pixel_array(header, index=0), header.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        array = pydicom.pixels.apply_color_lut(array, header)
    window = None
    if kind.startswith("MONOCHROME"):
        array = pydicom.pixels.apply_modality_lut(array, header)[..., None]
        if header.get("WindowWidth") and header.get("WindowCenter") is not None:
            centre, width = (
                float(np.ravel(v)[0]) for v in (header.WindowCenter, header.WindowWidth)
            )
            window = centre - width / 2, centre + width / 2 - (width > 2)
    return Values(array, None, window, inverted=kind == "MONOCHROME1")
