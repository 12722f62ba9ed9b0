"""What the benchmarks share: timing, peak memory, and a process for each measurement."""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def median_seconds(
    work: Callable[[], object], repeats: int, device: torch.device | None = None
) -> float:
    """After a warm-up. A GPU is given all the repeats at once, as in training, and gives a mean."""
    for _ in range(2 if repeats > 3 else 1):
        work()
    if device is not None and device.type == "cuda":
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_memory(device: torch.device | None = None) -> int:
    """In bytes: the process's largest resident set, or the most allocated on a GPU."""
    if device is not None and device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(script: str, *arguments: object) -> dict[str, Any]:
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
