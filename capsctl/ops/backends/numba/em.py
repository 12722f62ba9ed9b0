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
    """Write one parent's votes [N,16,L]: its weight [N,4,4] times the poses, plus the shift."""
    for n in range(len(votes)):
        for column in range(4):
            products = sums(4, weight[n], poses[n, :4, column], 0)
            for row in range(4):
                entry = 4 * row + column
                store(votes, (n, entry), products[row] + shift[n, entry])


@loop
def _fit(
    task: int, thread: int, mean: Array, variance: Array, distance: Array, with_distance: int,
    poses: Array, weight: Array, shift: Array, shares: Array, floor: Array, all_votes: Array,
    all_precisions: Array,
) -> None:  # fmt: skip
    """Fit one parent's Gaussian in one vector of windows, and measure its votes' distances."""
    v, j = divmod(task, weight.shape[1])
    votes, precision = all_votes[thread], all_precisions[thread]
    _vote(votes, poses[v], weight[:, j], shift)
    multiply(4, mean[v, j], swapped(votes), shares[v, j], False)
    for n in range(len(votes)):
        for entry in range(16):
            deviation = load(votes, (n, entry)) - load(mean, (v, j, entry))
            store(votes, (n, entry), deviation * deviation)  # the vote is no longer needed
    multiply(4, variance[v, j], swapped(votes), shares[v, j], False)
    for entry in range(16):
        store(variance, (v, j, entry), load(variance, (v, j, entry)) + floor[0])
        store(precision, (entry,), 1 / load(variance, (v, j, entry)))
    if with_distance:
        multiply(4, distance[v, j], votes, precision, False)


@loop
def _gradients(
    v: int, thread: int, dposes: Array, dweight: Array, dshares: Array,
    dmean: Array, dvariance: Array, ddistance: Array, mean: Array, variance: Array,
    poses: Array, weight: Array, shift: Array, shares: Array, all_votes: Array, all_work: Array,
) -> None:  # fmt: skip
    """Write the gradients for the vector of windows `v`, one parent after another."""
    votes, work = all_votes[thread], all_work[thread]
    dspread, dcentre, twice_precision, dvote = work[0], work[1], work[2], work[3]  # each [16,L]
    for j in range(weight.shape[1]):
        _vote(votes, poses[v], weight[:, j], shift)
        for entry in range(16):  # the votes become deviations
            centre = load(mean, (v, j, entry))
            precision = 1 / load(variance, (v, j, entry))
            # Three sums over the children, which the mean's and the variance's gradients need.
            by_share = by_distance = squares = repeat(0)
            for n in range(len(votes)):
                deviation = load(votes, (n, entry)) - centre
                store(votes, (n, entry), deviation)
                pulled = deviation * load(ddistance, (v, j, n))
                by_share += deviation * load(shares, (v, j, n))
                by_distance += pulled
                squares += pulled * deviation
            spread = load(dvariance, (v, j, entry)) - squares * precision * precision
            through_deviations = 2 * (by_distance * precision + by_share * spread)
            store(dspread, (entry,), spread)
            store(dcentre, (entry,), load(dmean, (v, j, entry)) - through_deviations)
            store(twice_precision, (entry,), 2 * precision)
        for n in range(len(votes)):
            share = load(shares, (v, j, n))
            dsquared = load(ddistance, (v, j, n))
            dshare = repeat(0)
            for entry in range(16):
                deviation, dcentre_entry = load(votes, (n, entry)), load(dcentre, (entry,))
                scaled = deviation * load(dspread, (entry,))
                dshare += (
                    deviation + load(mean, (v, j, entry))
                ) * dcentre_entry + deviation * scaled
                through_fit = share * (dcentre_entry + scaled + scaled)
                through_distance = dsquared * deviation * load(twice_precision, (entry,))
                store(dvote, (entry,), through_fit + through_distance)
            store(dshares, (v, j, n), dshare)
            for k in range(4):  # through vote = weight @ pose
                multiply(4, dposes[v, n, :4, k], weight[n, j, :4, :4].T, dvote[k:16:4], j > 0)
                products = sums(4, poses[v, n, :4, :4], dvote[4 * k : 4 * k + 4], 0)
                for column in range(4):
                    dweight[v, n, j, k, column] = total(products[column])


def _in_lanes(poses: Tensor, weight: Tensor, shares: Tensor, shift: Tensor | None) -> list[Tensor]:
    """Return the poses, the weight, the shift and the shares, laid out as the loops take them."""
    children = len(weight)
    shift = weight.new_zeros(children, 16) if shift is None else shift.reshape(children, 16)
    return [to_lanes(poses), weight.unflatten(1, (-1, 4)), shift, to_lanes(shares.transpose(0, 1))]


def forward(
    poses: Tensor,
    weight: Tensor,
    shares: Tensor,
    shift: Tensor | None,
    floor: float,
    with_distance: bool,
) -> list[Tensor]:
    """Do the M-step, with the arguments and results of `em_blocked.OPERATOR`."""
    windows = poses.shape[-1]
    poses, weight, shift, shares = _in_lanes(poses, weight, shares, shift)
    vectors, parents, children, lanes = shares.shape
    mean = empty(vectors, parents, 16, lanes)
    variance = empty(vectors, parents, 16, lanes)
    distance = empty(*shares.shape)
    _fit(
        vectors * parents, mean, variance, distance, with_distance,
        poses, weight, shift, shares, poses.new_full([1], floor),
        scratch(children, 16), scratch(16),
    )  # fmt: skip
    if with_distance:
        distance = from_lanes(distance.transpose(1, 2), windows)
    else:
        distance = poses.new_zeros(())
    results = from_lanes(mean, windows), from_lanes(variance, windows), distance
    return [result.contiguous() for result in results]


def backward(
    grads: list[Tensor],
    saved: list[Tensor],
    poses: Tensor,
    weight: Tensor,
    shares: Tensor,
    shift: Tensor | None,
) -> list[Tensor]:
    """Return the gradients of the poses, the weight and the shares."""
    children, windows = len(poses), poses.shape[-1]
    dmean, dvariance = to_lanes(grads[0]), to_lanes(grads[1])
    ddistance = to_lanes(grads[2].expand_as(shares).transpose(0, 1))  # a scalar, if none was asked
    mean = to_lanes(saved[0])
    variance = to_lanes(saved[1], fill=1)  # the unused lanes must not divide by zero
    poses, weight, shift, shares = _in_lanes(poses, weight, shares, shift)

    vectors = len(poses)
    dposes = empty(*poses.shape)
    dweight = empty(vectors, *weight.shape)  # each task has its own, and they are added up after
    dshares = empty(*shares.shape)
    _gradients(
        vectors, dposes, dweight, dshares, dmean, dvariance, ddistance, mean, variance,
        poses, weight, shift, shares, scratch(children, 16), scratch(4, 16),
    )  # fmt: skip
    dshares = from_lanes(dshares.transpose(1, 2), windows)
    return [from_lanes(dposes, windows), dweight.sum(0).flatten(1, 2), dshares]
