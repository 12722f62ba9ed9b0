"""Whether PyTorch's threads spin or sleep between two operations.

A thread that spins starts the next operation at once, which is fastest on a quiet machine. But it
holds its core. Beside another busy program, the thread that it waits for then has none, and a
training is several times slower than on one thread. So the threads spin only while there is room.

Using fewer threads would help too, but it changes the order of sums, and a run would not repeat.

GNU OpenMP, which PyTorch uses on Linux, reads its settings once. But it stops spinning whenever it
has more threads than there are cores (see GOMP_SPINCOUNT in its manual). So a team of extra
threads, which only sleep, serves as the switch.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache

from capsctl.runtime.cores import usable_cores

_SETTINGS = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "50000"}  # about a millisecond
_WATCHED_SECONDS = 0.25
_HARMLESS_LOAD = 0.25  # cores


def choose_how_threads_wait() -> None:
    """Give OpenMP our settings, unless the user has any. Call it before importing torch.

    Other kinds of OpenMP than GNU's ignore the count of spins, so their threads always sleep.
    """
    if not os.environ.keys() & {*_SETTINGS, "KMP_BLOCKTIME"}:
        os.environ.update(_SETTINGS)


@cache
def sleep_while_crowded(threads: int) -> None:
    """Watch in the background for room for so many `threads`, if OpenMP has our settings."""
    if sys.platform == "linux" and _SETTINGS.items() <= os.environ.items():
        _start_thread(_watch, threads)


def _start_thread(work: Callable[[int], None], threads: int) -> threading.Thread:
    """Run `work(threads)` in a thread that ends with the program."""
    thread = threading.Thread(target=work, args=(threads,), daemon=True)
    thread.start()
    return thread


def _watch(threads: int) -> None:
    """Keep a team of extra threads whenever the machine is crowded."""
    while True:
        if _is_crowded(threads):
            _start_thread(_keep_extra_team, threads).join()


def _keep_extra_team(threads: int) -> None:
    """Start a team with too many threads, and wait for room. The team ends with this thread."""
    import torch

    if start_team := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        trivial_work = ctypes.CDLL(None).getpid
        start_team(trivial_work, None, usable_cores() + 1, 0)
    while _is_crowded(threads):
        pass


def _is_crowded(threads: int) -> bool:
    """Watch for a moment, and say whether other programs leave too few cores for our threads."""
    import psutil

    usable = os.sched_getaffinity(0)
    started = time.process_time()
    percentages = psutil.cpu_percent(_WATCHED_SECONDS, percpu=True)
    own_load = (time.process_time() - started) / _WATCHED_SECONDS
    load = sum(percent for core, percent in enumerate(percentages) if core in usable) / 100
    free_cores = len(usable) - (load - own_load)
    return free_cores + _HARMLESS_LOAD < threads
