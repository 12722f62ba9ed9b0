"""Keeping freed memory in the process.

glibc hands large blocks back to the kernel, so every step would fault its memory in afresh. The
setting is process-wide, so only a program that owns its process may allow it, never a library.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_allowed = False


def allow_tuning() -> None:
    global _allowed
    _allowed = True


def owns_process() -> bool:
    return _allowed


def keep_freed_memory() -> None:
    """Does nothing unless it was allowed, or with another C library."""
    if _allowed and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
