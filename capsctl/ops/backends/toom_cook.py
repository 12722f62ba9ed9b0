"""The matrices of a one-dimensional Toom-Cook (Winograd) correlation.

F(m, r) gives m outputs of an r-tap filter g from n = m + r - 1 samples d with n multiplications:

    y = output.T @ ((filter @ g) * (input @ d))

A convolution is a product of polynomials. Such a product can be found by evaluating both at n
points, multiplying the n pairs of values, and interpolating. The three matrices are those steps,
transposed to give a correlation.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

MOST_POINTS = 10  # more would lose too much of float32's precision

# Positive evaluation points by their number. Pairs x and 1/x keep the transforms well conditioned:
# with 1, 2, 1/2 and 3 in place of the last row, the error is about seven times larger.
_POSITIVE_POINTS = {0: (), 1: (1.0,), 2: (0.625, 1.6), 3: (0.5, 1.0, 2.0), 4: (0.4, 0.8, 1.25, 2.5)}


class Transforms(NamedTuple):
    """The three matrices of the formula above."""

    input: Tensor  # [n, n]
    filter: Tensor  # [n, r]
    output: Tensor  # [n, m]


@cache
def transforms(outputs: int, taps: int, dtype: torch.dtype, device: torch.device) -> Transforms:
    """Return the matrices of F(outputs, taps), for points in pairs about zero, and infinity."""
    count = outputs + taps - 1
    points = [sign * x for x in _POSITIVE_POINTS[(count - 1) // 2] for sign in (1, -1)]
    if count % 2 == 0:
        points.append(0.0)

    def evaluation(terms: int) -> Tensor:
        """Return the matrix that evaluates a polynomial with so many terms at every point."""
        rows = [[x**power for power in range(terms)] for x in points]
        at_infinity = [0.0] * (terms - 1) + [1.0]
        return torch.tensor([*rows, at_infinity], dtype=torch.float64, device="cpu")

    with torch.inference_mode(False):  # the cached tensors must also serve later training
        matrices = Transforms(
            input=evaluation(count).inverse().T, filter=evaluation(taps), output=evaluation(outputs)
        )
        return Transforms(*(matrix.to(dtype).to(device).contiguous() for matrix in matrices))
