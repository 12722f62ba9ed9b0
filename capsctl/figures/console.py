"""The terminal: results on stdout; progress and warnings on stderr. Names stay plain text."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING

from capsctl import progress

# Rich is imported where it is used, so that a config error need not wait for it.
if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_SECONDS_BETWEEN_LINES = 10
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@cache
def _stderr() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """With control characters spelt out, so that a file name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "") -> None:
    print(printable(text))


def notify(text: str, label: str = "", style: str = "") -> None:
    if not sys.stderr.isatty():
        print(label + printable(text), file=sys.stderr)
        return
    from rich.text import Text

    _stderr().print(Text.assemble((label, style), printable(text)), soft_wrap=True)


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


def attach(quiet: bool = False) -> None:
    """Show the package's messages and progress. `quiet` is for all processes but the first."""
    logger = logging.getLogger("capsctl")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    if not quiet:
        progress.set_display(_bar if sys.stderr.isatty() else _lines)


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
def _lines(description: str, total: int | None, done: int) -> Iterator[progress.Advance]:
    """For logs: a plain line every so often, and one at the end of a job that has a status."""
    start = shown = time.monotonic()
    first = done

    def advance(amount: int, status: str = "") -> None:
        nonlocal done, shown
        done, now = done + amount, time.monotonic()
        if now - shown < _SECONDS_BETWEEN_LINES and not (status and done == total):
            return
        shown, count, left = now, f"{done:,}", ""
        if total:
            seconds = (now - start) * (total - done) / max(1, done - first)
            count, left = f"{done:,}/{total:,}", f"{timedelta(seconds=round(seconds))} left"
        notify("  ".join(filter(None, (description, count, status, left))))

    yield advance
