"""Decoders that draw an image from one class capsule. B images, J classes of E dimensions."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def mask_capsules(capsules: Tensor, classes: Tensor) -> Tensor:
    """Zero all of [B,J,E] but each image's capsule in `classes` [B] -> [B, J*E]."""
    keep = classes[:, None] == torch.arange(capsules.shape[1], device=capsules.device)
    return (capsules * keep[..., None]).flatten(1)


class VectorNorm(nn.BatchNorm1d):
    """An epoch's last batch may hold a single image, which has no statistics of its own."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and len(input) == 1:
            return F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(input)


class DenseDecoder(nn.Sequential):
    """CapsNet's decoder: masked capsules [B,features] -> images [B,C,H,W] in [0, 1].

    It learns much sooner with batch `norm`, and if it starts at the images' mean `brightness`.
    """

    def __init__(
        self,
        features: int,
        shape: tuple[int, int, int],
        widths: Sequence[int] = (512, 1024),
        *,
        norm: bool = False,
        brightness: float | None = None,
    ) -> None:
        sizes = [features, *widths]
        hidden: list[nn.Module] = []
        for before, after in itertools.pairwise(sizes):
            hidden += [nn.Linear(before, after), *([VectorNorm(after)] if norm else []), nn.ReLU()]
        pixels = nn.Linear(sizes[-1], math.prod(shape))
        if brightness is not None:
            brightness = min(max(brightness, 0.01), 0.99)
            nn.init.constant_(pixels.bias, math.log(brightness / (1 - brightness)))
        super().__init__(*hidden, pixels, nn.Sigmoid(), nn.Unflatten(1, shape))


class DeconvDecoder(nn.Module):
    """MCNet's decoder: a dense layer to a quarter-size map, then four transposed convolutions."""

    def __init__(self, features: int, shape: tuple[int, int, int]) -> None:
        super().__init__()
        channels, self.height, self.width = shape
        seed = (16, math.ceil(self.height / 4), math.ceil(self.width / 4))
        self.dense = nn.Sequential(
            nn.Linear(features, math.prod(seed)), nn.ReLU(), nn.Unflatten(1, seed)
        )
        self.layers = nn.Sequential(
            nn.ConvTranspose2d(16, 64, 3, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(16, channels, 3, padding=1),
            nn.Sigmoid(),
        )

    def forward(self, masked: Tensor) -> Tensor:
        return self.layers(self.dense(masked))[..., : self.height, : self.width]


class ClassIndependentDecoder(nn.Module):
    """DeepCaps' decoder. It sees the chosen capsule but not whose it is, so that a dimension means
    the same in every class. As in the authors' code, there is no ReLU between its layers."""

    def __init__(self, dim: int, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.dim, (channels, self.height, self.width) = dim, shape
        widths = (64, 32, 16) if max(shape[1:]) <= 32 else (64, 32, 16, 8)
        seed = (16, *(math.ceil(side / 2 ** (len(widths) - 1)) for side in shape[1:]))
        self.dense = nn.Sequential(
            nn.Linear(dim, math.prod(seed)), nn.ReLU(), nn.Unflatten(1, seed), nn.BatchNorm2d(16)
        )
        self.layers = nn.Sequential(
            nn.ConvTranspose2d(16, widths[0], 3, padding=1),
            *(nn.ConvTranspose2d(a, b, 3, 2, 1, 1) for a, b in itertools.pairwise(widths)),
            nn.ConvTranspose2d(widths[-1], channels, 3, padding=1),
            nn.Sigmoid(),
        )

    def forward(self, masked: Tensor) -> Tensor:
        chosen = masked.unflatten(1, (-1, self.dim)).sum(1)
        return self.layers(self.dense(chosen))[..., : self.height, : self.width]


def resize_to(images: Tensor, size: tuple[int, int], antialias: bool = False) -> Tensor:
    """Bilinear, and nothing at all if the size already fits."""
    if tuple(images.shape[-2:]) == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=antialias)
