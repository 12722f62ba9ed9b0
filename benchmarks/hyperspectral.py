"""`hyperspectral` on one scene, beside its twin without capsules and a scikit-learn baseline.

    python benchmarks/hyperspectral.py SCENE FOLDER [KEY=VALUE ...]
    python benchmarks/hyperspectral.py SCENE FOLDER --growth [KEY=VALUE ...]

The first trains three seeds on each of two splits, and prints the test accuracies. A finished run
in FOLDER is not trained again, and the baseline's figures go into FOLDER/svm.jsonl. The second
trains for one epoch and maps every pixel, for the scene and for ten copies of it side by side, and
prints the CPU time and the memory that this took, on Linux.
"""

import json
import multiprocessing
import resource
import statistics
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
    "random": [
        "data.scene.split=random",
        "data.test_fraction=0.7",
        "data.val_fraction=0.1",  # of the other 30%
        "data.scene.patch=11",  # by area, so wide a patch would leave out too many pixels
    ],
    "area": [],
}
HEADS = ("capsules", "softmax")
STRENGTHS = (10, 100, 1000)  # the SVM's C; validation chooses


def network(folder: Path, settings: list[str]) -> dict[str, float]:
    """Train the preset, unless that is done, and give its figures."""
    record = folder / "benchmark.json"
    if not record.exists():
        start = time.process_time()
        found = capsctl.train("hyperspectral", settings, run_dir=folder).results
        figures = {name: found[name] for name in ("accuracy", "balanced_accuracy")}
        record.write_text(json.dumps(figures | {"seconds": time.process_time() - start}))
    return json.loads(record.read_text())


def svm(dataset: Dataset) -> dict[str, float]:
    """Fit an SVM with an RBF kernel on the mean spectra of the networks' training patches."""
    start, data = time.process_time(), {}
    for name, split in dataset.splits.items():
        batches = plain_batches(split, dataset.spec, 512)
        inputs = torch.cat([batch.images.mean((2, 3)) for batch in batches])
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
    baselines = []
    for split, keys in SPLITS.items():
        for seed in SEEDS:
            settings = [*data, *keys, f"seed={seed}"]
            for head in HEADS:
                run = folder / f"{split}-{head}" / f"seed={seed}"
                found = network(run, [*settings, f"model.head={head}"])
                rows.setdefault(f"{split} {head}", []).append(found)
            dataset = load_dataset(load_config("hyperspectral", settings).data, seed)
            found = svm(dataset)
            rows.setdefault(f"{split} svm", []).append(found)
            baselines.append(json.dumps({"name": f"{split}_seed={seed}", **found}))
    (folder / "svm.jsonl").write_text("\n".join(sorted(baselines)) + "\n")
    for name, runs in rows.items():
        each = ", ".join(f"{run['accuracy']:.2%}" for run in runs)
        mean = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
        print(
            f"{name:16} {mean['accuracy']:.2%} ({each}), balanced {mean['balanced_accuracy']:.2%}, "
            f"{mean['seconds']:.0f} CPU s"
        )


def train_and_map(path: Path, settings: list[str]) -> dict[str, float]:
    """Give the CPU seconds of training and of mapping, and the peak memory of this process."""
    run, start = path.with_suffix(""), time.process_time()
    capsctl.train("hyperspectral", settings, data=path, run_dir=run)
    trained = time.process_time()
    capsctl.load(run).predict(path)
    return {
        "training_seconds": round(trained - start, 1),
        "mapping_seconds": round(time.process_time() - trained, 1),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def growth(data: list[str], folder: Path) -> None:
    """Print what training and mapping cost, for one copy of the scene and for ten."""
    config = load_config("hyperspectral", data).data
    scene = read_scene(Path(str(config.path)), config)
    settings = [key for key in data if not key.startswith(("data.path", "data.scene.labels"))]
    settings += ["train.epochs=1", "train.min_steps=null", "data.scene.block=21"]
    folder.mkdir(parents=True, exist_ok=True)
    for copies in (1, 10):
        path = folder / f"copies-{copies}.npz"
        cube, labels = (np.hstack([part] * copies) for part in (scene.cube, scene.labels.values))
        np.savez(path, cube=cube, labels=labels)
        del cube, labels
        with multiprocessing.get_context("fork").Pool(1) as process:  # which has a peak of its own
            cost = process.apply(train_and_map, (path, settings))
        print(json.dumps({"name": f"copies={copies}", **cost}), flush=True)


if __name__ == "__main__":
    scene_file, out, *more = sys.argv[1:]
    measure = growth if "--growth" in more else compare
    given = [key for key in more if key != "--growth"]
    measure([f"data.path={scene_file}", "runtime.threads=1", *given], Path(out))
