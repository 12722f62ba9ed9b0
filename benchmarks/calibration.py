"""Measures how modest or bold the probabilities are after calibration on a few images.

    python benchmarks/calibration.py RUN ...

Each run is calibrated on 20 of its validation images, for 30 draws of them. It prints a line of
JSON for each run: the test accuracy, and the best class's mean probability over all the draws.
"""

import json
import sys
from pathlib import Path

import torch
from torch.nn import functional as F

from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import evaluate_runs
from capsctl.run.trained import open_run
from capsctl.tasks import calibration

IMAGES, DRAWS = 20, 30


def measure(folder: Path) -> dict[str, float]:
    run, random = open_run(folder), torch.Generator().manual_seed(0)
    held_out, test = (evaluate_runs([run], Options(split=s)).scored for s in ("val", "test"))
    present = F.one_hot(held_out.targets[:, 0], held_out.scores.shape[1])
    accuracy = (test.scores.argmax(1) == test.targets[:, 0]).float().mean()
    means = torch.empty(DRAWS)
    for draw in range(DRAWS):
        rows = torch.randperm(len(present), generator=random)[:IMAGES]
        numbers = calibration.fit(held_out.scores[rows], present[rows], exclusive=True)
        means[draw] = calibration.probabilities(test.scores, numbers, True).amax(1).mean()
    typical_gap = (means - accuracy).abs().mean()
    found = {"accuracy": accuracy, "probability": means.mean(), "typical_gap": typical_gap}
    return {name: round(float(value), 4) for name, value in found.items()}


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        print(json.dumps({"name": folder.name} | measure(folder)))
