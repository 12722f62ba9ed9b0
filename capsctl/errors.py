"""The errors that end a command with a message instead of a traceback."""

import difflib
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
    except Exception as error:
        if isinstance(error, UserError | RunError) or is_out_of_memory(error):
            raise
        raise UserError(
            f"{what[0].upper()}{what[1:]} failed: {type(error).__name__}: {first_line(error)}. "
            "--debug shows where."
        ) from error
