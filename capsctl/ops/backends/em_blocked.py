"""EM routing's M-step without stored votes, and `reference_fitter`, which stores them.

A parent's Gaussian depends on its own window alone. So the votes of a few windows are made, used
while they are in the cache, and made again for the backward pass.

poses [N,4,4,X], weight [N,J*4,4], shares [N,J,X], votes [N,J,16,x] for a block of x windows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from capsctl.ops.backends.operator import Tensors, define_operator

_BLOCK_VOTES = 1 << 19  # the numbers in one block's votes on a CPU, to fit its cache
_FEWEST_WINDOWS = 32  # shorter runs would not vectorise
_DEVICE_BLOCK_VOTES = 1 << 26  # the same on a GPU, which needs far more to be kept busy

# An M-step: `reference_fitter` says what it takes and gives.
Fit = Callable[[Tensor, bool], Sequence[Tensor]]


def _blocks(
    poses: Tensor, weight: Tensor, shift: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each block of windows: its slice of X, its poses [N,4,4*x], and its votes."""
    children, windows = len(poses), poses.shape[-1]
    budget = _BLOCK_VOTES if poses.is_cpu else _DEVICE_BLOCK_VOTES
    size = max(1, budget // (weight.numel() * _FEWEST_WINDOWS)) * _FEWEST_WINDOWS
    for start in range(0, windows, size):
        block = slice(start, start + size)
        block_poses = poses[..., block].flatten(2)
        votes = torch.bmm(weight, block_poses).view(children, weight.shape[1] // 4, 16, -1)
        yield block, block_poses, votes if shift is None else votes.add_(shift)


def _empty_outputs(poses: Tensor, weight: Tensor, shares: Tensor, *rest: Any) -> Tensors:
    """Allocate the mean, the variance and the distances, which are a scalar if not asked for."""
    with_distance = rest[-1]
    mean = poses.new_empty(shares.shape[1], 16, poses.shape[-1])
    distance = torch.empty_like(shares) if with_distance else shares.new_zeros(())
    return [mean, torch.empty_like(mean), distance]


def _forward(*inputs: Any) -> Tensors:
    """Do the M-step a block at a time, working in place on that block's votes."""
    poses, weight, shares, shift, floor, with_distance = inputs
    mean, variance, distance = _empty_outputs(*inputs)
    for block, _, votes in _blocks(poses, weight, shift):
        share = shares[:, :, None, block].contiguous()
        scratch = votes * share
        centre = scratch.sum(0)
        mean[..., block] = centre
        squares = votes.sub_(centre).square_()
        spread = torch.mul(squares, share, out=scratch).sum(0) + floor
        variance[..., block] = spread
        if with_distance:
            distance[..., block] = squares.mul_(spread.reciprocal()).sum(2)
    return [mean, variance, distance]


def _backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> Tensors:
    """Return the gradients of the poses, the weight and the shares. `dx` is that of `x`."""
    poses, weight, shares, shift, _, with_distance = inputs
    dmean, dvariance, ddistance = grads
    mean, variance, _ = saved
    dposes = torch.empty_like(poses)
    dweight = torch.zeros_like(weight)
    dshares = torch.empty_like(shares)
    for block, block_poses, votes in _blocks(poses, weight, shift):
        share = shares[:, :, None, block].contiguous()
        centre = mean[..., block].contiguous()
        dspread = dvariance[..., block].contiguous()
        deviations = votes.sub_(centre)
        # First, what reaches the deviations through the distances and the variance.
        if with_distance:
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
        # Then, what reaches the votes through the mean, which every deviation depends on.
        dcentre = dmean[..., block] - dvotes.sum(0)
        dvotes.addcmul_(share, dcentre)
        # A share's gradient is the sum of vote * dcentre + deviation^2 * dspread,
        # with vote = deviation + centre.
        spread_part = scaled.add_(dcentre).mul_(deviations).sum(2)
        dshares[..., block] = spread_part + (centre * dcentre).sum(1)
        # Last, through votes = weight @ poses.
        dvotes = dvotes.view(len(poses), weight.shape[1], -1)
        dposes[..., block] = torch.bmm(weight.mT, dvotes).unflatten(2, (4, -1))
        dweight.baddbmm_(dvotes, block_poses.mT)
    return [dposes, dweight, dshares]


def reference_fitter(poses: Tensor, weight: Tensor, shift: Tensor | None, floor: float) -> Fit:
    """Compute all the votes, and return a function that does one M-step with them.

    That function takes the children's shares [N,J,X], which sum to 1 for each parent, and whether
    distances are wanted. It gives each parent's mean and variance [J,16,X], and each vote's squared
    Mahalanobis distance [N,J,X]. `shift` is added to the votes, and `floor` to the variances.
    """
    votes = (weight @ poses.flatten(2)).view(len(poses), weight.shape[1] // 4, 16, -1)
    if shift is not None:
        votes = votes + shift

    def fit(shares: Tensor, with_distance: bool) -> tuple[Tensor, Tensor, Tensor]:
        mean = (shares[:, :, None] * votes).sum(0)
        squares = (votes - mean).square()
        variance = (shares[:, :, None] * squares).sum(0) + floor
        distance = (squares / variance).sum(2) if with_distance else shares.new_zeros(())
        return mean, variance, distance

    return fit


def _reference(*inputs: Any) -> Sequence[Tensor]:
    """Run the reference M-step on the arguments of an operator from `define_fit`."""
    poses, weight, shares, shift, floor, with_distance = inputs
    return reference_fitter(poses, weight, shift, floor)(shares, with_distance)


def define_fit(name: str, forward: Any, backward: Any) -> Callable[..., Tensors]:
    """Make a PyTorch operator of one kernel's forward and backward pass of the M-step."""
    return define_operator(
        name,
        "Tensor poses, Tensor weight, Tensor shares, Tensor? shift, float floor, bool distance",
        forward=forward,
        shapes=_empty_outputs,
        backward=backward,
        reference=_reference,
        results=3,
        saved_from=0,
    )


OPERATOR = define_fit("blocked_em_fit", _forward, _backward)


def fitter(
    poses: Tensor,
    weight: Tensor,
    shift: Tensor | None,
    floor: float,
    operator: Callable[..., Tensors] = OPERATOR,
) -> Fit:
    """Return the same function as `reference_fitter`, but one that runs a tuned `operator`.

    `shift` is taken for a constant, and gets no gradient.
    """
    shift = None if shift is None else shift.detach()
    return lambda shares, distance: operator(poses, weight, shares, shift, floor, distance)
