"""Arithmetic on whole numbers that Python has no operator for."""


def divide_rounding_up(total: int, size: int) -> int:
    """Return how many groups of `size` it takes to hold `total` things."""
    return (total + size - 1) // size
