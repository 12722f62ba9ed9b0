"""`make gpu-check`: test and time capsctl on this machine's GPU, and write one file about it.

It downloads nothing. The file is written after every part, so a part that fails or runs out of time
loses no other. Parts that only test run side by side, and those that time run alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from capsctl.runtime.cores import usable_cores

HERE = Path(__file__).parent
MOST_SECONDS = 600  # for one part
OURS = [HERE / "model.py", "--repeats", 200, "--epoch", 60_000, "capsnet/mnist"]
TIMINGS = {
    "capsctl": [*OURS, "runtime.compile=true"],
    "capsctl, not compiled": [*OURS, "runtime.compile=false"],
    "plain PyTorch": [HERE / "plain_capsnet.py"],
    "plain PyTorch, compiled": [HERE / "plain_capsnet.py", "--compile"],
    "plain PyTorch with patches, compiled": [HERE / "plain_capsnet.py", "--compile", "--patches"],
}


def python(*arguments: object) -> str:
    """Run Python with these arguments, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=MOST_SECONDS, check=True)
    return done.stdout


def run_tests() -> str:
    """Run the tests that need a GPU, which train every family of models for a few steps."""
    workers = min(8, max(1, usable_cores() // 2))
    options = ["-q", "-m", "gpu", "-n", workers, "--tb=short"]
    return python("-m", "pytest", *options, HERE.parent / "tests").splitlines()[-1]


def run_commands() -> dict[str, Any]:
    """Run the four main commands on the packaged digits, and return the test score."""
    with tempfile.TemporaryDirectory() as run:
        python("-m", "capsctl", "train", "demo", "--run-dir", run)
        scores = json.loads(python("-m", "capsctl", "eval", run, "--json"))
        python("-m", "capsctl", "reconstruct", run)
        python("-m", "capsctl", "perturb-dims", run)
    return {"accuracy": scores["accuracy"]}


def outcome_of(part: Callable[[], object]) -> object:
    """Return a part's figures, or its error and the end of its output."""
    try:
        return part()
    except subprocess.SubprocessError as error:
        output = f"{getattr(error, 'stdout', '')}{getattr(error, 'stderr', '')}"
        return {"error": str(error), "output": output[-20_000:]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This check needs a CUDA device, and PyTorch finds none.")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figures: dict[str, Any] = {}

    def record(name: str, outcome: object) -> None:
        figures[name] = outcome
        print(f"{name}: {str(outcome)[:200]}", flush=True)
        args.out.write_text(json.dumps(figures, indent=1) + "\n")

    checks = {
        "doctor": lambda: json.loads(python("-m", "capsctl", "doctor", "--json")),
        "commands": run_commands,
        "tests": run_tests,
    }
    with ThreadPoolExecutor() as pool:
        for name, outcome in zip(checks, pool.map(outcome_of, checks.values()), strict=True):
            record(name, outcome)
    for name, arguments in TIMINGS.items():
        record(name, outcome_of(lambda arguments=arguments: json.loads(python(*arguments))))

    failed = [
        name for name, found in figures.items() if isinstance(found, dict) and "error" in found
    ]
    print()
    for name in (name for name in TIMINGS if name not in failed):
        epoch = f"; an epoch {figures[name]['epoch']:.2f} s" if "epoch" in figures[name] else ""
        print(f"{name:<38}a step {1000 * figures[name]['step']:.2f} ms{epoch}")
    sys.exit(f"Failed: {', '.join(failed)}. See {args.out}." if failed else 0)


if __name__ == "__main__":
    main()
