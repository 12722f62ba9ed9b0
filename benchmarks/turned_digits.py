"""Reads the angle of 1,500 turned digits with `custom`, its twin, and a small plain CNN.

    python benchmarks/turned_digits.py FOLDER [KEY=VALUE ...]

It writes the digits and the runs into FOLDER, and prints each model's error in degrees.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import capsctl
from capsctl.data.sources.mnist import SAMPLE

DIGITS, LARGEST_ANGLE, SEEDS = 1500, 60, 3
MODELS = {
    "capsules": [],
    "twin": ["model.head=softmax"],
    "cnn": [
        "model.name=cnn",
        "model.widths=[16,32]",
        "model.kernel_sizes=[5,5]",
        "model.max_pool=true",
        "model.dense_widths=[128]",
        "model.dropout=0",
    ],
}


def write_digits(path: Path) -> None:
    """Turn each of the first packaged digits by its own angle, and save them with the angles."""
    with np.load(SAMPLE) as sample:
        images = sample["train_images"][:DIGITS]
    angles = np.random.default_rng(0).uniform(-LARGEST_ANGLE, LARGEST_ANGLE, DIGITS)
    turned = [
        Image.fromarray(image).rotate(angle, Image.Resampling.BILINEAR)
        for image, angle in zip(images, angles, strict=True)
    ]
    np.savez(path, images=np.stack(turned), labels=angles, classes=["angle"])


def main(folder: Path, overrides: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_digits(data := folder / "turned.npz")
    shared = ["data.task=regression", "data.augment.rotate=0", *overrides]
    for name, settings in MODELS.items():
        start, results = time.process_time(), []
        for seed in range(SEEDS):
            own = [*shared, *settings, f"seed={seed}"]
            run = capsctl.train("custom", own, data=data, run_dir=folder / f"{name}-{seed}")
            results.append(run.results)
        validation = statistics.mean(found["validation"]["mae"] for found in results)
        tests = [found["mae"] for found in results]
        print(
            f"{name}: validation {validation:.2f}, test {statistics.mean(tests):.2f} "
            f"+- {statistics.stdev(tests):.2f}, {results[0]['parameters']:,} parameters, "
            f"{(time.process_time() - start) / SEEDS:.0f} CPU seconds a run"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
