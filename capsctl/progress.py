"""Progress of long jobs, reported without knowing who shows it. Silent until a display is set."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: int, status: str = "") -> None: ...


Display = Callable[[str, int | None, int], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int | None, done: int) -> Iterator[Advance]:
    yield lambda amount, status="": None


_display: Display = _silent


def set_display(display: Display) -> None:
    global _display
    _display = display


def track(description: str, total: int | None, done: int = 0) -> AbstractContextManager[Advance]:
    """A context that gives a function to call with each amount of work done."""
    return _display(description, total, done)
