"""Keeping compiled kernels on disk, so that a damaged or full cache only costs time.

Numba writes the files, but trusts whatever it finds in them: a file cut short raises an error, and
one with damaged machine code crashes the process. So a checksum is kept beside each kernel's files,
and they are loaded only if it matches.
"""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from capsctl.errors import first_line

log = logging.getLogger(__name__)

# The kernels allocate nothing and are called from Python only, which lets them compile sooner.
_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "no_cfunc_wrapper": True}


def load_or_compile(function: Callable[..., None], signature: Any) -> Callable[..., None]:
    """Return `function` as machine code for these types of arguments, from the cache if it can.

    The function's `__qualname__` names its files, so no other function may have the same.
    """
    try:
        dispatcher = numba.njit(function, cache=True, **_OPTIONS)
        files = _KernelFiles(Path(str(dispatcher.stats.cache_path)), function.__qualname__)
        files.remove_if_damaged()
    except (OSError, RuntimeError) as error:  # Numba's RuntimeError: it can write to no folder
        _warn_once(first_line(error) if isinstance(error, OSError) else "no folder is writable")
        return numba.njit(function, **_OPTIONS).compile(signature)

    try:
        dispatcher.compile(signature)
        if dispatcher.stats.cache_misses:
            files.record_checksum()
    except OSError as error:  # Numba compiles before it saves, so the kernel is ready all the same
        _warn_once(first_line(error))
    return dispatcher.compile(signature)


class _KernelFiles:
    """The files that Numba keeps for one kernel: an index, and the code for each processor."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name
        self.checksum_file = folder / f"{name}.sha256"

    def record_checksum(self) -> None:
        """Declare that the files are sound as they are now."""
        self.checksum_file.write_bytes(self._checksum())

    def remove_if_damaged(self) -> None:
        """Delete the files unless they match their checksum, so that Numba writes them anew."""
        try:
            is_sound = self.checksum_file.read_bytes() == self._checksum()
        except OSError:
            is_sound = False
        if not is_sound:
            for path in (*self._paths(), self.checksum_file):
                path.unlink(missing_ok=True)

    def _paths(self) -> list[Path]:
        """Return the kernel's index files, which end in .nbi, and its code files, in .nbc."""
        return sorted(self.folder.glob(f"*.{self.name}-*.nb[ic]"))

    def _checksum(self) -> bytes:
        """Return the SHA-256 of all the files together, in hexadecimal."""
        contents = b"".join(path.read_bytes() for path in self._paths())
        return hashlib.sha256(contents).hexdigest().encode()


@cache
def _warn_once(reason: str) -> None:
    """Say why kernels cannot be kept. Every kernel meets the same trouble, so it is said once."""
    log.warning(
        f"Cannot keep the compiled kernels on disk ({reason}), so each run will compile them "
        "again. Set NUMBA_CACHE_DIR to a folder with free space."
    )
