"""Scores the `signals` preset on two public sets, beside its twin and scikit-learn's baselines.

    python benchmarks/signal_sets.py heartbeats mit-bih-arrhythmia-database-1.0.0
    python benchmarks/signal_sets.py bearings "CWRU_Bearing_NumPy/Data/1797 RPM"

The first folder has PhysioNet's .dat, .hea and .atr files, and needs `pip install wfdb`. The second
has files such as 1797_B_7_DE12.npz. Each command writes its data set and its runs into the current
folder, prints a table, and saves a line for each model and seed in SET.jsonl. Times are CPU
seconds on one thread.
"""

import argparse
import json
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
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
    "heartbeats": ["data.path=heartbeats.npz", "data.balance=sampling", "train.max_steps=1500"],
    "bearings": ["data.path=bearings", "data.signals.channels=DE"],
}
HEADS = {"capsules": [], "softmax": ["model.head=softmax"]}
MOST_OF_A_CLASS = 3000  # for the forest, which learns rare classes better from an even sample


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


def figures(dataset: Dataset, answers: dict[str, np.ndarray]) -> dict[str, Any]:
    """Score a model's answers for the validation and test windows."""
    true, predicted = samples(dataset, "test")[1], answers["test"]
    return {
        "accuracy": accuracy_score(true, predicted),
        "macro_f1": f1_score(true, predicted, average="macro"),
        "validation_macro_f1": f1_score(
            samples(dataset, "val")[1], answers["val"], average="macro"
        ),
        "total": len(true),
        **{
            name: dict(zip(dataset.spec.classes, values.round(4).tolist(), strict=True))
            for name, score in (("sensitivity", recall_score), ("precision", precision_score))
            for values in [score(true, predicted, average=None, zero_division=0)]
        },
    }


def network_answers(name: str, head: str, seed: int, dataset: Dataset) -> dict[str, np.ndarray]:
    """Train the preset or its twin, and give its classes for the validation and test windows."""
    settings = [*SETTINGS[name], *HEADS[head], f"seed={seed}", "runtime.threads=1"]
    run = capsctl.train("signals", settings, run_dir=f"runs/{name}-{head}-{seed}")
    model = capsctl.load(run.path)
    return {s: model.scores(samples(dataset, s)[0]).argmax(1).numpy() for s in ("val", "test")}


def baseline_answers(name: str, kind: str, seed: int, dataset: Dataset) -> dict[str, np.ndarray]:
    """Fit scikit-learn's model to a beat's samples, or to the spectrum of a vibration."""

    def features(windows: np.ndarray) -> np.ndarray:
        return np.abs(np.fft.rfft(windows)) if name == "bearings" else windows

    windows, classes = samples(dataset, "train")
    model = make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=500)
    )
    if kind == "forest":
        model = RandomForestClassifier(class_weight="balanced", random_state=seed)
        order = np.random.default_rng(seed).permutation(len(classes))
        kept = np.concatenate([order[classes[order] == c][:MOST_OF_A_CLASS] for c in set(classes)])
        windows, classes = windows[kept], classes[kept]
    model.fit(features(windows), classes)
    return {split: model.predict(features(samples(dataset, split)[0])) for split in ("val", "test")}


def measure(name: str, models: list[str], seeds: list[int]) -> Iterator[dict[str, Any]]:
    """Give a line of figures for each model and seed. No seed changes these sets' splits."""
    dataset = load_dataset(load_config("signals", SETTINGS[name]).data, 0)
    for model in models:
        for seed in seeds[:1] if model == "logistic" else seeds:  # which has nothing random
            start = time.process_time()
            answering = network_answers if model in HEADS else baseline_answers
            found = figures(dataset, answering(name, model, seed, dataset))
            seconds = round(time.process_time() - start, 1)
            yield {"name": f"{model}/seed={seed}", **found, "cpu_seconds": seconds}


def show(lines: list[dict[str, Any]]) -> None:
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
    (write_heartbeats if options.set == "heartbeats" else write_bearings)(options.folder)
    lines = []
    with threadpool_limits(1), Path(f"{options.set}.jsonl").open("a", buffering=1) as file:
        for line in measure(options.set, options.models, options.seeds) if options.models else ():
            file.write(json.dumps(line) + "\n")
            lines.append(line)
    show(lines)


if __name__ == "__main__":
    main()
