"""Finding the images that are one picture, though resized, compressed again or mirrored.

An image is described by the lowest frequencies of its cosine transform (DCT), as in a perceptual
hash. Compression changes them little, resizing only damps the higher ones, and mirroring only
changes their signs. Two images are copies if

1. their descriptions nearly agree, under the best mirror and the best damping;
2. their coarse colours agree too, as the same shape in another colour is another picture; and
3. they are far closer to each other than to their other neighbours. Among thousands of handwritten
   ones, some are as close as copies are, but each of those has many more that are nearly as close.

Shapes: N images, C channels, F frequencies along a side, K coefficients, M neighbours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_FREQUENCIES = 12  # in half waves across the image
_SEARCHED_FREQUENCIES = 8  # these are enough to find the neighbours, and are hardly damped
_COLOUR_FREQUENCIES = 3
_NEIGHBOURS = 16
_FARTHEST_COPY = 0.08  # as a share of the description's length
_NOISE_OF_COMPRESSION = 1  # grey level of 255, which is allowed even in a faint picture
_ORDINARY_NEIGHBOUR = 8  # the nearest that is taken to be no copy, whatever its distance
_SHARE_OF_ORDINARY_DISTANCE = 0.25
_COLOUR_TOLERANCE = 8  # grey levels, as a root mean square
_FAINTEST_PICTURE = 2  # grey levels: a flatter image has nothing to be known by
_LARGEST_BLOCK = 20_000  # of images that are all compared with one another
_VALUES_AT_ONCE = 1 << 22

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_VERTICAL, _HORIZONTAL = np.mgrid[:_FREQUENCIES, :_FREQUENCIES]
_RADIUS = np.hypot(_VERTICAL, _HORIZONTAL).astype(np.float32)  # [F,F]
_IN_SHAPE = (_RADIUS > 0) & (_RADIUS < _FREQUENCIES)  # all but the mean
_IN_COLOUR = _RADIUS < _COLOUR_FREQUENCIES
# [4,F,F]: the signs that a transform takes on unmirrored, left to right, upside down, and both.
_MIRROR_SIGNS = np.float32(-1) ** np.stack(
    [0 * _VERTICAL, _HORIZONTAL, _VERTICAL, _HORIZONTAL + _VERTICAL], dtype=np.float32
)


class Pair(NamedTuple):
    """Two rows whose images are copies of each other."""

    first: int
    second: int
    is_mirrored: bool


def find_look_alikes(images: np.ndarray, rows: list[int]) -> list[Pair]:
    """Find the copies among these rows of uint8 [N,C,H,W], no two of which are identical."""
    shapes, colours = _describe(images, rows)
    contrast = np.linalg.norm(shapes, axis=1)
    kept = np.flatnonzero(contrast >= _FAINTEST_PICTURE)
    if len(kept) < 2:
        return []
    shapes, colours = shapes[kept] / contrast[kept, None], colours[kept]
    kept_rows = np.asarray(rows)[kept]
    limits = np.maximum(_FARTHEST_COPY, _NOISE_OF_COMPRESSION / contrast[kept])

    # Without their signs, the coefficients are the same under every mirror.
    searched = np.abs(shapes[:, _RADIUS[_IN_SHAPE] < _SEARCHED_FREQUENCIES])
    searched /= np.linalg.norm(searched, axis=1, keepdims=True).clip(1e-6)
    pairs = {}
    for block in _blocks(searched, np.arange(len(kept))):
        for one, other, mirror in _copies_within(shapes[block], searched[block], limits[block]):
            first, second = sorted((block[one], block[other]))
            mirrored_colours = colours[second] * _MIRROR_SIGNS[mirror][_IN_COLOUR]
            if np.linalg.norm(colours[first] - mirrored_colours, axis=1).max() < _COLOUR_TOLERANCE:
                pairs[int(kept_rows[first]), int(kept_rows[second])] = mirror != 0
    return [Pair(*both, is_mirrored) for both, is_mirrored in sorted(pairs.items())]


def _describe(images: np.ndarray, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Give the coefficients of each image's shape, [N,K], and of its coarse colours, [N,C,k]."""
    _, channels, height, width = images.shape
    down, across = _cosines(height), _cosines(width)
    weights = _LUMINANCE if channels == 3 else np.full(channels, 1 / channels, np.float32)
    step = max(1, _VALUES_AT_ONCE // (channels * height * width))
    shapes, colours = [], []
    for start in range(0, len(rows), step):
        pixels = images[rows[start : start + step]].astype(np.float32)
        transform = down @ (pixels @ across.T)  # [n,C,F,F]
        shapes.append(weights @ transform[:, :, _IN_SHAPE])
        colours.append(transform[:, :, _IN_COLOUR])
    return np.concatenate(shapes), np.concatenate(colours)


def _cosines(length: int) -> np.ndarray:
    """Give [F,length], the transform along one side, scaled so that lengths are in grey levels."""
    from scipy.fft import idct

    frequencies = np.eye(_FREQUENCIES, length, dtype=np.float32)
    return idct(frequencies, norm="ortho") / np.float32(length**0.5)


def _blocks(points: np.ndarray, members: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a large set along its main axis, again and again, so that time grows about linearly.

    The halves overlap, so that two copies near a cut still meet in one of them.
    """
    if len(members) <= _LARGEST_BLOCK:
        yield members
        return
    _, axes = np.linalg.eigh(np.cov(points[members].T))
    in_order = members[np.argsort(points[members] @ axes[:, -1], kind="stable")]
    half = round(0.55 * len(members))
    yield from _blocks(points, in_order[:half])
    yield from _blocks(points, in_order[-half:])


def _copies_within(
    shapes: np.ndarray, searched: np.ndarray, limits: np.ndarray
) -> Iterator[tuple[int, int, int]]:
    """Give each image with a neighbour that is a copy of its shape, and the mirror between them.

    `limits` has the farthest that each image's copy may be.
    """
    from sklearn.neighbors import NearestNeighbors

    count = min(_NEIGHBOURS, len(shapes) - 1)
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(searched)
    neighbours = search.kneighbors(return_distance=False)  # [N,M]
    step = _VALUES_AT_ONCE // (_NEIGHBOURS * shapes.shape[1])
    for start in range(0, len(shapes), step):
        nearby = neighbours[start : start + step]
        distances, mirrors = _distances(shapes[start : start + step], shapes[nearby])
        is_copy = distances < limits[start : start + step, None]
        if count >= _ORDINARY_NEIGHBOUR:
            ordinary = np.sort(distances)[:, _ORDINARY_NEIGHBOUR - 1, None]
            is_copy &= distances < _SHARE_OF_ORDINARY_DISTANCE * ordinary
        for one, place in np.argwhere(is_copy).tolist():
            yield start + one, int(nearby[one, place]), int(mirrors[one, place])


def _distances(shapes: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compare [N,K] with [N,M,K]. Give the distances, [N,M], and the mirrors that fit best."""
    signs = _MIRROR_SIGNS[:, _IN_SHAPE]  # [4,K]
    mirrors = ((shapes[:, None] * neighbours) @ signs.T).argmax(2)
    mirrored = neighbours * signs[mirrors]
    difference, both = shapes[:, None] - mirrored, shapes[:, None] + mirrored

    # Resizing damps a coefficient by about the square of its frequency. Take away the part of the
    # difference that such a damping, with a change of contrast, explains by least squares.
    squares = _RADIUS[_IN_SHAPE] ** 2
    energy = both**2
    mean_square = (energy @ squares) / energy.sum(2)
    damping = both * (squares - mean_square[..., None])  # at right angles to `both`
    explained = (difference * damping).sum(2) ** 2 / (damping**2).sum(2).clip(1e-6)
    return np.sqrt(((difference**2).sum(2) - explained).clip(0)), mirrors
