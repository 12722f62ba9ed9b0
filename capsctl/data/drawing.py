"""From a drawn or photographed character to an image like MNIST's.

MNIST's digits were scaled to fit a box of 20 pixels, and put with their centre of mass in the
middle of 28.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from capsctl.data.image_readers import Source
from capsctl.data.images import BandFormat, ImageFormat, peek
from capsctl.errors import UserError

_WORKING_SIDE = 512  # a picture's longer side while its ink is looked for
_STROKE = 0.13  # the usual width of MNIST's strokes, as a share of the box
_FAINTEST_INK = 0.06  # the least contrast with the paper that counts as ink
_SMALLEST_PIECE = 0.1  # a piece of ink with less than this share of the largest's area is a speck


def _contrast(grey: np.ndarray) -> np.ndarray:
    """Return how far each pixel [H,W] stands out from the paper near it, however that is lit."""
    grey = ndimage.gaussian_filter(grey / 255, 1)
    coarse = grey[::6, ::6]
    # Ink is the few pixels that differ much from those around them. Cubes let those decide.
    ink_is_light = ((coarse - ndimage.median_filter(coarse, 41)) ** 3).sum() > 0
    if ink_is_light:
        grey = 1 - grey
    paper = ndimage.grey_closing(grey, _WORKING_SIDE // 3)  # wider than any stroke
    return 1 - (grey + 0.05) / (paper + 0.05)


def _ink(grey: np.ndarray) -> np.ndarray:
    """Return a mask [H,W] of the ink, without specks, ruled lines or what is around the paper."""
    contrast = _contrast(grey)
    top, left = (side // 16 for side in grey.shape)
    strongest = contrast[top : grey.shape[0] - top, left : grey.shape[1] - left].max()
    is_ink = contrast > max(strongest / 2, _FAINTEST_INK)
    pieces, count = ndimage.label(is_ink, np.ones((3, 3)))  # numbered from 1, with 0 for the paper
    areas = np.bincount(pieces.ravel(), minlength=count + 1)
    areas[0] = 0

    # Ruled lines and the table under the paper touch the picture's edge. So the pieces that touch
    # it are dropped, provided that a large enough piece is left to be the character.
    at_the_edge = np.concatenate([pieces[[0, -1]].ravel(), pieces[:, [0, -1]].ravel()])
    inner_areas = areas.copy()
    inner_areas[at_the_edge] = 0
    if inner_areas.any():
        largest_box = ndimage.find_objects(pieces)[inner_areas.argmax() - 1]
        if max(span.stop - span.start for span in largest_box) > _WORKING_SIDE / 8:
            areas = inner_areas
    is_kept = areas > _SMALLEST_PIECE * areas.max()
    return is_kept[pieces]


def _cropped(ink: np.ndarray) -> np.ndarray:
    """Cut a mask down to the smallest box that holds all its ink."""
    return ink[ndimage.find_objects(ink.astype(np.uint8))[0]]


def _thickened(ink: np.ndarray) -> np.ndarray:
    """Widen the strokes to MNIST's width, as a pen's line would all but vanish when scaled."""
    side = max(ink.shape)
    ink = np.pad(ink, int(_STROKE * side) + 1)
    # Within a stroke, the mean distance to its edge is a quarter of its width.
    width = 4 * (ndimage.distance_transform_edt(ink)[ink].mean() - 0.5)
    growth = max(0.0, (_STROKE * side - width) / (1 - _STROKE))
    return _cropped(ndimage.distance_transform_edt(~ink) <= growth / 2)


def _centred(ink: np.ndarray, size: tuple[int, int], box: int) -> np.ndarray:
    """Scale a mask to fit `box` pixels, and put its centre of mass in the middle of `size`."""
    height, width = (max(1, round(side * box / max(ink.shape))) for side in ink.shape)
    small = Image.fromarray(ink.astype(np.uint8) * 255).resize(
        (width, height), Image.Resampling.LANCZOS
    )
    y, x = ndimage.center_of_mass(np.asarray(small) + 1e-6)
    canvas = Image.new("L", size[::-1])
    canvas.paste(small, (round(size[1] / 2 - x), round(size[0] / 2 - y)))
    return np.asarray(canvas)


def drawn_pixels(source: Source, target: ImageFormat, box: int) -> np.ndarray:
    """Return a drawing as uint8 [C,H,W]: light ink on black, whose longer side is `box` pixels."""
    if isinstance(target, BandFormat):
        raise UserError("--drawing is for models of grey or colour images, and not of bands.")
    height, width, *_ = peek(source)
    zoom = _WORKING_SIDE / max(height, width)
    size = max(1, round(height * zoom)), max(1, round(width * zoom))
    # Behind a transparent drawing, either background may be the ink's own colour.
    for background in ("white", "black"):
        grey = ImageFormat(1, size, background=background).pixels(source)[0]
        ink = _ink(grey)
        if ink.any():
            character = _centred(_thickened(_cropped(ink)), target.size, box)
            return np.stack([character] * target.channels)
    name = source if isinstance(source, Path) else "An image"
    raise UserError(f"{name} shows no ink that stands out from its paper. Draw with more contrast.")
