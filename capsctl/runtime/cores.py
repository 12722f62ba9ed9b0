"""The cores that this process may use: a scheduler or `taskset` often grants only a few."""

import os


def usable_cores() -> int:
    """Return the number of cores on which this process is allowed to run."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def let_idle_threads_sleep() -> None:
    """Make OpenMP's threads spin only briefly between operations. Call it before importing torch.

    A thread that spins holds its core. Beside another busy program, the one that it waits for then
    has none, and a training is several times slower than on one thread. A user's setting is kept.
    """
    if not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ["GOMP_SPINCOUNT"] = "1000"  # some microseconds, for the OpenMP of Linux's wheels
