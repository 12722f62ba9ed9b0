"""Lets the code that reads labels, splits and groups speak of signals.

That code serves every kind of input, and its several hundred messages say "image".
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from capsctl.errors import UserError

# The word alone, and not as a part of a path, a key or a quoted name.
_IMAGE = re.compile(r"(?<![\w/'.=-])([Aa]n )?([Ii])mage(s?)(?![\w/=-]|\.\w)")


def of_signals(text: str) -> str:
    """Say "signal" wherever a message says "image"."""

    def signal(match: re.Match[str]) -> str:
        article = f"{match[1][0]} " if match[1] else ""
        return f"{article}{'S' if match[2] == 'I' else 's'}ignal{match[3]}"

    return _IMAGE.sub(signal, text)


@contextmanager
def speaking_of_signals() -> Iterator[None]:
    """Reword the errors and warnings that arise inside the block."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = of_signals(str(record.msg))
        return True

    handlers = list(logging.getLogger("capsctl").handlers)
    for handler in handlers:
        handler.addFilter(reword)
    try:
        yield
    except UserError as error:
        error.args = (of_signals(str(error)),)
        raise
    finally:
        for handler in handlers:
            handler.removeFilter(reword)
