"""The matrix product that all the loops are made of, with its sums in registers."""

from capsctl.ops.backends.compiled.lanes import Array, Vector, inline, load, repeat, store


@inline
def sums(height: int, left: Array, right: Array, top: int) -> tuple[Vector, ...]:
    """Up to six rows of `left @ right`, from `top`. The last row repeats past the end.

    right [K,LANES]; left [M,K], or [M,K,LANES] for a matrix in each lane. `height` is a constant,
    so the compiler drops the tests.
    """
    last = len(left) - 1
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
    """out [M,LANES] = `left @ right`, or that added to it, `height` rows at a time."""
    top = 0
    while top < len(left):
        found = sums(height, left, right, top)
        for offset in range(height):
            row = top + offset
            if row < len(left):
                store(out, (row,), load(out, (row,)) + found[offset] if add else found[offset])
        top += height


@inline
def multiply_few(out: Array, left: Array, right: Array, add: bool) -> None:
    """For up to ten rows, of which none should be wasted."""
    if len(left) == 6:
        multiply(6, out, left, right, add)
    elif len(left) == 5 or len(left) > 8:
        multiply(5, out, left, right, add)
    else:
        multiply(4, out, left, right, add)
