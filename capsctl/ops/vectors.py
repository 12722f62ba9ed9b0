"""Lengths and non-linearities of capsule vectors, computed in at least float32."""

from typing import Protocol

import torch
from torch import Tensor

from capsctl.ops.kernels import at_least_float32

# Keeps the square root's gradient finite at zero, and is too small to move any other length.
_TINY = 1e-30


class Squash(Protocol):
    """A function that shrinks each vector along `dim` to a length below 1."""

    def __call__(self, s: Tensor, dim: int = -1) -> Tensor: ...


def length(s: Tensor, dim: int = -1, keepdim: bool = False) -> Tensor:
    """Return the Euclidean length along `dim` in at least float32. Its gradient at 0 is finite."""
    return at_least_float32(s).square().sum(dim, keepdim=keepdim).clamp_min(_TINY).sqrt()


def squash(s: Tensor, dim: int = -1) -> Tensor:
    """Shrink each vector to a length below 1, keeping its direction.

    This is equation 1 of Sabour et al. (2017): |s|^2 / (1 + |s|^2) * s / |s|.
    """
    norm = length(s, dim, keepdim=True)
    return (s * (norm / (1 + norm.square()))).to(s.dtype)


def exponential_squash(s: Tensor, dim: int = -1) -> Tensor:
    """Squash as Efficient-CapsNet does (Mazzia et al., 2021): (1 - exp(-|s|)) * s / |s|."""
    norm = length(s, dim, keepdim=True)
    # (1 - exp(-x)) / x written through tanh, which stays exact for short vectors and exports.
    half = torch.tanh(norm / 2)
    return (s * (2 * half / ((1 + half) * norm))).to(s.dtype)


def tanh_squash(s: Tensor, dim: int = -1) -> Tensor:
    """Squash by the hyperbolic tangent of the length: tanh(|s|) * s / |s|."""
    norm = length(s, dim, keepdim=True)
    return (s * (torch.tanh(norm) / norm)).to(s.dtype)


# By the values of `model.squash`.
SQUASHES: dict[str, Squash] = {
    "standard": squash,
    "exponential": exponential_squash,
    "tanh": tanh_squash,
}
