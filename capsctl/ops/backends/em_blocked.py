"""`em_routing.reference_fitter` without stored votes, and with a written backward pass.

A parent's Gaussian depends on its own window alone. So the votes of a few windows are made, used
while they are in the cache, and made again for the backward pass.

poses [N,4,4,X], weight [N,J*4,4], shares [N,J,X], votes [N,J,16,x] for a block of x windows.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_BLOCK_VOTES = 1 << 19
_FEWEST_WINDOWS = 32  # shorter runs would not vectorise


def _blocks(
    poses: Tensor, weight: Tensor, shift: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each block's place, its poses [N,4,4*x] and its votes."""
    children, windows = len(poses), poses.shape[-1]
    size = max(1, _BLOCK_VOTES // (weight.numel() * _FEWEST_WINDOWS)) * _FEWEST_WINDOWS
    size = windows if poses.is_meta else size
    for start in range(0, windows, size):
        block = slice(start, start + size)
        own = poses[..., block].flatten(2)
        votes = torch.bmm(weight, own).view(children, weight.shape[1] // 4, 16, -1)
        yield block, own, votes if shift is None else votes.add_(shift)


class _Fit(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        poses: Tensor,
        weight: Tensor,
        shares: Tensor,
        shift: Tensor | None,
        floor: float,
        with_distance: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        mean = poses.new_empty(shares.shape[1], 16, poses.shape[-1])
        variance = torch.empty_like(mean)
        distance = torch.empty_like(shares) if with_distance else shares.new_zeros(())
        for block, _, votes in _blocks(poses, weight, shift):
            share = shares[:, :, None, block].contiguous()
            scratch = votes * share
            mean[..., block] = centre = scratch.sum(0)
            squares = votes.sub_(centre).square_()
            variance[..., block] = spread = torch.mul(squares, share, out=scratch).sum(0) + floor
            if with_distance:
                distance[..., block] = squares.mul_(spread.reciprocal()).sum(2)
        ctx.save_for_backward(poses, weight, shares, shift, mean, variance)
        ctx.with_distance = with_distance
        return mean, variance, distance

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, dmean: Tensor, dvariance: Tensor, ddistance: Tensor
    ) -> tuple[Tensor | None, ...]:
        poses, weight, shares, shift, mean, variance = ctx.saved_tensors
        dposes, dweight = torch.empty_like(poses), torch.zeros_like(weight)
        dshares = torch.empty_like(shares)
        for block, own, votes in _blocks(poses, weight, shift):
            share = shares[:, :, None, block].contiguous()
            centre, dspread = mean[..., block].contiguous(), dvariance[..., block].contiguous()
            deviations = votes.sub_(centre)
            if ctx.with_distance:
                precision = variance[..., block].reciprocal()
                pull = deviations * ddistance[:, :, None, block].contiguous()
                scratch = pull * deviations
                dspread = dspread - scratch.sum(0) * precision.square()
                pull.mul_(2 * precision)
                scaled = torch.mul(deviations, dspread, out=scratch)
                dvotes = pull.addcmul_(scaled, share, value=2)
            else:
                scaled = deviations * dspread
                dvotes = scaled * (2 * share)
            dcentre = dmean[..., block] - dvotes.sum(0)
            dvotes.addcmul_(share, dcentre)
            # The sum of vote * dcentre + deviation^2 * dspread, with vote = deviation + centre.
            dshares[..., block] = scaled.add_(dcentre).mul_(deviations).sum(2) + (
                centre * dcentre
            ).sum(1)
            dvotes = dvotes.view(len(poses), weight.shape[1], -1)
            dposes[..., block] = torch.bmm(weight.mT, dvotes).unflatten(2, (4, -1))
            dweight.baddbmm_(dvotes, own.mT)
        return dposes, dweight, dshares, None, None, None


def fitter(
    poses: Tensor, weight: Tensor, shift: Tensor | None, floor: float
) -> Callable[[Tensor, bool], tuple[Tensor, Tensor, Tensor]]:
    return lambda shares, with_distance: _Fit.apply(
        poses, weight, shares, shift, floor, with_distance
    )
