"""Progress of long jobs, reported without knowing who shows it. Silent until a display is set."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol


class Advance(Protocol):
    """The function that a job calls with each `amount` of work done, and perhaps a new status.

    A job whose units take unequal times also gives its `seconds_left`: infinity if it cannot tell.
    """

    def __call__(
        self, amount: int, status: str = "", seconds_left: float | None = None
    ) -> None: ...


# A display is called like `track`, once for each job.
Display = Callable[[str, int | None, int], AbstractContextManager[Advance]]


@contextmanager
def silent(description: str, total: int | None, done: int) -> Iterator[Advance]:
    """Show nothing. This is the display until `shown_by` sets another."""
    yield lambda amount, status="", seconds_left=None: None


_display: Display = silent


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Show the progress of every job inside the block with this display."""
    global _display
    earlier, _display = _display, display
    try:
        yield
    finally:
        _display = earlier


def track(description: str, total: int | None, done: int = 0) -> AbstractContextManager[Advance]:
    """Start reporting a job of `total` units, of which some may be `done` already.

    The context gives a function to call with each further amount. A `total` of None means unknown.
    """
    return _display(description, total, done)
