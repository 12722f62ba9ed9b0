"""From a mask's file to a class for each pixel, and from classes back to a file.

Each pixel is first read as a code (see `spec.py`), which is the same whether the file holds greys,
a palette or RGB. A mask has S slices of H x W pixels.
"""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from capsctl.data.image_readers import NEWEST_READER, BandReader, Source, upright
from capsctl.data.masks import volumes
from capsctl.data.masks.spec import COLOUR, IGNORED, PREDICTED_BY, MaskSpec, colour_of, value_of
from capsctl.data.readers.arrays import is_array_file
from capsctl.data.readers.values import Values
from capsctl.errors import UserError, some_of

_LOSSY_FORMATS = ("JPEG", "MPO")
_ROUNDING = 0.01  # a NIfTI file's slope may leave a whole number this far off


class StoredMask(NamedTuple):
    """A mask's pixels, before anything is known of its classes."""

    values: np.ndarray  # [S,H,W]: codes, or indices if there is a palette
    palette: tuple[int, ...] = ()  # the code of each index's colour
    is_lossy: bool = False

    def colours(self) -> np.ndarray:
        """Give each pixel's code, looking it up in the palette if there is one."""
        return np.array(self.palette)[self.values] if self.palette else self.values


def read_mask(source: Source, slice_axis: int) -> StoredMask:
    """Read a mask of any kind. A transparent pixel counts as black."""
    if is_array_file(source):
        return StoredMask(_as_codes(BandReader().cube(source)[None], source))
    if isinstance(source, Path) and volumes.is_volume(source, NEWEST_READER):
        return StoredMask(_as_codes(volumes.read_slices(source, slice_axis), source))
    with NEWEST_READER.open(source) as opened:
        is_lossy = getattr(opened, "format", None) in _LOSSY_FORMATS
        image = upright(opened)
        if isinstance(image, Values):
            bands, alpha = image.array, image.alpha
        elif image.mode == "P":
            return StoredMask(np.asarray(image)[None], _palette_of(image))
        elif image.mode in ("1", "L"):
            bands, alpha = np.asarray(image.convert("L"))[..., None], None
        else:
            rgba = np.asarray(image.convert("RGBA"))
            bands, alpha = rgba[..., :3], rgba[..., 3]
    if alpha is not None and alpha.min() < 255:
        is_drawn_in_alpha, alpha = not bands.any(), alpha[..., None]
        bands = alpha if is_drawn_in_alpha else np.where(alpha >= 128, bands, 0)
    return StoredMask(_as_codes(bands[None], source), is_lossy=is_lossy)


def _palette_of(image: Image.Image) -> tuple[int, ...]:
    """Give the colour of each of a palette's 256 entries, packed into one number."""
    colours = np.zeros((256, 3), np.uint8)
    listed = np.reshape(image.getpalette() or [], (-1, 3))
    colours[: len(listed)] = listed
    return tuple(_as_codes(colours, image).tolist())


def _as_codes(bands: np.ndarray, source: Source) -> np.ndarray:
    """Turn [...,bands] into one code for each pixel."""
    first = bands[..., 0]
    if (bands == first[..., None]).all():
        return first.astype(np.uint8) if first.dtype == bool else first
    if bands.shape[-1] != 3 or bands.dtype != np.uint8:
        raise UserError(
            f"{source if isinstance(source, Path) else 'A mask'} has {bands.shape[-1]} bands of "
            f"{bands.dtype}. A mask has one band of class numbers, or 8-bit colours."
        )
    red, green, blue = np.moveaxis(bands, -1, 0).astype(np.int32)
    packed = (red << 16 | green << 8 | blue).astype(np.int64)
    return np.where((red == green) & (green == blue), red, COLOUR + packed)


def whole_numbers(values: np.ndarray, place: str) -> np.ndarray:
    """Give a mask's values as integers, and refuse fractions."""
    if values.dtype.kind != "f":
        return values
    rounded = np.rint(values)
    if not (np.abs(values - rounded) <= _ROUNDING).all():
        raise UserError(
            f"{place} holds values that are no whole numbers. If they are probabilities, set "
            "data.masks.threshold=0.5."
        )
    return rounded.astype(np.int32)


def as_rgb(codes: np.ndarray) -> np.ndarray:
    """Turn codes [...] into colours [...,3], in which distances can be measured."""
    codes = codes.astype(np.int64)[..., None]
    return np.where(codes >= COLOUR, codes >> np.array([16, 8, 0]) & 255, codes)


def to_classes(mask: StoredMask, spec: MaskSpec, place: str) -> np.ndarray:
    """Give each pixel's class as uint8 [S,H,W]. `place` names the mask in an error."""
    values = mask.values
    if spec.threshold is None:
        values = whole_numbers(values, place)
    found = np.unique(values)
    codes = _codes_of(found, mask, spec)
    if spec.threshold is not None:
        levels = np.where(codes >= COLOUR, as_rgb(np.nan_to_num(codes)).max(1), codes)
        classes = np.where(levels >= spec.threshold, 1, 0)
        if spec.ignored is not None:
            classes[codes == spec.ignored] = IGNORED
    else:
        classes = _nearest_classes(codes, spec, spec.soft or mask.is_lossy, place)
    lookup = classes.astype(np.uint8)
    return np.stack([lookup[np.searchsorted(found, plane)] for plane in values])


def _codes_of(found: np.ndarray, mask: StoredMask, spec: MaskSpec) -> np.ndarray:
    """Give the distinct values of a mask in the run's terms: indices of its palette, or codes."""
    colours = np.array(mask.palette)[found] if mask.palette else found
    if not spec.palette:
        return colours
    if mask.palette and (np.array(spec.palette)[found] == colours).all():
        return found
    if not mask.palette and colours.max() < COLOUR:  # indices that were saved without their colours
        return found
    # This file has a palette of its own, or none, so its colours tell its classes.
    known = [code for code in (*spec.codes, spec.ignored) if code is not None and 0 <= code < 256]
    indices = {spec.palette[code]: code for code in known}
    return np.array([indices.get(colour, colour) for colour in colours.tolist()])


def _nearest_classes(codes: np.ndarray, spec: MaskSpec, is_soft: bool, place: str) -> np.ndarray:
    """Give the class of each code. Only in a soft mask may a code be other than a class's own."""
    known = dict(zip(spec.codes, range(len(spec.codes)), strict=True))
    if spec.ignored is not None:
        known[spec.ignored] = IGNORED
    unknown = [value_of(code) for code in codes.tolist() if code not in known]
    if unknown and not is_soft:
        raise UserError(
            f"{place} has the unknown value {some_of(unknown)}. The classes' values are "
            f"{some_of(map(value_of, spec.codes), 12)}. Mend the mask, or set data.masks.values or "
            "data.masks.ignore."
        )
    gaps = as_rgb(codes)[:, None] - as_rgb(np.array(list(known)))  # [codes,known,3]
    return np.array(list(known.values()))[np.abs(gaps).sum(2).argmin(1)]


def in_mask_values(classes: np.ndarray, spec: MaskSpec) -> np.ndarray:
    """Turn classes [...] into the training masks' numbers [...], or their colours [...,3]."""
    if max(spec.codes) >= COLOUR:
        return np.array([colour_of(code) for code in spec.codes], np.uint8)[classes]
    kind = np.result_type(*map(np.min_scalar_type, spec.codes))
    return np.array(spec.codes, kind)[classes]


def as_png(classes: np.ndarray, spec: MaskSpec) -> bytes:
    """Give the content of a PNG file that holds classes [H,W] as the training masks did."""
    values = in_mask_values(classes, spec)
    if values.dtype not in (np.uint8, np.uint16):
        raise UserError(f"A PNG file cannot hold the masks' values {some_of(spec.codes)}.")
    image, file = Image.fromarray(values), io.BytesIO()
    if spec.palette:
        image.putpalette([level for code in spec.palette for level in colour_of(code)])
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", PREDICTED_BY)
    image.save(file, "PNG", pnginfo=notes)
    return file.getvalue()
