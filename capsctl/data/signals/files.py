"""Tells the files of signals from others, such as the tables that list and label them."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from capsctl.data.readers.arrays import ARRAY_SUFFIXES

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SIGNAL_SUFFIXES = (".wav", *ARRAY_SUFFIXES, *TEXT_SUFFIXES)

_BYTES_PEEKED = 8192
_NAME_OF_A_LIST = re.compile(r"readme|licen[cs]e|labels|metadata|annotations|reference", re.I)
_NAMES_A_FILE = re.compile(rf"\w({'|'.join(map(re.escape, SIGNAL_SUFFIXES))})(?![\w.])", re.I)
_COLUMN_OF_PATHS = re.compile(r"(^|[,;\t|])\W*(path|file[ _]?(name|path)?)\W*($|[,;\t|])", re.I)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan", re.I)


def has_signal_suffix(name: str) -> bool:
    return name.lower().endswith(SIGNAL_SUFFIXES)


def is_signal_file(path: Path) -> bool:
    """Tell a recording by its suffix. A text file must also hold numbers, and list no files."""
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return has_signal_suffix(path.name)
    if _NAME_OF_A_LIST.search(path.stem):
        return False
    lines = _first_lines(path)
    if _lists_files(lines):
        return False
    last_lines = lines[-3:]
    are_numbers = [
        bool(_NUMBER.fullmatch(word))
        for line in last_lines
        for word in re.findall(r"[^\s,;|\"']+", line)
    ]
    # A table without a single sample is taken too, so that it is reported as empty.
    is_empty = len(lines) < 2 and path.suffix.lower() != ".txt"
    return is_empty or 3 * sum(are_numbers) >= len(are_numbers)


def is_list_of_files(path: Path) -> bool:
    """Say whether a text table names files, and so holds no signals itself."""
    return _lists_files(_first_lines(path))


def _lists_files(lines: list[str]) -> bool:
    """Look for files' names below any title, which may name one too, or a header of paths."""
    return any(map(_NAMES_A_FILE.search, lines[-2:])) or any(map(_COLUMN_OF_PATHS.search, lines))


def _first_lines(path: Path) -> list[str]:
    """Read the first lines that are not blank, or none of a file that cannot be read."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return []
        with path.open("rb") as file:
            start = file.read(_BYTES_PEEKED)
    except OSError:
        return []
    text = start.decode() if start.isascii() else str(from_bytes(start).best() or "")
    return [line for line in text.splitlines() if line.strip()]
