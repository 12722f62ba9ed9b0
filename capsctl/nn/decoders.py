"""Decoders that draw an image from one class capsule.

B images of C channels, H x W; J classes, whose capsules have E dimensions.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def mask_capsules(capsules: Tensor, classes: Tensor) -> Tensor:
    """Zero every capsule of an image but one, and flatten them into a decoder's input [B, J*E].

    Args:
        capsules: The class capsules [B,J,E].
        classes: The class [B] whose capsule each image keeps.
    """
    all_classes = torch.arange(capsules.shape[1], device=capsules.device)
    mask = classes[:, None] == all_classes  # [B,J]
    return (capsules * mask[..., None]).flatten(1)


class VectorNorm(nn.BatchNorm1d):
    """Batch norm for vectors [B,F] that also accepts a training batch of one image.

    An epoch's last batch may hold a single image. That has no statistics of its own, so the running
    ones are used.
    """

    def forward(self, input: Tensor) -> Tensor:
        if self.training and len(input) == 1:
            return F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(input)


class DenseDecoder(nn.Sequential):
    """CapsNet's decoder: dense layers from masked capsules [B,J*E] to images [B,C,H,W] in [0, 1].

    Args:
        features: J*E, the size of the input, as `mask_capsules` gives it.
        shape: The images' channels, height and width.
        widths: The width of each hidden layer.
        norm: Whether batch norm follows each hidden layer. The decoder learns much sooner with it.
        brightness: The images' mean pixel value. If it is given, the decoder starts by drawing
            that, and not mid-grey, which also makes it learn sooner.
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
            hidden.append(nn.Linear(before, after))
            if norm:
                hidden.append(VectorNorm(after))
            hidden.append(nn.ReLU())
        pixels = nn.Linear(sizes[-1], math.prod(shape))
        if brightness is not None:
            # The bias is the logit of the brightness, which is infinite for pure black or white.
            brightness = min(max(brightness, 0.01), 0.99)
            nn.init.constant_(pixels.bias, math.log(brightness / (1 - brightness)))
        super().__init__(*hidden, pixels, nn.Sigmoid(), nn.Unflatten(1, shape))


class JoinedDecoder(nn.Module):
    """DCNet's decoder, from masked capsules [B,J*E] to images [B,C,H,W] in [0, 1].

    It is CapsNet's with shortcuts: the last hidden layer reads all the earlier ones, side by side.

    Args:
        features: J*E, the size of the input, as `mask_capsules` gives it.
        shape: The images' channels, height and width.
        widths: The width of each hidden layer.
        grey: Whether it draws one channel and repeats it, as in DCNet++. The least squared error
            is then that of the mean of an image's channels.
    """

    def __init__(
        self, features: int, shape: tuple[int, int, int], widths: Sequence[int], grey: bool = False
    ) -> None:
        super().__init__()
        self.channels, height, width = shape
        self.early = nn.ModuleList(
            nn.Linear(before, after)
            for before, after in itertools.pairwise([features, *widths[:-1]])
        )
        joined = sum(widths[:-1]) if self.early else features
        drawn = (1 if grey else self.channels, height, width)
        self.last = DenseDecoder(joined, drawn, widths[-1:])

    def forward(self, masked: Tensor) -> Tensor:
        hidden, outputs = masked, []
        for layer in self.early:
            hidden = layer(hidden).relu()
            outputs.append(hidden)
        images = self.last(torch.cat(outputs, dim=1) if outputs else masked)
        return images.expand(-1, self.channels, -1, -1)


class DeconvDecoder(nn.Module):
    """MCNet's decoder, from masked capsules [B,J*E] to images [B,C,H,W] in [0, 1].

    A dense layer makes a map of a quarter of the height and width, and four transposed convolutions
    enlarge it.

    Args:
        features: J*E, the size of the input, as `mask_capsules` gives it.
        shape: The images' channels, height and width.
    """

    def __init__(self, features: int, shape: tuple[int, int, int]) -> None:
        super().__init__()
        channels, self.height, self.width = shape
        first_map = (16, math.ceil(self.height / 4), math.ceil(self.width / 4))
        self.dense = nn.Sequential(
            nn.Linear(features, math.prod(first_map)), nn.ReLU(), nn.Unflatten(1, first_map)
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
        images = self.layers(self.dense(masked))
        return images[..., : self.height, : self.width]  # the first map's size was rounded up


class ClassIndependentDecoder(nn.Module):
    """DeepCaps' decoder, from masked capsules [B,J*E] to images [B,C,H,W] in [0, 1].

    It sees the chosen capsule but not its class, so a dimension has to mean the same in every
    class. As in the authors' code, there is no ReLU between its transposed convolutions.

    Args:
        dim: E, the number of values in one class capsule.
        shape: The images' channels, height and width.
    """

    def __init__(self, dim: int, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.dim = dim
        channels, self.height, self.width = shape
        widths = (64, 32, 16) if max(self.height, self.width) <= 32 else (64, 32, 16, 8)
        zoom = 2 ** (len(widths) - 1)  # each step from one width to the next doubles the size
        first_map = (16, math.ceil(self.height / zoom), math.ceil(self.width / zoom))
        self.dense = nn.Sequential(
            nn.Linear(dim, math.prod(first_map)),
            nn.ReLU(),
            nn.Unflatten(1, first_map),
            nn.BatchNorm2d(16),
        )
        self.layers = nn.Sequential(nn.ConvTranspose2d(16, widths[0], 3, padding=1))
        for before, after in itertools.pairwise(widths):
            self.layers.append(
                nn.ConvTranspose2d(before, after, 3, stride=2, padding=1, output_padding=1)
            )
        self.layers.append(nn.ConvTranspose2d(widths[-1], channels, 3, padding=1))
        self.layers.append(nn.Sigmoid())

    def forward(self, masked: Tensor) -> Tensor:
        # All other capsules are zero, so the sum over the classes is the chosen one: [B,E].
        chosen = masked.unflatten(1, (-1, self.dim)).sum(1)
        images = self.layers(self.dense(chosen))
        return images[..., : self.height, : self.width]  # the first map's size was rounded up


def resize_to(images: Tensor, size: tuple[int, int], antialias: bool = False) -> Tensor:
    """Resize images [B,C,H,W] bilinearly to `size`, or return them as they are if they fit."""
    if tuple(images.shape[-2:]) == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=antialias)
