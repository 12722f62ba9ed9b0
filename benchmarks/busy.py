"""Time training beside one busy process and on a quiet machine, and print a table.

It runs the command itself, as that is what sets how idle threads wait. The figure is the median
step of the log, after the first few, in five alternating rounds (`make bench` runs one).

python benchmarks/busy.py [KEY=VALUE ...]
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

BATCH_SIZE = 128
TRAINING = ["fast/mnist", "data.name=mnist-sample", "data.test_limit=10", "runtime.device=cpu"]
TRAINING += ["train.max_steps=70", f"train.batch_size={BATCH_SIZE}", "train.refit_steps=0"]


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def seconds_a_step(*overrides: str) -> float:
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "capsctl", "train", *TRAINING, *overrides]
        subprocess.run([*command, "--run-dir", run], capture_output=True, check=True)
        lines = Path(run, "metrics.jsonl").read_text().splitlines()[1:]
    return BATCH_SIZE / statistics.median(json.loads(line)["images_per_second"] for line in lines)


def show(*overrides: str, rounds: int = 1) -> None:
    print(f"{'seconds a step':<28}all threads   one thread")
    for name, company in (("quiet", nullcontext), ("beside a busy process", busy_process)):
        with company():
            pairs = [
                (seconds_a_step(*overrides), seconds_a_step(*overrides, "runtime.threads=1"))
                for _ in range(rounds)
            ]
        every, one = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:<28}{every:>11.3f}{one:>13.3f}", flush=True)


if __name__ == "__main__":
    show(*sys.argv[1:], rounds=5)
