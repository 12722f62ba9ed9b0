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


def doubt(message: str, aside: str = "") -> None:
    """Warn of a doubtful reading. The message gives the cause, and the key that settles it.

    `aside` is said but not kept, which suits a path that only this machine has.
    """
    kept = _kept.get()
    if kept is not None:
        if message in kept:
            return
        kept.append(message)
    log.warning(f"{message} {aside}".rstrip())


@contextmanager
def keeping_doubts(kept: list[str]) -> Iterator[None]:
    """Add to `kept` each doubt that is raised meanwhile in this thread."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the warnings on how data is read: they were given before, or this reading is a trial."""
    loggers = [logging.getLogger(__package__), logging.getLogger("capsctl.files")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with keeping_doubts([]):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
