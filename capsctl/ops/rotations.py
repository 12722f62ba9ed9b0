"""Rotations of points in the plane or in space. B clouds of P points, in D = 2 or 3 dimensions.

Points are the columns of [B,D,P], so `rotation @ points` turns them.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_SQUARINGS = 14  # enough to tell apart two eigenvalues that differ by a thousandth


def _matrices(*rows: list[Tensor]) -> Tensor:
    """Arrange rows of entries [B] as matrices [B,rows,columns]."""
    return torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)


def _from_angle(angle: Tensor) -> Tensor:
    """Give the rotations [B,2,2] by these angles [B], in radians."""
    cos, sin = angle.cos(), angle.sin()
    return _matrices([cos, -sin], [sin, cos])


def _from_quaternion(quaternion: Tensor) -> Tensor:
    """Give the rotations [B,3,3] that quaternions [B,4] of length 1 stand for."""
    w, x, y, z = quaternion.unbind(1)
    return _matrices(
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    )


def uniform_rotations(draws: Tensor, dimensions: int) -> Tensor:
    """Turn uniform draws [3,B] into rotations [B,D,D] that favour no direction (Shoemake 1992)."""
    share, first, second = draws[0], 2 * math.pi * draws[1], 2 * math.pi * draws[2]
    if dimensions == 2:
        return _from_angle(first)
    a, b = (1 - share).sqrt(), share.sqrt()
    quaternion = [a * first.sin(), a * first.cos(), b * second.sin(), b * second.cos()]
    return _from_quaternion(torch.stack(quaternion, dim=1))


def best_rotation(points: Tensor, targets: Tensor) -> Tensor:
    """Find the rotations [B,D,D] that bring centred `points` nearest to `targets`, both [B,D,P].

    The usual way is an SVD, which waits for the device, has no ONNX operator, and has no finite
    gradient for symmetric shapes. Horn's way (1987) gives the same rotation without those faults.
    """
    covariance = points @ targets.transpose(1, 2)
    if points.shape[1] == 2:
        xx, xy, yx, yy = covariance.flatten(1).unbind(1)
        return _from_angle(torch.atan2(xy - yx, xx + yy + 1e-12))
    xx, xy, xz, yx, yy, yz, zx, zy, zz = covariance.flatten(1).unbind(1)
    # For a quaternion q, the turned points' dot product with the targets is q @ agreement @ q.
    agreement = _matrices(
        [xx + yy + zz, yz - zy, zx - xz, xy - yx],
        [yz - zy, xx - yy - zz, xy + yx, zx + xz],
        [zx - xz, xy + yx, yy - xx - zz, yz + zy],
        [xy - yx, zx + xz, yz + zy, zz - xx - yy],
    )
    return _from_quaternion(_leading_eigenvector(agreement))


def _leading_eigenvector(symmetric: Tensor) -> Tensor:
    """Give the eigenvector [B,n] of each matrix's [B,n,n] largest eigenvalue.

    Once no eigenvalue is negative, each squaring lets the largest outgrow the others. In the end,
    every column is a multiple of its eigenvector, and the longest is the most exact.
    """
    identity = torch.eye(symmetric.shape[1], device=symmetric.device)
    power = symmetric + (symmetric.norm(dim=(1, 2), keepdim=True) + 1e-12) * identity
    for _ in range(_SQUARINGS):
        power = power / power.norm(dim=(1, 2), keepdim=True)
        power = power @ power
    longest = power.norm(dim=1, keepdim=True).argmax(2, keepdim=True)  # [B,1,1]
    return F.normalize(power.gather(2, longest.expand(-1, power.shape[1], 1))[..., 0], dim=1)


def degrees_between(first: Tensor, second: Tensor) -> Tensor:
    """Give the angle [B] of the turn that leads from each rotation [B,D,D] to the other."""
    distance = (first - second).norm(dim=(1, 2))  # which is sqrt(8) * sin(angle / 2)
    return 2 * (distance / math.sqrt(8)).clamp(max=1).asin().rad2deg()
