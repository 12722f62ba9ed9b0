"""Scores the `signals` preset on two public sets, beside its twin and scikit-learn's baselines.

    python benchmarks/signal_sets.py heartbeats mit-bih-arrhythmia-database-1.0.0
    python benchmarks/signal_sets.py bearings "CWRU_Bearing_NumPy/Data/1797 RPM"

The first folder has PhysioNet's .dat, .hea and .atr files, and needs `pip install wfdb`. The second
has files such as 1797_B_7_DE12.npz. Each command writes its data set and its runs into the current
folder, prints a table, and saves a line for each model and seed in SET.jsonl. Times are CPU
seconds on one thread. The runs are short: 600 steps for the heartbeats, and 200 for the bearings.
"""

import argparse
import json
import shutil
import statistics
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import capsctl
from capsctl.config import load_config
from capsctl.data.loading import load_dataset
from capsctl.data.split import Dataset

# De Chazal's two sets of records, with validation cut from the first. Record 202 is left out of
# the second, as it is of the same patient as 201.
RECORDS = {
    "train": "101 108 109 112 114 115 116 119 122 124 203 207 208 209 215 220 230",
    "val": "106 118 201 205 223",
    "test": "100 103 105 111 113 117 121 123 200 210 212 213 214 219 221 222 228 231 232 233 234",
}
# The cardiologists' marks in each of the AAMI's classes. The 15 unknown beats are left out.
BEATS = {"normal": "NLRej", "supraventricular": "AaJS", "ventricular": "VE", "fusion": "F"}
BEFORE, AFTER = 160, 96  # samples at 120 Hz around the peak, which takes in the beat before
FAULTS = [f"{part}_{size}" for part in ("B", "IR", "OR@6") for size in (7, 14, 21)]
SETTINGS = {
    "heartbeats": ["data.path=heartbeats.npz", "data.balance=sampling", "train.max_steps=600"],
    "bearings": ["data.path=bearings", "data.signals.channels=DE", "train.max_steps=200"],
}
HEADS = {"capsules": [], "softmax": ["model.head=softmax"], "dense": ["model.head=dense"]}
MOST_OF_A_CLASS = 3000  # for the forest, which learns rare classes better from an even sample

Figures = dict[str, Any]


def write_heartbeats(folder: Path) -> None:
    """Cut each marked beat out of lead MLII, without the drift of its baseline."""
    import wfdb

    class_of = {mark: name for name, marks in BEATS.items() for mark in marks}
    high_pass = signal.butter(2, 0.5, "highpass", fs=360, output="sos")
    arrays: dict[str, Any] = {}
    for split, records in RECORDS.items():
        beats, labels, patients = [], [], []
        for record in records.split():
            lead = wfdb.rdrecord(folder / record, channel_names=["MLII"]).p_signal[:, 0]
            lead = signal.resample_poly(signal.sosfiltfilt(high_pass, lead), 1, 3)
            marks = wfdb.rdann(str(folder / record), "atr")
            for peak, mark in zip((marks.sample + 1) // 3, marks.symbol, strict=True):
                if mark in class_of and BEFORE <= peak <= len(lead) - AFTER:
                    beats.append(lead[peak - BEFORE : peak + AFTER])
                    labels.append(class_of[mark])
                    patients.append(record)
        arrays[f"{split}_signals"] = np.array(beats, np.float32)
        arrays |= {f"{split}_labels": labels, f"{split}_groups": patients}
    np.savez("heartbeats.npz", classes=list(BEATS), **arrays)


def write_bearings(folder: Path) -> None:
    """Copy the usual ten recordings, each into the folder of its class."""
    files = {"Normal": "1797_Normal.npz"} | {name: f"1797_{name}_DE12.npz" for name in FAULTS}
    for name, file in files.items():
        Path("bearings", name).mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / file, Path("bearings", name))


def samples(dataset: Dataset, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Give the very windows [n,L] that capsctl's models get in a split, and their classes."""
    split = dataset.splits[name]
    return split.images[split.rows, 0, 0].numpy(), split.targets.numpy()


def network_figures(name: str, head: str, seed: int) -> Figures:
    """Train the preset or its twin, and give its run's figures.

    The decoder is not refitted, as that changes no answer.
    """
    settings = [*SETTINGS[name], *HEADS[head], f"seed={seed}", "runtime.threads=1"]
    if head == "capsules":
        settings.append("train.refit_steps=0")
    results = capsctl.train("signals", settings, run_dir=f"runs/{name}-{head}/seed={seed}").results
    return {
        **{key: results[key] for key in ("accuracy", "macro_f1", "total")},
        "validation_macro_f1": results["validation"]["macro_f1"],
        "sensitivity": {row["class"]: row["accuracy"] for row in results["per_class"]},
        "precision": {row["class"]: row["precision"] for row in results["per_class"]},
    }


def baseline_figures(name: str, kind: str, seed: int) -> Figures:
    """Fit scikit-learn's model to a beat's samples, or to a vibration's spectrum, and score it."""
    dataset = dataset_of(name)

    def samples(split_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Give the features [n,F] of the very windows that the networks get, and their classes."""
        split = dataset.splits[split_name]
        windows = split.images[split.rows, 0, 0].numpy()
        features = np.abs(np.fft.rfft(windows)) if name == "bearings" else windows
        return features, split.targets.numpy().ravel()

    features, classes = samples("train")
    if kind == "forest":
        model = RandomForestClassifier(class_weight="balanced", random_state=seed)
        order = np.random.default_rng(seed).permutation(len(classes))
        kept = np.concatenate([order[classes[order] == c][:MOST_OF_A_CLASS] for c in set(classes)])
        features, classes = features[kept], classes[kept]
    else:
        logistic = LogisticRegression(class_weight="balanced", max_iter=500)
        model = make_pipeline(StandardScaler(), logistic)
    model.fit(features, classes)

    validation, test = ((true, model.predict(x)) for x, true in map(samples, ("val", "test")))
    precision, sensitivity, f1, _ = precision_recall_fscore_support(*test, zero_division=0)
    return {
        "accuracy": accuracy_score(*test),
        "macro_f1": float(f1.mean()),
        "total": len(test[0]),
        "validation_macro_f1": f1_score(*validation, average="macro"),
        "sensitivity": dict(zip(dataset.spec.classes, sensitivity.tolist(), strict=True)),
        "precision": dict(zip(dataset.spec.classes, precision.tolist(), strict=True)),
    }


@cache
def dataset_of(name: str) -> Dataset:
    """Load a set as the networks' runs do. No seed changes these sets' splits."""
    return load_dataset(load_config("signals", SETTINGS[name]).data, 0)


def measure(name: str, models: list[str], seeds: list[int]) -> Iterator[Figures]:
    """Give a line of figures for each model and seed."""
    for model in models:
        for seed in seeds[:1] if model == "logistic" else seeds:  # which has nothing random
            start = time.process_time()
            found = (network_figures if model in HEADS else baseline_figures)(name, model, seed)
            seconds = round(time.process_time() - start, 1)
            yield {"name": f"{name}-{model}/seed={seed}", **found, "cpu_seconds": seconds}


def show(lines: list[Figures]) -> None:
    """Print each model's means over its seeds."""
    for model in dict.fromkeys(line["name"].partition("/")[0] for line in lines):
        own = [line for line in lines if line["name"].startswith(f"{model}/")]
        print(f"\n{model}")
        for key in ("accuracy", "macro_f1", "validation_macro_f1", "cpu_seconds"):
            each = ", ".join(f"{line[key]:.4g}" for line in own)
            print(f"  {key:<22}{statistics.fmean(line[key] for line in own):<8.4g}({each})")
        for name in own[0]["sensitivity"]:
            means = (
                statistics.fmean(x[key][name] for x in own) for key in ("sensitivity", "precision")
            )
            print("  {:<22}sensitivity {:.3f}, precision {:.3f}".format(name, *means))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("set", choices=SETTINGS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="*", default=[*HEADS, "logistic", "forest"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    if options.set == "bearings":
        write_bearings(options.folder)
    elif not Path("heartbeats.npz").exists():
        write_heartbeats(options.folder)
    lines = []
    with threadpool_limits(1), Path(f"{options.set}.jsonl").open("a", buffering=1) as file:
        for line in measure(options.set, options.models, options.seeds):
            file.write(json.dumps(line) + "\n")
            lines.append(line)
    show(lines)


if __name__ == "__main__":
    main()
