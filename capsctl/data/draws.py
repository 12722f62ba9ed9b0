"""Random numbers as a pure function of a key (the SplitMix64 hash).

Each sample has a key of its own, so its augmentation is the same in any batch, on any device,
in any number of processes, and after a resume. No generator's state has to be saved.
"""

import zlib

import torch
from torch import Tensor

from capsctl.ops.kernels import constant_when_compiled


def _signed(value: int) -> int:
    """Read 64 bits as a signed number, as PyTorch has no unsigned arithmetic of that width."""
    return (value + 2**63) % 2**64 - 2**63


_GOLDEN = _signed(0x9E3779B97F4A7C15)


def _mix(x: Tensor) -> Tensor:
    """Scramble each number's bits, so that neighbouring numbers give unrelated results."""

    def fold(x: Tensor, bits: int) -> Tensor:
        return x ^ ((x >> bits) & (2 ** (64 - bits) - 1))  # the mask makes the shift unsigned

    x = fold(x, 30) * _signed(0xBF58476D1CE4E5B9)
    x = fold(x, 27) * _signed(0x94D049BB133111EB)
    return fold(x, 31)


@constant_when_compiled
def _number_of(purpose: str) -> int:
    """Turn a name into a number, the same in every process."""
    return zlib.crc32(purpose.encode())


def make_keys(count: int, purpose: str, *numbers: int) -> Tensor:
    """Make `count` int64 keys that are unrelated to those of any other purpose or numbers.

    The numbers are such as a seed and an epoch.
    """
    base = torch.tensor(_number_of(purpose))
    for number in numbers:
        base = _mix(base * _GOLDEN + number)
    return _mix(base + torch.arange(1, count + 1) * _GOLDEN)


def shuffled(count: int, purpose: str, *numbers: int) -> Tensor:
    """Return the numbers below `count`, in an order that the purpose and numbers fix."""
    return make_keys(count, purpose, *numbers).argsort()


def uniform(keys: Tensor, count: int, purpose: str) -> Tensor:
    """Draw `count` numbers in [0, 1) from each of the keys [B], as [count,B]."""
    streams = torch.arange(count, device=keys.device) + _number_of(purpose)
    return (_mix(keys + streams[:, None] * _GOLDEN) & (2**24 - 1)).float() / 2**24


def below(draws: Tensor, bound: int | Tensor) -> Tensor:
    """Turn uniform draws into whole numbers from 0 to bound - 1."""
    return (draws * bound).long()
