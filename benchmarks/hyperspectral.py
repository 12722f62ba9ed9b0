"""`hyperspectral` on one scene, beside its twin without capsules and two scikit-learn baselines.

    python benchmarks/hyperspectral.py SCENE LABELS FOLDER [KEY=VALUE ...]
    python benchmarks/hyperspectral.py SCENE LABELS FOLDER --growth

The first trains three seeds on each of two splits, and prints the test accuracies. A finished run
in FOLDER is not trained again. The second trains for two epochs and draws the map, for the scene
and for ten copies of it side by side, and prints each command's CPU time and peak memory.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import capsctl
from capsctl.config import load_config
from capsctl.data.batches import plain_batches
from capsctl.data.loading import load_dataset
from capsctl.data.scenes.files import read_scene
from capsctl.data.split import Dataset

SEEDS = (0, 1, 2)
SPLITS = {
    # The validation pixels are a tenth of the 30%.
    "random": ["data.scene.split=random", "data.test_fraction=0.7", "data.val_fraction=0.1"],
    "area": [],
}
HEADS = ("capsules", "softmax")
STRENGTHS = (10, 100, 1000)  # the SVM's C; validation chooses
# What the SVM is given of patches [B,C,P,P].
FEATURES = {
    "svm-pixel": lambda patches: patches.flatten(2)[..., patches[0, 0].numel() // 2],
    "svm-patch-mean": lambda patches: patches.mean((2, 3)),
}


def network(folder: Path, settings: list[str]) -> dict[str, float]:
    """Train the preset, unless that is done, and give its figures."""
    record = folder / "benchmark.json"
    if not record.exists():
        start = time.process_time()
        found = capsctl.train("hyperspectral", settings, run_dir=folder).results
        figures = {name: found[name] for name in ("accuracy", "balanced_accuracy")}
        record.write_text(json.dumps(figures | {"seconds": time.process_time() - start}))
    return json.loads(record.read_text())


def svm(dataset: Dataset, features: str) -> dict[str, float]:
    """Fit an SVM with an RBF kernel on the very pixels that the networks learn from."""
    start, data = time.process_time(), {}
    for name, split in dataset.splits.items():
        batches = plain_batches(split, dataset.spec, 512)
        inputs = torch.cat([FEATURES[features](batch.images).clone() for batch in batches])
        data[name] = inputs.numpy(), split.targets.numpy()
    models = [make_pipeline(StandardScaler(), SVC(C=c)).fit(*data["train"]) for c in STRENGTHS]
    best = max(models, key=lambda model: model.score(*data["val"]))
    inputs, truth = data["test"]
    right = best.predict(inputs) == truth
    return {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean([right[truth == c].mean() for c in np.unique(truth)])),
        "seconds": time.process_time() - start,
    }


def compare(data: list[str], folder: Path) -> None:
    """Print a row for each split and model, with each seed's accuracy and the means."""
    rows: dict[str, list[dict[str, float]]] = {}
    for split, keys in SPLITS.items():
        for seed in SEEDS:
            settings = [*data, *keys, f"seed={seed}"]
            for head in HEADS:
                run = folder / f"{split}-{head}-seed={seed}"
                found = network(run, [*settings, f"model.head={head}"])
                rows.setdefault(f"{split} {head}", []).append(found)
            dataset = load_dataset(load_config("hyperspectral", settings).data, seed)
            for features in FEATURES:
                rows.setdefault(f"{split} {features}", []).append(svm(dataset, features))
    for name, runs in rows.items():
        each = ", ".join(f"{run['accuracy']:.2%}" for run in runs)
        mean = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
        print(
            f"{name:22} {mean['accuracy']:.2%} ({each}), balanced {mean['balanced_accuracy']:.2%}, "
            f"{mean['seconds']:.0f} CPU s"
        )


def cost(*arguments: object) -> str:
    """Run a command of capsctl's, and give its CPU time and its peak memory on Linux."""
    command = [sys.executable, "-m", "capsctl", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{usage.ru_utime + usage.ru_stime:.0f} CPU s, {usage.ru_maxrss / 1024:.0f} MB"


def growth(data: list[str], folder: Path) -> None:
    """Print what training and mapping cost, for one copy of the scene and for ten."""
    config = load_config("hyperspectral", data).data
    scene = read_scene(Path(str(config.path)), config)
    folder.mkdir(parents=True, exist_ok=True)
    for copies in (1, 10):
        path, run = folder / f"copies-{copies}.npz", folder / f"copies-{copies}"
        cube, labels = (np.hstack([part] * copies) for part in (scene.cube, scene.labels.values))
        np.savez(path, cube=cube, labels=labels)
        short = ["train.epochs=2", "train.min_steps=null", "data.scene.block=21"]
        keys = [f"data.path={path}", *short, "runtime.threads=1"]
        training = cost("train", "hyperspectral", *keys, "--run-dir", run)
        print(f"{copies:2} x: train {training}; predict {cost('predict', run, path)}", flush=True)


if __name__ == "__main__":
    scene_file, label_file, out, *more = sys.argv[1:]
    given = [f"data.path={scene_file}", f"data.scene.labels={label_file}", "runtime.threads=1"]
    if more == ["--growth"]:
        growth(given, Path(out))
    else:
        compare([*given, *more], Path(out))
