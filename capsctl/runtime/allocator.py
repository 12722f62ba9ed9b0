"""Keeping freed memory in the process.

glibc hands large blocks back to the kernel, so every step would fault its memory in afresh. The
setting is process-wide, so only a program that owns its process may allow it, never a library.
"""

import ctypes
import platform

# The numbers of two of `mallopt`'s settings, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4

_allowed = False


def allow_tuning() -> None:
    """Declare that capsctl is the whole program, and so may change process-wide settings."""
    global _allowed
    _allowed = True


def owns_process() -> bool:
    """Return whether capsctl is the whole program, and not a library inside another."""
    return _allowed


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for reuse, if that is allowed and glibc is in use."""
    if _allowed and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)  # take even large blocks from the heap
        libc.mallopt(_M_TRIM_THRESHOLD, -1)  # and never shrink the heap
