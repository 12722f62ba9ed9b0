"""Switch off each of Numba's kernels in turn, and print how much longer a real step takes.

    python benchmarks/kernels_off.py [PRESET ...]

Without a kernel, its operation takes the best form that PyTorch alone gives. Steps with and without
it alternate in one process, so a drift in the machine's speed touches both alike.
"""

import statistics
import sys
import time
from collections.abc import Callable
from unittest import mock

from capsctl.ops.backends import table
from capsctl.runtime.allocator import allow_tuning

from model import make_trainer

PRESETS = ["capsnet/mnist", "fast/mnist", "mcnet/mnist", "mcnet/cifar10", "em/mnist", "scae/mnist"]
ROUNDS = 7
ALL_KERNELS = table.BACKENDS


def seconds_without(name: str | None, step: Callable[[], object]) -> float:
    """Time one step without the kernel of this name, or with all of them."""
    others = [kernel for kernel in ALL_KERNELS if kernel.name != name]
    with mock.patch.object(table, "BACKENDS", others):
        start = time.perf_counter()
        step()
        return time.perf_counter() - start


def kernels_used_by(step: Callable[[], object]) -> list[str]:
    """Run one step, and name the compiled kernels that it chose."""
    spies = [
        kernel._replace(loads=mock.Mock(wraps=kernel.loads))  # which is asked just before it runs
        for kernel in ALL_KERNELS
    ]
    with mock.patch.object(table, "BACKENDS", spies):
        step()
    return [spy.name for spy in spies if spy.name.startswith("compiled") and spy.loads.called]


def compare(preset: str) -> None:
    """Print a line for each kernel that this preset's step uses."""
    trainer = make_trainer(preset, ["runtime.device=cpu", "runtime.precision=float32"], images=256)
    batch = trainer.sampler(0)

    def step() -> None:
        trainer.run_step(*batch)

    for name in kernels_used_by(step):
        seconds_without(name, step)  # the other form needs a warm-up too
        ratios = [seconds_without(name, step) / seconds_without(None, step) for _ in range(ROUNDS)]
        print(f"{preset:<20}{name:<22}{statistics.median(ratios) - 1:>+6.0%}", flush=True)


if __name__ == "__main__":
    allow_tuning()  # as the command line does
    for preset in sys.argv[1:] or PRESETS:
        compare(preset)
