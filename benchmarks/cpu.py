"""`make bench`: the tuned path beside the reference, in turn, each in a process of its own."""

import argparse
import json
import statistics
from pathlib import Path

import busy
import start_up

from timing import measure

MAIN = "capsnet/mnist"
OTHERS = [
    "capsnet/multimnist",
    "capsnet/affnist",
    "capsnet/cifar10",
    "mcnet/cifar10",
    "mcnet/mnist",
    "fast/mnist",
    "fast/cifar10",
    "cnn/mnist",
    "em/mnist",
]
ROUTING = [(128, 1152, 10), (1280, 1152, 10), (128, 11520, 10), (128, 1152, 100), (128, 8192, 100)]


def compare(preset: str, *options: object, tuned_only: tuple[object, ...] = ()) -> dict[str, dict]:
    shared = [preset, "runtime.device=cpu", "runtime.precision=float32"]
    return {
        "reference": measure("model.py", *shared, "runtime.kernels=reference", *options),
        "tuned": measure("model.py", *shared, "--limit", *options, *tuned_only),
    }


def compare_main() -> dict:
    """The headline figures, as medians of three alternating rounds: shared machines drift."""
    rounds = [
        compare(MAIN, "--evaluate", "--repeats", 4, tuned_only=("--repeats", 15)) for _ in range(3)
    ]
    medians = {"rounds": rounds}
    for side in ("reference", "tuned"):
        keys = ("step", "memory", "evaluation", "single", *["share", "rate"] * (side == "tuned"))
        medians[side] = rounds[0][side] | {
            k: statistics.median(r[side][k] for r in rounds) for k in keys
        }
    return medians


def show(name: str, pair: dict[str, dict], key: str) -> None:
    reference, tuned = pair["reference"], pair["tuned"]
    line = (
        f"{name:<34}{reference[key]:>11.4f}{tuned[key]:>10.4f}{reference[key] / tuned[key]:>7.1f}x"
    )
    if key == "step":
        line += f"{reference['memory'] / 1e9:>14.2f}{tuned['memory'] / 1e9:>10.2f}"
        line += f"{tuned['share']:>10.0%} of {tuned['rate'] / 1e9:.0f} GFLOP/s"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the paper's MNIST CapsNet alone")
    parser.add_argument("--out", type=Path, help="also write the figures as JSON")
    args = parser.parse_args()

    print(f"{'':<34}reference s   tuned s   ratio  reference GB  tuned GB  share of the limit")
    figures = {MAIN: compare_main()}
    show(f"{MAIN} step", figures[MAIN], "step")
    show("  evaluation, batch of 128", figures[MAIN], "evaluation")
    show("  evaluation, one image", figures[MAIN], "single")
    if not args.quick:
        for preset in OTHERS:
            figures[preset] = compare(preset, "--repeats", 15 if "fast" in preset else 3)
            show(f"{preset} step", figures[preset], "step")
        figures["epoch"] = measure("model.py", MAIN, "runtime.device=cpu", "--epoch", 6400)
        overhead = figures["epoch"]["overhead"]
        print(f"\nBatching, augmentation and logging: {overhead:.1%} of an epoch")
        print(f"\n{'routing: batch, children, classes':<44}s  GB beyond weights and gradient")
        for shape in ROUTING:
            found = figures[f"routing {shape}"] = measure("routing.py", *shape)
            print(
                f"{shape!s:<34}{found['seconds']:>11.3f}{found['memory'] / 1e9:>32.2f}", flush=True
            )
        for benchmark in (busy, start_up):
            print()
            benchmark.show()
    print(f"\n{figures[MAIN]['tuned']['hardware']}")
    if args.out:
        args.out.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
