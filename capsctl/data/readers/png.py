"""16-bit colour PNG files, of which Pillow keeps only each value's high byte."""

from pathlib import Path
from typing import IO

from PIL import ExifTags, Image

from capsctl.data.readers.values import Values, check_size, turned_upright, with_alpha

# The header's bit depth and colour type: RGB, grey with alpha, and RGB with alpha.
_DEEP_COLOUR = (b"\x10\2", b"\x10\4", b"\x10\6")


def is_deep_colour(start: bytes) -> bool:
    """Tell such a file by its first bytes."""
    return start.startswith(b"\x89PNG") and start[24:26] in _DEEP_COLOUR


def read_upright(file: IO[bytes], path: Path) -> Values:
    """Decode the image, and turn it as its EXIF data says."""
    values = read_as_stored(file, path)
    file.seek(0)
    with Image.open(file, formats=["PNG"]) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    alpha = None if values.alpha is None else turned_upright(values.alpha, orientation)
    return Values(turned_upright(values.array, orientation), alpha)


def read_as_stored(file: IO[bytes], path: Path) -> Values:
    """Decode the image, whichever way up it is stored."""
    import imagecodecs

    content = file.read()
    width, height = int.from_bytes(content[16:20]), int.from_bytes(content[20:24])
    check_size(path, width * height)
    array = imagecodecs.png_decode(content)
    return Values(array) if array.shape[2] == 3 else with_alpha(array)
