"""Progress of long jobs, reported without knowing who shows it. Silent until a display is set."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: int, status: str = "") -> None: ...


Display = Callable[[str, int | None, int], AbstractContextManager[Advance]]


@contextmanager
def silent(description: str, total: int | None, done: int) -> Iterator[Advance]:
    yield lambda amount, status="": None


_display: Display = silent


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    global _display
    earlier, _display = _display, display
    try:
        yield
    finally:
        _display = earlier


def track(description: str, total: int | None, done: int = 0) -> AbstractContextManager[Advance]:
    """A context that gives a function to call with each amount of work done."""
    return _display(description, total, done)
