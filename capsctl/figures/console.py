"""What the terminal shows: results go to stdout, and progress and warnings to stderr.

Names from the user's files are always plain text, and never markup.
"""

import logging
import math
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
    """Writes to stderr and survives its closing, which must not keep a training from saving."""

    is_broken = False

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
            self.is_broken = True

    def flush(self) -> None:
        self.write("")


_STDERR = _Stderr()


@cache
def _stderr() -> "Console":
    from rich.console import Console

    return Console(file=cast(IO[str], _STDERR), markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Spell out control characters, so that a file name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "") -> None:
    """Print a result on stdout."""
    print(printable(text))


def notify(text: str, label: str = "", style: str = "") -> None:
    """Print a message on stderr. In a terminal, its `label` has this Rich `style`."""
    if not sys.stderr.isatty():
        _STDERR.write(f"{label}{printable(text)}\n")
        return
    from rich.text import Text

    _stderr().print(Text.assemble((label, style), printable(text)), soft_wrap=True)


def final_message(text: str, label: str = "") -> None:
    """Print the message that ends the program, straight to the terminal if stderr is closed.

    Ctrl-C also ends a `| tee`, and the user must still see how to go on.
    """
    notify(text, label, "bold red")
    if _STDERR.is_broken:
        with suppress(OSError), Path("/dev/tty").open("w") as terminal:
            print(label + printable(text), file=terminal)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print a table whose first `left` columns are text, and whose others are figures."""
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
    """Shows the package's log messages on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        notify(record.getMessage(), label, "bold yellow")


@contextmanager
def attached(quiet: bool = False) -> Iterator[None]:
    """Show the package's messages and progress. `quiet` is for all processes but the first."""
    logger = logging.getLogger("capsctl")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    try:
        with progress.shown_by(progress.silent if quiet else _progress_display()):
            yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


def _progress_display() -> progress.Display:
    """Choose a bar for a terminal, and plain lines for a log or a notebook."""
    if sys.stderr.isatty():
        return _bar
    return partial(_lines, in_place="ipykernel" in sys.modules)


@contextmanager
def _bar(description: str, total: int | None, done: int) -> Iterator[progress.Advance]:
    """Show a job's progress as a bar, with its status on a second line."""
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        Task,
        TextColumn,
        TimeRemainingColumn,
    )
    from rich.text import Text

    class TwoLines(Progress):
        def get_renderables(self) -> Iterator["RenderableType"]:
            yield self.make_tasks_table(self.tasks)
            for task in self.tasks:
                if task.fields["status"]:
                    yield Text(task.fields["status"], "cyan")

    class TimeLeft(TimeRemainingColumn):
        def render(self, task: Task) -> Text:
            if (seconds := task.fields["seconds_left"]) is None:
                return super().render(task)
            return Text(_clock(seconds), "progress.remaining")

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeLeft(),
        TextColumn("left"),
    )
    bar = TwoLines(
        *columns, console=_stderr(), transient=True, refresh_per_second=4, redirect_stdout=False
    )
    with bar:
        task = bar.add_task(description, total=total, completed=done, status="", seconds_left=None)

        def advance(amount: int, status: str = "", seconds_left: float | None = None) -> None:
            bar.update(task, advance=amount, status=status, seconds_left=seconds_left)

        yield advance


def _clock(seconds: float) -> str:
    """Write a time as 0:01:30. An infinite one is not known."""
    return "-:--:--" if seconds == math.inf else str(timedelta(seconds=round(seconds)))


@contextmanager
def _lines(
    description: str, total: int | None, done: int, in_place: bool
) -> Iterator[progress.Advance]:
    """Show a job's progress as a plain line every so often, and at its end if it has a status.

    A notebook is no terminal, but can rewrite one line `in_place`.
    """
    start = shown_at = time.monotonic()
    done_at_start = done
    seconds_between = 0.5 if in_place else _SECONDS_BETWEEN_LINES

    def advance(amount: int, status: str = "", seconds_left: float | None = None) -> None:
        nonlocal done, shown_at
        done += amount
        now = time.monotonic()
        is_final_status = status and done == total
        if now - shown_at < seconds_between and not is_final_status:
            return
        shown_at = now
        count = f"{done:,}/{total:,}" if total else f"{done:,}"
        if seconds_left is None and total:
            seconds_left = (now - start) * (total - done) / max(1, done - done_at_start)
        left = "" if seconds_left in (None, math.inf) else f"{_clock(seconds_left or 0)} left"
        line = "  ".join(part for part in (description, count, status, left) if part)
        if in_place:
            _STDERR.write(f"\r{line:<100}")
        else:
            notify(line)

    try:
        yield advance
    finally:
        if in_place and shown_at != start:
            _STDERR.write("\n")
