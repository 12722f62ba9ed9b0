"""The terminal: results on stdout; progress and warnings on stderr. Names stay plain text."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from capsctl import progress

# Rich is imported where it is used, so that a config error need not wait for it.
if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_SECONDS_BETWEEN_LINES = 10
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _Stderr:
    """A closed pipe or terminal must not keep a training from saving."""

    closed_on_us = False

    @property
    def _stream(self) -> IO[str]:
        return getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # a live bar wraps it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            self.closed_on_us = True

    def flush(self) -> None:
        self.write("")


_STDERR = _Stderr()


@cache
def _stderr() -> "Console":
    from rich.console import Console

    return Console(file=cast(IO[str], _STDERR), markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """With control characters spelt out, so that a file name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "") -> None:
    print(printable(text))


def notify(text: str, label: str = "", style: str = "") -> None:
    if not sys.stderr.isatty():
        _STDERR.write(f"{label}{printable(text)}\n")
        return
    from rich.text import Text

    _stderr().print(Text.assemble((label, style), printable(text)), soft_wrap=True)


def last_words(text: str, label: str = "") -> None:
    """Ctrl-C also ends a `| tee`, and the user must still see how to go on."""
    notify(text, label, "bold red")
    if _STDERR.closed_on_us:
        with suppress(OSError), Path("/dev/tty").open("w") as terminal:
            print(label + printable(text), file=terminal)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text, and the others are figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        side = "left" if number < left else "right"
        grid.add_column(Text(printable(name)), justify=side, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(grid)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        notify(record.getMessage(), label, "bold yellow")


@contextmanager
def attached(quiet: bool = False) -> Iterator[None]:
    """Show the package's messages and progress. `quiet` is for all processes but the first."""
    logger = logging.getLogger("capsctl")
    earlier = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    in_notebook = "ipykernel" in sys.modules
    display = _bar if sys.stderr.isatty() else partial(_lines, in_place=in_notebook)
    try:
        with progress.shown_by(progress.silent if quiet else display):
            yield
    finally:
        logger.handlers, logger.propagate = earlier[:2]
        logger.setLevel(earlier[2])


@contextmanager
def _bar(description: str, total: int | None, done: int) -> Iterator[progress.Advance]:
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeRemainingColumn,
    )
    from rich.text import Text

    class TwoLines(Progress):
        def get_renderables(self) -> Iterator["RenderableType"]:
            yield self.make_tasks_table(self.tasks)
            yield from (Text(t.fields["status"], "cyan") for t in self.tasks if t.fields["status"])

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    bar = TwoLines(
        *columns, console=_stderr(), transient=True, refresh_per_second=4, redirect_stdout=False
    )
    with bar:
        task = bar.add_task(description, total=total, completed=done, status="")
        yield lambda amount, status="": bar.update(task, advance=amount, status=status)


@contextmanager
def _lines(
    description: str, total: int | None, done: int, in_place: bool
) -> Iterator[progress.Advance]:
    """For logs: a plain line every so often, and one at the end of a job that has a status.

    A notebook is no terminal, but can rewrite one line `in_place`.
    """
    start = shown = time.monotonic()
    first, seconds_between = done, 0.5 if in_place else _SECONDS_BETWEEN_LINES

    def advance(amount: int, status: str = "") -> None:
        nonlocal done, shown
        done, now = done + amount, time.monotonic()
        if now - shown < seconds_between and not (status and done == total):
            return
        shown, count, left = now, f"{done:,}", ""
        if total:
            seconds = (now - start) * (total - done) / max(1, done - first)
            count, left = f"{done:,}/{total:,}", f"{timedelta(seconds=round(seconds))} left"
        line = "  ".join(filter(None, (description, count, status, left)))
        _STDERR.write(f"\r{line:<100}") if in_place else notify(line)

    try:
        yield advance
    finally:
        if in_place and shown != start:
            _STDERR.write("\n")
