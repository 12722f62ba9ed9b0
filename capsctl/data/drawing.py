"""From a drawn or photographed character to an image like MNIST's.

MNIST's digits were scaled to fit a box of 20 pixels, and put with their centre of mass in the
middle of 28.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from capsctl.data.image_readers import Source
from capsctl.data.images import ImageFormat, peek
from capsctl.errors import UserError

_WORKING_SIDE = 512
_STROKE = 0.13  # MNIST's usual width, as a share of the box
_FAINTEST_INK = 0.06  # against its paper
_SMALLEST_PIECE = 0.1  # of the largest one; the others are specks


def _contrast(grey: np.ndarray) -> np.ndarray:
    """How far each pixel stands out from the paper around it, however that is lit."""
    grey = ndimage.gaussian_filter(grey / 255, 1)
    coarse = grey[::6, ::6]
    if ((coarse - ndimage.median_filter(coarse, 41)) ** 3).sum() > 0:
        grey = 1 - grey  # the few pixels that stand out are light
    paper = ndimage.grey_closing(grey, _WORKING_SIDE // 3)  # wider than any stroke
    return 1 - (grey + 0.05) / (paper + 0.05)


def _ink(grey: np.ndarray) -> np.ndarray:
    """[H,W] of booleans, without specks, ruled lines or what lies around the paper."""
    contrast = _contrast(grey)
    top, left = (side // 16 for side in grey.shape)
    strength = contrast[top : grey.shape[0] - top, left : grey.shape[1] - left].max()
    pieces, count = ndimage.label(contrast > max(strength / 2, _FAINTEST_INK), np.ones((3, 3)))
    areas = np.bincount(pieces.ravel(), minlength=count + 1)
    areas[0] = 0
    inner = areas.copy()
    inner[np.concatenate([pieces[[0, -1]].ravel(), pieces[:, [0, -1]].ravel()])] = 0
    boxes = ndimage.find_objects(pieces)
    if inner.any() and max(s.stop - s.start for s in boxes[inner.argmax() - 1]) > _WORKING_SIDE / 8:
        areas = inner
    return (areas > _SMALLEST_PIECE * areas.max())[pieces]


def _cropped(ink: np.ndarray) -> np.ndarray:
    return ink[ndimage.find_objects(ink.astype(np.uint8))[0]]


def _thickened(ink: np.ndarray) -> np.ndarray:
    """A pen's line would all but vanish in the scaling."""
    side = max(ink.shape)
    ink = np.pad(ink, int(_STROKE * side) + 1)
    # Within a stroke, the mean distance to its edge is a quarter of its width.
    width = 4 * (ndimage.distance_transform_edt(ink)[ink].mean() - 0.5)
    growth = max(0.0, (_STROKE * side - width) / (1 - _STROKE))
    return _cropped(ndimage.distance_transform_edt(~ink) <= growth / 2)


def _centred(ink: np.ndarray, size: tuple[int, int], box: int) -> np.ndarray:
    height, width = (max(1, round(side * box / max(ink.shape))) for side in ink.shape)
    small = Image.fromarray(ink.astype(np.uint8) * 255).resize(
        (width, height), Image.Resampling.LANCZOS
    )
    y, x = ndimage.center_of_mass(np.asarray(small) + 1e-6)
    canvas = Image.new("L", size[::-1])
    canvas.paste(small, (round(size[1] / 2 - x), round(size[0] / 2 - y)))
    return np.asarray(canvas)


def drawn_pixels(source: Source, target: ImageFormat, box: int) -> np.ndarray:
    """uint8 [C,H,W]: light ink on black, whose longer side is `box` pixels."""
    height, width, *_ = peek(source)
    zoom = _WORKING_SIDE / max(height, width)
    size = max(1, round(height * zoom)), max(1, round(width * zoom))
    for background in ("white", "black"):  # what shows through may have the ink's own colour
        if (ink := _ink(ImageFormat(1, size, background=background).pixels(source)[0])).any():
            return np.stack(
                [_centred(_thickened(_cropped(ink)), target.size, box)] * target.channels
            )
    name = source if isinstance(source, Path) else "An image"
    raise UserError(f"{name} shows no ink that stands out from its paper. Draw with more contrast.")
