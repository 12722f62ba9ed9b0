"""Warnings that the data may have been misread, so that a score on it may mislead.

A warning at the start of a long training scrolls out of sight. So a doubt is also kept in the run's
`DataSpec`, from where it reaches `results.json` and is repeated beside the final score.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_kept: ContextVar[list[str] | None] = ContextVar("doubts", default=None)


def doubt(message: str) -> None:
    """Warn of a doubtful reading. The message gives the cause, and the key that settles it."""
    kept = _kept.get()
    if kept is not None:
        if message in kept:
            return
        kept.append(message)
    log.warning(message)


@contextmanager
def keeping_doubts(kept: list[str]) -> Iterator[None]:
    """Add to `kept` each doubt that is raised meanwhile in this thread."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
