"""Counts how often `predict` flags inputs as unlike the training data, rightly and wrongly.

    python benchmarks/unfamiliar.py RUN ... [--foreign PATH ...] [--limit 300]

A run's own test images should not be flagged. The other runs' test images should be, and so should
those of each PATH, which is a folder, a table or an NPZ. It prints a line of JSON for each run.
"""

import argparse
import itertools
import json
from pathlib import Path

from torch import Tensor

from capsctl.commands.inputs import expand_paths
from capsctl.data.batches import plain_batches
from capsctl.data.holdout import limited
from capsctl.run.classifier import Classifier
from capsctl.run.trained import TrainedRun, open_run


def held_out_images(run: TrainedRun, limit: int) -> Tensor:
    split = limited(run.split("test"), limit, seed=0)
    return next(plain_batches(split, run.network.spec, limit)).images


def main(folders: list[Path], foreign: list[Path], limit: int) -> None:
    runs = {folder.name: open_run(folder) for folder in folders}
    tests = {name: held_out_images(run, limit) for name, run in runs.items()}
    for name, run in runs.items():
        model = Classifier(run)
        sets: dict = dict(tests)
        for path in foreign:
            files = itertools.islice(expand_paths([path], run.network), limit)
            sets[path.stem] = [file.source for file in files]
        shares = {
            title: round(float((model.unfamiliarity(images) > 1).float().mean()), 4)
            for title, images in sets.items()
        }
        print(json.dumps({"name": name, "own": shares.pop(name), "foreign": shares}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--foreign", type=Path, nargs="+", default=[])
    parser.add_argument("--limit", type=int, default=300)
    arguments = parser.parse_args()
    main(arguments.runs, arguments.foreign, arguments.limit)
