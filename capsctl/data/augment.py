"""Batched augmentation, with a draw of its own for each image. Images are [B,C,H,W] in [0, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.config.data import AugmentConfig
from capsctl.config.schema import TTAConfig
from capsctl.data.draws import below, uniform
from capsctl.data.geometry import crop_at, linear_maps, on_background, pixel_centres, warp


def augment(
    images: Tensor,
    keys: Tensor,
    config: AugmentConfig,
    size: tuple[int, int],
    fill: Sequence[float] = (),
) -> Tensor:
    """Apply every augmentation but erasing, and end with a random crop of `size`.

    Each image's draws come from its key in `keys` [B]. Whatever a move uncovers gets the colour
    `fill`.
    """
    images = on_background(lambda bare: _moved(bare, keys, config, size), images, fill)
    if config.flip:
        flipped = uniform(keys, 1, "flip").view(-1, 1, 1, 1) < 0.5
        images = torch.where(flipped, images.flip(3), images)
    return change_light(images, keys, config)


def change_light(images: Tensor, keys: Tensor, config: AugmentConfig) -> Tensor:
    """Change each image's brightness and contrast."""
    if config.brightness or config.contrast:
        brightness, contrast = (2 * uniform(keys, 2, "light") - 1)[..., None, None, None]
        mean = images.mean((2, 3), keepdim=True)
        images = (images - mean) * (1 + config.contrast * contrast) + mean
        images = (images + config.brightness * brightness).clamp(0, 1)
    return images


def _moved(images: Tensor, keys: Tensor, config: AugmentConfig, size: tuple[int, int]) -> Tensor:
    """Warp and shift the images at random, and crop them to `size`."""
    if config.translate or config.rotate or config.scale or config.shear:
        whole = (images.shape[2], images.shape[3])
        images = warp(images, *random_affine(keys, config, whole), whole)
    if config.shift or images.shape[2:] != size:
        padded = F.pad(images, (config.shift,) * 4)
        top, left = uniform(keys, 2, "crop")
        rows, columns = padded.shape[2] - size[0] + 1, padded.shape[3] - size[1] + 1
        images = crop_at(padded, below(top, rows), below(left, columns), size)
    return images


def random_affine(
    keys: Tensor, config: AugmentConfig, size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Draw the maps [B,2,2] and the shifts [B,2] that `warp` takes, for images of this size."""
    angle, shear, scale, x, y = 2 * uniform(keys, 5, "affine") - 1
    scale = 1 + config.scale * scale
    maps = linear_maps(config.rotate * angle, config.shear * shear, scale, scale)
    height, width = size
    shifts = config.translate * torch.stack([x * width, y * height], dim=1)
    return maps, shifts


def erase(images: Tensor, keys: Tensor, share: float) -> Tensor:
    """Cover a patch, `share` of each side, with the image's mean colour."""
    height, width = images.shape[2:]
    across, down = (uniform(keys, 2, "erase") - 0.5)[..., None, None]
    x, y = pixel_centres((height, width), images.device)
    covered = ((x / width - across).abs() < share / 2) & ((y / height - down).abs() < share / 2)
    return torch.where(covered[:, None], images.mean((2, 3), keepdim=True), images)


def tta_copies(images: Tensor, config: TTAConfig, fill: Sequence[float] = ()) -> list[Tensor]:
    """Make the copies for test-time augmentation, without the images themselves.

    Each image is shifted in each of four directions, and all of those may be mirrored.
    """
    views = [images]
    if shift := config.shift:
        padded = on_background(lambda bare: F.pad(bare, (shift,) * 4), images, fill)
        height, width = images.shape[2:]
        corners = [(2 * shift, shift), (0, shift), (shift, 2 * shift), (shift, 0)]
        views += [padded[..., top : top + height, left : left + width] for top, left in corners]
    if config.flip:
        views += [view.flip(3) for view in views]
    return views[1:]
