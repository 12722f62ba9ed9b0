"""Running a model of masks over an image or a volume of any size, a tile at a time.

Tiles overlap by the model's whole reach, and only their middles are kept. So a pixel sees exactly
what it would see in the whole image, and there are no seams. S slices of H x W pixels; J classes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import DataConfig
from capsctl.data.masks.pixels import mean_and_std, resize_classes
from capsctl.errors import UserError

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.ensemble import Model
    from capsctl.models.segmenter import PixelEncoder

Region = tuple[slice, slice, slice]  # of the slices, the rows and the columns
# From a network and standardised inputs [B,C,h,w] to anything for each of their pixels [B,...,h,w].
PixelFunction = Callable[["Network", Tensor], Tensor]


class _Span(NamedTuple):
    """A tile along one axis."""

    read: slice  # of the image, with the overlap
    kept: slice  # of the image
    middle: slice  # the kept part, counted from the start of what is read


def networks_of(model: Model) -> list[Network]:
    """List an ensemble's members, or the one network."""
    return list(getattr(model, "members", [model]))


def encoder_of(network: Network) -> PixelEncoder:
    return cast("PixelEncoder", network.encoder)


def probabilities_of(network: Network, inputs: Tensor, augmented: bool = True) -> Tensor:
    """Give each class's probability [B,J,h,w], with test-time mirroring if the config asks."""
    scores = network(inputs).scores
    if not (augmented and network.config.tta.flip):
        return scores
    # Padding comes first, so that a mirrored tile lies on the same grid as the mirrored whole.
    mirrored = network(encoder_of(network).padded(inputs).flip(3)).scores.flip(3)
    return (scores + mirrored[..., : inputs.shape[2], : inputs.shape[3]]) / 2


def statistics_for(pixels: np.ndarray, config: DataConfig) -> tuple[float, float]:
    """Give the mean and deviation by which every part of these pixels is standardised."""
    return mean_and_std(pixels) if config.standardize == "image" else (0.0, 1.0)


def _spans(side: int, tile: int, reach: int) -> Iterator[_Span]:
    """Cut a side into tiles, each read with `reach` more pixels at both ends."""
    if side <= tile + reach:  # two tiles would be no smaller
        tile = side
    for start in range(0, side, tile):
        end, first = min(side, start + tile), max(0, start - reach)
        read = slice(first, min(side, end + reach))
        yield _Span(read, slice(start, end), slice(start - first, end - first))


@torch.no_grad()
def tiles(
    model: Model, pixels: np.ndarray, function: PixelFunction = probabilities_of
) -> Iterator[tuple[Region, Tensor]]:
    """Cover uint8 pixels [S,C,H,W] with regions, and give `function`'s mean over the members."""
    networks = networks_of(model)
    device = next(networks[0].parameters()).device
    statistics = [statistics_for(pixels, network.config.data) for network in networks]
    # Every tile starts at a multiple of the stride, so pooling falls as it does in the whole.
    stride = max(encoder_of(network).stride for network in networks)
    reach = max(encoder_of(network).reach for network in networks)
    tile = networks[0].config.data.masks.tile
    tile, reach = (stride * divide_rounding_up(length, stride) for length in (tile, reach))

    slices, _, height, width = pixels.shape
    at_once = max(1, tile**2 // (height * width))
    for first in range(0, slices, at_once):
        some = slice(first, first + at_once)
        for rows in _spans(height, tile, reach):
            for columns in _spans(width, tile, reach):
                window = pixels[some, :, rows.read, columns.read]
                inputs = torch.from_numpy(window.copy()).to(device) / 255
                found = [
                    function(network, (inputs - mean) / std)[..., rows.middle, columns.middle]
                    for network, (mean, std) in zip(networks, statistics, strict=True)
                ]
                yield (some, rows.kept, columns.kept), torch.stack(found).mean(0)


def stitched(model: Model, pixels: np.ndarray, function: PixelFunction) -> Tensor:
    """Put `tiles` together on the CPU, as [S,...,H,W]."""
    whole = None
    for (slices, rows, columns), found in tiles(model, pixels, function):
        if whole is None:
            whole = torch.empty(len(pixels), *found.shape[1:-2], *pixels.shape[2:])
        whole[slices, ..., rows, columns] = found.cpu()
    assert whole is not None
    return whole


def predict_classes(
    model: Model, pixels: np.ndarray, size: tuple[int, ...], augmented: bool = True
) -> tuple[np.ndarray, float]:
    """Give each pixel's class, uint8 [S,*size], and the mean of its probability."""
    classes, certainty = np.empty(pixels[:, 0].shape, np.uint8), 0.0
    for region, scores in tiles(model, pixels, lambda n, x: probabilities_of(n, x, augmented)):
        best = scores.max(1)
        certainty += float(best.values.sum()) / classes.size
        classes[region] = best.indices.byte().cpu().numpy()
    classes = resize_classes(classes, (size[0], size[1]))
    if least := networks_of(model)[0].config.data.masks.min_size:
        _remove_small_objects(classes, least)
    return classes, certainty


def require_finite(certainty: float) -> None:
    """Refuse the scores of a model whose training diverged."""
    if not np.isfinite(certainty):
        raise UserError("The model gives scores that are not finite. Its training diverged.")


def _remove_small_objects(classes: np.ndarray, least: int) -> None:
    """Turn each object of fewer pixels into background. Pixels that share a corner are joined."""
    from scipy import ndimage

    for number in np.unique(classes[classes > 0]):
        objects, _ = ndimage.label(classes == number, np.ones((3, 3, 3)))
        is_small = np.bincount(objects.ravel()) < least
        is_small[0] = False  # which stands for everything else
        classes[is_small[objects]] = 0
