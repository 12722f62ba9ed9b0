"""The cores that this process may use: a scheduler or `taskset` often grants only a few."""

import os


def usable_cores() -> int:
    """Return the number of cores on which this process is allowed to run."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
