"""`make gpu-check`: the GPU tests, each technique on and off, and a training, within 8 minutes.

The figures are written after every part, so a part that fails or runs out of time loses no other.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

SECONDS = 470
HERE = Path(__file__).parent
SETUPS = {
    "plain eager": ["runtime.kernels=reference"],
    "everything": [],
    "without the CUDA graph": ["runtime.cuda_graph=false"],
    "without Triton": ["runtime.triton=false"],
    "without bfloat16": ["runtime.precision=float32"],
    "channels-last and fused Adam alone": [
        "runtime.cuda_graph=false",
        "runtime.triton=false",
        "runtime.precision=float32",
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("overrides", nargs="*", help="for the training, such as data.root=...")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This check needs a CUDA device, and PyTorch finds none.")
    deadline, figures, failed = time.monotonic() + SECONDS, {"torch": torch.__version__}, []

    def part(name: str, most_seconds: float, arguments: list[object], read=json.loads) -> None:
        limit = max(1, min(most_seconds, deadline - time.monotonic()))
        try:
            command = [sys.executable, *map(str, arguments)]
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=limit, check=True
            )
            figures[name] = read(done.stdout)
        except subprocess.SubprocessError as error:
            failed.append(name)
            figures[name] = {"error": str(error), "output": f"{error.stdout}{error.stderr}"[-4000:]}
        print(f"{name}: {str(figures[name])[:300]}", flush=True)
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.write_text(json.dumps(figures, indent=1) + "\n")

    part(
        "tests",
        180,
        ["-m", "pytest", "-q", "-m", "gpu", HERE.parent / "tests"],
        lambda out: out.splitlines()[-1],
    )
    with tempfile.TemporaryDirectory() as folder:
        training = ["-m", "capsctl", "train", "capsnet/mnist", "train.epochs=10", *args.overrides]
        part(
            "training",
            100,
            [*training, "--run-dir", folder],
            lambda _: json.loads(Path(folder, "results.json").read_text()),
        )
    for name, overrides in SETUPS.items():
        part(
            name,
            60,
            [HERE / "model.py", "capsnet/mnist", *overrides, "--repeats", 100, "--epoch", 60_000],
        )
    if not {"plain eager", "everything"} & set(failed):
        ours, plain = figures["everything"]["epoch"], figures["plain eager"]["epoch"]
        print(
            f"An MNIST epoch takes {ours:.2f} s, {plain / ours:.1f} times faster than plain eager."
        )
    sys.exit(f"Failed: {', '.join(failed)}. See {args.out}." if failed else 0)


if __name__ == "__main__":
    main()
