"""Time whole trainings, from the command to the test score, and print a line for each.

    python benchmarks/recipes.py FOLDER fast/mnist --seeds 0 1 2 --against ../earlier-checkout
    python benchmarks/recipes.py FOLDER fast/cifar10 data.path=cifar10-jpeg

The runs are kept in FOLDER. `--against` names a checkout of another version, which then trains its
own form of the preset once, with the first seed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

THIS_CHECKOUT = Path(__file__).parents[1]


def train(checkout: Path, settings: list[str], seed: int, run: Path) -> None:
    """Train with the code and presets of `checkout`, and print the time and the accuracy."""
    # -P keeps Python from importing capsctl from the current folder.
    command = [sys.executable, "-P", "-m", "capsctl", "train", *settings, f"seed={seed}"]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    start = time.perf_counter()
    subprocess.run([*command, "--run-dir", run], env=environment, capture_output=True, check=True)
    seconds = time.perf_counter() - start
    accuracy = json.loads((run / "results.json").read_text())["accuracy"]
    print(f"{run.name:<12}{seconds:>8.1f} s{accuracy:>10.2%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="+", help="a preset, and any KEY=VALUE")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--against", type=Path)
    args = parser.parse_args()
    if args.against:
        train(args.against, args.settings, args.seeds[0], args.folder / "against")
    for seed in args.seeds:
        train(THIS_CHECKOUT, args.settings, seed, args.folder / f"seed={seed}")


if __name__ == "__main__":
    main()
