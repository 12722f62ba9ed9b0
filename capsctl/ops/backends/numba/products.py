"""The matrix product that all the loops are made of, with its sums in registers."""

from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.numba.lanes import Array, Vector, inline, load, repeat, store


@inline
def sums(height: int, left: Array, right: Array, top: int) -> tuple[Vector, ...]:
    """Return `height` rows of `left @ right`, from row `top`, as the first of six vectors.

    `right` is [K,L]. `left` is [M,K], or [M,K,L] for another matrix in each lane. Past the end of
    `left`, its last row repeats. `height` must be a constant, so that the compiler drops the tests.
    """
    last = len(left) - 1
    # Six separate names, as the compiler would keep a list or an array in memory.
    s0 = s1 = s2 = s3 = s4 = s5 = repeat(0)
    for k in range(len(right)):
        x = load(right, (k,))
        s0 += load(left, (top, k)) * x
        if height > 1:
            s1 += load(left, (min(top + 1, last), k)) * x
        if height > 2:
            s2 += load(left, (min(top + 2, last), k)) * x
        if height > 3:
            s3 += load(left, (min(top + 3, last), k)) * x
        if height > 4:
            s4 += load(left, (min(top + 4, last), k)) * x
        if height > 5:
            s5 += load(left, (min(top + 5, last), k)) * x
    return s0, s1, s2, s3, s4, s5


@inline
def multiply(height: int, out: Array, left: Array, right: Array, add: bool) -> None:
    """Write `left @ right` to `out` [M,L], or `add` it there, `height` rows at a time."""
    top = 0
    while top < len(left):
        rows = sums(height, left, right, top)
        for offset in range(height):
            row = top + offset
            if row < len(left):
                if add:
                    store(out, (row,), load(out, (row,)) + rows[offset])
                else:
                    store(out, (row,), rows[offset])
        top += height


_MOST_HELD_ROWS = 10


def with_zeros_after(matrix: Tensor) -> Array:
    """Return a matrix as an array whose rows are followed by zeros in memory.

    `multiply_small` needs such a `left`, as it may read past the end of a row.
    """
    columns = matrix.shape[1]
    padded = F.pad(matrix, (0, _MOST_HELD_ROWS - columns)).contiguous().numpy()
    return padded[:, :columns]


@inline
def _row(right: Array, k: int) -> Vector:
    """Read row k of `right`, or its last row if it has fewer."""
    return load(right, (min(k, len(right) - 1),))


@inline
def _multiply_held(width: int, out: Array, left: Array, right: Array, add: bool) -> None:
    """Do `multiply_small`'s work as if `right` had `width` rows, which must be a constant."""
    held = (
        _row(right, 0), _row(right, 1), _row(right, 2), _row(right, 3), _row(right, 4),
        _row(right, 5), _row(right, 6), _row(right, 7), _row(right, 8), _row(right, 9),
    )  # fmt: skip
    if left.strides[1] == 4:  # always, but the compiler must know it
        for row in range(len(out)):
            # Two sums take turns, so that an addition need not wait for the one before.
            one = load(out, (row,)) if add else repeat(0)
            other = repeat(0)
            for k in range(width):
                one, other = other, one + held[k] * left[row, k]
            store(out, (row,), one + other)


@inline
def multiply_small(out: Array, left: Array, right: Array, add: bool) -> None:
    """Do as `multiply`, for a `right` of up to ten rows, which then stay in registers."""
    if len(right) > 8:
        _multiply_held(10, out, left, right, add)
    elif len(right) > 6:
        _multiply_held(8, out, left, right, add)
    elif len(right) > 3:
        _multiply_held(6, out, left, right, add)
    else:
        _multiply_held(3, out, left, right, add)
