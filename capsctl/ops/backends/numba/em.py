"""EM routing's M-step and distances, with a vector of windows in place of each number.

One parent's votes are made at a time, and made again for the backward pass. For V vectors of L
windows: poses [V,N,4,4,L], weight [N,J,4,4], shift [N,16], shares and distance [V,J,N,L], and mean
and variance [V,J,16,L]. `em_blocked.reference_fitter` has the equations.
"""

from torch import Tensor

from capsctl.ops.backends.numba.lanes import (
    Array,
    inline,
    load,
    repeat,
    store,
    swapped,
    total,
)
from capsctl.ops.backends.numba.launch import empty, from_lanes, loop, scratch, to_lanes
from capsctl.ops.backends.numba.products import multiply, sums


@inline
def _vote(votes: Array, poses: Array, weight: Array, shift: Array) -> None:
    """One parent's votes [N,16,L], by its weight [N,4,4]."""
    for n in range(len(votes)):
        for column in range(4):
            found = sums(4, weight[n], poses[n, :4, column], 0)
            for row in range(4):
                h = 4 * row + column
                store(votes, (n, h), found[row] + shift[n, h])


@loop
def _fit(
    task: int, thread: int, mean: Array, variance: Array, distance: Array, with_distance: int,
    poses: Array, weight: Array, shift: Array, shares: Array, floor: Array, all_votes: Array,
    all_precisions: Array,
) -> None:  # fmt: skip
    v, j = divmod(task, weight.shape[1])
    votes, precision = all_votes[thread], all_precisions[thread]
    _vote(votes, poses[v], weight[:, j], shift)
    multiply(4, mean[v, j], swapped(votes), shares[v, j], False)
    for n in range(len(votes)):
        for h in range(16):
            deviation = load(votes, (n, h)) - load(mean, (v, j, h))
            store(votes, (n, h), deviation * deviation)
    multiply(4, variance[v, j], swapped(votes), shares[v, j], False)
    for h in range(16):
        store(variance, (v, j, h), load(variance, (v, j, h)) + floor[0])
        store(precision, (h,), 1 / load(variance, (v, j, h)))
    if with_distance:
        multiply(4, distance[v, j], votes, precision, False)


@loop
def _gradients(
    v: int, thread: int, dposes: Array, dweight: Array, dshares: Array,
    dmean: Array, dvariance: Array, ddistance: Array, mean: Array, variance: Array,
    poses: Array, weight: Array, shift: Array, shares: Array, all_votes: Array, all_work: Array,
) -> None:  # fmt: skip
    votes, work = all_votes[thread], all_work[thread]
    dspread, dcentre, pull, dvote = work[0], work[1], work[2], work[3]  # each [16,L]
    for j in range(weight.shape[1]):
        _vote(votes, poses[v], weight[:, j], shift)
        for h in range(16):  # the votes become deviations
            centre, precision = load(mean, (v, j, h)), 1 / load(variance, (v, j, h))
            by_share = by_distance = squares = repeat(0)
            for n in range(len(votes)):
                deviation = load(votes, (n, h)) - centre
                store(votes, (n, h), deviation)
                pulled = deviation * load(ddistance, (v, j, n))
                by_share += deviation * load(shares, (v, j, n))
                by_distance += pulled
                squares += pulled * deviation
            spread = load(dvariance, (v, j, h)) - squares * precision * precision
            moved = 2 * (by_distance * precision + by_share * spread)
            store(dspread, (h,), spread)
            store(dcentre, (h,), load(dmean, (v, j, h)) - moved)
            store(pull, (h,), 2 * precision)
        for n in range(len(votes)):
            share, far, dshare = load(shares, (v, j, n)), load(ddistance, (v, j, n)), repeat(0)
            for h in range(16):
                deviation, shifted = load(votes, (n, h)), load(dcentre, (h,))
                scaled = deviation * load(dspread, (h,))
                dshare += (deviation + load(mean, (v, j, h))) * shifted + deviation * scaled
                through_fit = share * (shifted + scaled + scaled)
                store(dvote, (h,), through_fit + far * deviation * load(pull, (h,)))
            store(dshares, (v, j, n), dshare)
            for k in range(4):
                multiply(4, dposes[v, n, :4, k], weight[n, j, :4, :4].T, dvote[k:16:4], j > 0)
                found = sums(4, poses[v, n, :4, :4], dvote[4 * k : 4 * k + 4], 0)
                for column in range(4):
                    dweight[v, n, j, k, column] = total(found[column])


def _inputs(poses: Tensor, weight: Tensor, shares: Tensor, shift: Tensor | None) -> list[Tensor]:
    shift = weight.new_zeros(len(weight), 16) if shift is None else shift.reshape(len(weight), 16)
    return [to_lanes(poses), weight.unflatten(1, (-1, 4)), shift, to_lanes(shares.transpose(0, 1))]


def forward(
    poses: Tensor,
    weight: Tensor,
    shares: Tensor,
    shift: Tensor | None,
    floor: float,
    with_distance: bool,
) -> list[Tensor]:
    """With the arguments and results of `em_blocked.OPERATOR`."""
    inputs, windows = _inputs(poses, weight, shares, shift), poses.shape[-1]
    vectors, parents, children, lanes = inputs[3].shape
    mean, variance = (empty(vectors, parents, 16, lanes) for _ in range(2))
    distance, work = empty(*inputs[3].shape), (scratch(children, 16), scratch(16))
    _fit(
        vectors * parents,
        mean,
        variance,
        distance,
        with_distance,
        *inputs,
        poses.new_full([1], floor),
        *work,
    )
    distance = (
        from_lanes(distance.transpose(1, 2), windows) if with_distance else poses.new_zeros(())
    )
    return [
        x.contiguous() for x in (from_lanes(mean, windows), from_lanes(variance, windows), distance)
    ]


def backward(
    grads: list[Tensor],
    saved: list[Tensor],
    poses: Tensor,
    weight: Tensor,
    shares: Tensor,
    shift: Tensor | None,
) -> list[Tensor]:
    """For the poses, the weight and the shares."""
    inputs, windows = _inputs(poses, weight, shares, shift), poses.shape[-1]
    ddistance = grads[2].expand_as(shares).transpose(0, 1)
    given = [*map(to_lanes, (*grads[:2], ddistance, saved[0])), to_lanes(saved[1], fill=1)]
    dposes, dshares = empty(*inputs[0].shape), empty(*inputs[3].shape)
    dweight, work = empty(len(dposes), *inputs[1].shape), (scratch(len(poses), 16), scratch(4, 16))
    _gradients(len(dposes), dposes, dweight, dshares, *given, *inputs, *work)
    dshares = from_lanes(dshares.transpose(1, 2), windows)
    return [from_lanes(dposes, windows), dweight.sum(0).flatten(1, 2), dshares]
