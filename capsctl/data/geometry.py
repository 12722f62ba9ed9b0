"""Batched crops and warps, with parameters of its own for each image [B,C,H,W]."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def crop_at(images: Tensor, top: Tensor, left: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut a window of `size` from each image, at its own corner `top` [B] and `left` [B]."""
    windows = images.unfold(2, size[0], 1).unfold(3, size[1], 1)  # a view [B,C,y,x,h,w]
    return windows[torch.arange(len(images), device=images.device), :, top, left]


def centre_crop(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut a window of `size` from the middle of the last two axes."""
    top, left = (images.shape[-2] - size[0]) // 2, (images.shape[-1] - size[1]) // 2
    return images[..., top : top + size[0], left : left + size[1]]


def matrices(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """Arrange four tensors [B] as matrices [B,2,2], row by row."""
    return torch.stack([a, b, c, d], dim=1).view(-1, 2, 2)


def linear_maps(degrees: Tensor, shear: Tensor, scale_x: Tensor, scale_y: Tensor) -> Tensor:
    """Make matrices [B,2,2] that rotate anticlockwise, shear along x, and then scale.

    They act on points (x, y), with y downwards.
    """
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return matrices(
        scale_x * (cos - shear * sin), scale_x * (sin + shear * cos), -scale_y * sin, scale_y * cos
    )


def pixel_centres(size: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the pixels' x [1,1,W] and y [1,H,1], measured from the image's centre."""
    y, x = (torch.arange(side, device=device) - (side - 1) / 2 for side in size)
    return x[None, None, :], y[None, :, None]


def warp(
    images: Tensor, maps: Tensor, shifts: Tensor, size: tuple[int, int], mode: str = "bilinear"
) -> Tensor:
    """Move each point p to maps @ p + shifts ([B,2,2], [B,2]; pixels from the centre).

    The result has `size`, and is zero where no image lands.
    """
    a, b, c, d = maps.flatten(1).T[..., None, None]
    x, y = pixel_centres(size, images.device)
    x, y = x - shifts[:, 0, None, None], y - shifts[:, 1, None, None]
    scale = 2 / (a * d - b * c)
    source_x = (d * x - b * y) * scale / images.shape[3]
    source_y = (a * y - c * x) * scale / images.shape[2]
    return F.grid_sample(
        images, torch.stack([source_x, source_y], dim=-1), mode, align_corners=False
    )


def on_background(
    move: Callable[[Tensor], Tensor], images: Tensor, fill: Sequence[float]
) -> Tensor:
    """Apply `move`, which fills with zeros, so that it fills with the colour `fill` instead.

    An empty `fill` is black.
    """
    if not fill:
        return move(images)
    # From numbers, not a tensor: a CUDA graph cannot copy one from the host.
    colour = torch.stack([images.new_full((1, 1), value) for value in fill])
    return (move(images - colour) + colour).clamp(0, 1)
