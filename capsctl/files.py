"""Reading text and writing files safely."""

import errno
import importlib
import json
import logging
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from charset_normalizer import from_bytes

from capsctl import limits
from capsctl.errors import RunError, UserError, first_line

log = logging.getLogger(__name__)

# These options make charset_normalizer take the first encoding in which the bytes are valid. Left
# to judge how natural a text looks, it takes a column of short UTF-8 labels for Windows-1252.
_BY_VALIDITY_ALONE: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "cp1252"],
    "steps": 1,
    "chunk_size": 1,
    "threshold": 100.0,
    "language_threshold": 2.0,
    "preemptive_behaviour": False,
}
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_WRONG_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    """Return the folder in which capsctl keeps what it can download or compute again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsctl"


def read_text(path: Path, most_bytes: int) -> str:
    """Read a text file in UTF-8, in UTF-16 with its byte-order mark, or else in Windows-1252."""
    with reading(path, "a text file"):
        if path.stat().st_size > most_bytes:
            raise UserError(f"{path} is larger than the limit of {most_bytes:,} bytes.")
        match = from_bytes(path.read_bytes(), **_BY_VALIDITY_ALONE).best()
    if match is None or "\0" in str(match):
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if match.encoding == "cp1252":
        log.warning(
            f"{path} is not UTF-8, so its encoding is taken to be Windows-1252. If names look "
            "garbled, as Windows-1251's Cyrillic would, save it as UTF-8."
        )
    return str(match)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that only an extra installs, or say which `extra` the `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs {module.partition('.')[0]}. In capsctl's folder, run: "
            f"pip install '.[{extra}]'"
        ) from error


@contextmanager
def reading(path: Path, kind: str, remedy: str = "") -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into one line that names the file."""
    try:
        yield
    except (UserError, RunError, MemoryError):
        raise
    except Exception as error:  # parsers raise all sorts: EOFError, zlib.error, KeyError...
        message = f"{path} cannot be read as {kind}: {first_line(error)}. {remedy}"
        raise UserError(message.strip()) from error


def check_unpacked_size(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuse a zip archive that would unpack to more than `limits.UNPACKED_BYTES`."""
    size = sum(member.file_size for member in archive.infolist())
    if size > limits.UNPACKED_BYTES:
        raise UserError(
            f"{path} unpacks to {size:,} bytes, over the limit of {limits.UNPACKED_BYTES:,}."
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failed write, a full disk above all, as one line."""
    try:
        yield
    except OSError as error:
        problem = f"Cannot write {path}: {first_line(error)}."
        if error.errno in _WRONG_PLACE:
            raise UserError(f"{problem} Choose another place.") from error
        if error.errno in _DISK_FULL:
            problem += " Free some space or choose another place."
        raise RunError(f"{problem} What was saved before is unharmed.") from error


@contextmanager
def atomic_write(path: Path, keep_old_as: Path | None = None) -> Iterator[IO[bytes]]:
    """Give a file to write into, which replaces `path` only when it is whole and on the disk.

    A crash therefore never leaves `path` half written. With `keep_old_as`, the file that was there
    is moved to that name, and not lost.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w+b") as file:
                yield file
                file.flush()
                sync(file.fileno())
            if keep_old_as is not None and path.exists():
                path.replace(keep_old_as)
            partial.replace(path)
            _sync_folder(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Write text as UTF-8, atomically."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    """Write a value as indented JSON, atomically."""
    write_text(path, json.dumps(value, indent=1) + "\n")


def sync(descriptor: int) -> None:
    """Wait until an open file's contents are on the disk itself.

    On macOS that takes a second call, as `fsync` only reaches the drive's cache.
    """
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # some network file systems cannot
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_folder(folder: Path) -> None:
    """Put a folder's list of names on the disk, so that a rename survives a power cut."""
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def inert(text: str) -> str:
    """Return text for a CSV cell, with an apostrophe in front if a spreadsheet would run it.

    A signed number such as -0.5 is no formula, so it stays a number.
    """
    looks_like_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    if looks_like_formula and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text
