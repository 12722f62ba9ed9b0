"""The errors that end a command with a message instead of a traceback."""

import difflib
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A bad argument, config or input file. The message gives the cause and the remedy."""


class RunError(Exception):
    """A failure while running, such as a full disk or a loss that is not finite."""


class Stopped(BaseException):
    """A signal ended the command. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal_number: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number  # as shells report it


def suggest(word: str, options: Iterable[str]) -> str:
    """Return a sentence that names the option nearest to `word`, or lists all if none is near."""
    names = sorted(options)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {some_of(names, 40)}."


def some_of(items: Iterable[object], most: int = 5) -> str:
    """Return the first `most` items with commas between them, and a count of the rest."""
    names = [str(item) for item in items]
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Write a count with its noun, as in "1 image" and "2,000 images".

    `plural` is for where an s does not make it, as in `counted(n, "image is", "images are")`.
    """
    return f"1 {singular}" if count == 1 else f"{count:,} {plural or singular + 's'}"


def first_line(error: BaseException) -> str:
    """Return a library's error as a short phrase, to put inside one of our messages."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error means that memory ran out. PyTorch often says so only in words."""
    text = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text


@contextmanager
def plugin_code(what: str) -> Iterator[None]:
    """Turn a failure inside the block into a `UserError` that names the plug-in.

    `what` names it, as in "the router 'mine'".
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, UserError | RunError) or is_out_of_memory(error):
            raise
        raise UserError(
            f"{what[0].upper()}{what[1:]} failed: {plugin_failure(error)}. --debug shows where."
        ) from error


@contextmanager
def exits_refused() -> Iterator[None]:
    """Turn a `sys.exit` inside the block into a `UserError` that says who called it.

    capsctl's own work never exits, so the caller is a plug-in. A `sys.exit(0)` there would end a
    command halfway, without a word and with the status of success.
    """
    try:
        yield
    except SystemExit as error:
        if isinstance(error.__context__, BrokenPipeError):  # Rich exits if nobody reads its output
            raise
        raise UserError(
            f"A plug-in ended the work early: {plugin_failure(error)}. --debug shows where."
        ) from error


def plugin_failure(error: BaseException) -> str:
    """Return a phrase that says how a plug-in's code failed."""
    if not isinstance(error, SystemExit):
        return f"{type(error).__name__}: {first_line(error)}"
    # The culprit is the last caller outside the standard library, where `exit` and argparse lie.
    place = "it"
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in sys.stdlib_module_names:
            place = f"line {line} of {frame.f_code.co_filename}"
    return f"{place} called sys.exit({error.code!r}), where it should return or raise an exception"
