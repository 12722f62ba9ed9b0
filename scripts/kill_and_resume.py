"""End trainings at random moments, and check that each resumes to the uninterrupted result.

Each trial starts a fresh run and ends it by SIGKILL, by SIGHUP, or by closing its output's pipe. It
then resumes it, and compares its weights, its best checkpoint, metrics and TensorBoard steps
with those of a run that was left alone. Checkpoints are written every other step, so many kills
land inside a save. A run that was asked to stop must also have saved the step that it had reached.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from capsctl.cli.main import main as program
from capsctl.data.sources.mnist import SAMPLE
from capsctl.experiments.processes import IMPORTS
from capsctl.figures import console
from capsctl.figures.tensorboard import read_events
from capsctl.run.folder import Run

SHARED = """demo data.train_limit=90 data.test_limit=2 train.batch_size=16 train.epochs=8
train.log_every=3 train.checkpoint_every=2 runtime.device=cpu runtime.threads=1"""
FAST = "model.name=fast model.widths=[8,16] model.strides=[2,2] data.augment.rotate=10"
FAST += " train.refit_steps=8"
RUNS = [  # with batch norm; with dropout; on files of the user's, in groups
    f"{FAST} data.val_fraction=0.01",
    "model.name=cnn model.widths=[8] model.kernel_sizes=[3] model.dense_widths=[32] "
    "data.val_fraction=0.01",
    f"{FAST} data.path=scans/list.csv data.val_fraction=0.1",
]
ENDINGS = ["SIGKILL", "SIGHUP", "SIGKILL", "closed pipe"]


def command(arguments: list[str], pipe: Connection) -> None:
    """Run the real program, with its output sent to `pipe` and a line of progress at every step."""
    for stream in (1, 2):
        os.dup2(pipe.fileno(), stream)
    sys.stdout = os.fdopen(1, "w", closefd=False)  # the old one may believe that it is a file
    console._SECONDS_BETWEEN_LINES = 0
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # even if this script runs under nohup
    # A cache for each run, so that kills also land inside the decoding.
    os.environ["XDG_CACHE_HOME"] = os.path.abspath(f"{arguments[-1]}.cache")  # noqa: PTH100
    sys.argv = ["capsctl", *arguments]
    program()


def write_scans(folder: Path) -> None:
    """Write a small data set as a user might have it: PNG files, and a table with patients."""
    folder.mkdir()
    with np.load(SAMPLE) as sample:
        images, labels = sample["train_images"][:140], sample["train_labels"]
    for number, image in enumerate(images):  # 12-bit, and dark on light
        Image.fromarray((255 - image).astype(np.uint16) * 16).save(folder / f"{number}.png")
    rows = [f"{number},{labels[number] % 4},P{number // 3}" for number in range(len(images))]
    (folder / "list.csv").write_text("\n".join(["id,label,patient", *rows]))


def outcome(folder: Path) -> dict[str, object]:
    """Return everything about a finished run that an interruption must not change."""
    checkpoints = [
        torch.load(folder / f"checkpoints/{name}.pt", weights_only=True)
        for name in ("last", "best")
    ]
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    events = [event for path in (folder / "tensorboard").iterdir() for event in read_events(path)]
    return {
        "weights": [
            tensor.numpy().tobytes()
            for saved in checkpoints
            for tensor in saved["weights"].values()
        ],
        "metrics": [line | {"images_per_second": None} for line in lines],
        "events": [
            (event.step, value.tag)
            for event in events
            for value in event.summary.value
            if event.step
        ],
        "confusion": json.loads((folder / "results.json").read_text())["confusion"],
    }


def saved_all(folder: Path) -> bool:
    """Return whether a run's newest checkpoint is at least as late as its last logged step."""
    run = Run(folder)
    if not run.metrics:
        return True
    newest = run.newest()
    return newest is not None and newest.step >= run.metrics[-1]["step"]


def place_of_ending(folder: Path) -> str:
    """Say what a run was doing when it was ended, from the files that it left."""
    if not (folder / "checkpoints").exists():
        return "before any checkpoint"
    return "inside a save" if list(folder.rglob("*.pt.*.partial")) else "elsewhere"


def main() -> None:
    """Run each training undisturbed, and then end, resume and compare it many times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    moments = random.Random(args.seed)
    # Each training is a real process, forked from a server that has done the slow imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(IMPORTS)

    def start(*arguments: object) -> tuple[multiprocessing.Process, Connection]:
        """Start `capsctl train` in a new process, and return it with the pipe of its output."""
        ours, theirs = context.Pipe(duplex=False)  # it holds more than a run writes
        process = context.Process(target=command, args=(["train", *map(str, arguments)], theirs))
        process.start()
        theirs.close()
        return process, ours

    def begin(settings: str, folder: Path) -> tuple[multiprocessing.Process, Connection]:
        """Start a new run, and wait until its folder exists."""
        process, pipe = start(*SHARED.split(), *settings.split(), "--run-dir", folder)
        while process.is_alive() and not (folder / "config.yaml").exists():  # no run exists before
            time.sleep(0.001)
        return process, pipe

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_scans(Path("scans"))
        expected, seconds = {}, {}
        for number, settings in enumerate(RUNS):
            process, pipe = begin(settings, Path(f"whole-{number}"))
            since = time.monotonic()
            process.join()
            if process.exitcode:
                output = os.read(pipe.fileno(), 1 << 16).decode()
                sys.exit(f"{output}An undisturbed run ended with status {process.exitcode}")
            seconds[settings] = time.monotonic() - since
            expected[settings] = outcome(Path(f"whole-{number}"))

        kills = passed = 0
        while kills < args.kills:
            settings, ending = RUNS[kills % len(RUNS)], ENDINGS[kills % len(ENDINGS)]
            folder = Path(tempfile.mkdtemp(dir=scratch))
            process, pipe = begin(settings, folder)
            delay = moments.uniform(0, seconds[settings])
            time.sleep(delay)
            if ending == "closed pipe":
                pipe.close()
            elif process.is_alive():
                os.kill(process.pid, getattr(signal, ending))
            process.join()
            if process.exitcode == 0:  # it had already finished, so this was no trial
                continue
            place = place_of_ending(folder)
            kept = ending == "SIGKILL" or saved_all(folder)
            resumed, pipe = start("--resume", folder)
            resumed.join()
            found = outcome(folder) if resumed.exitcode == 0 else {}
            faults = [
                name for name, value in expected[settings].items() if found.get(name) != value
            ]
            kills += 1
            if not kept:
                verdict = "UNSAVED"
            elif faults:
                verdict = f"DIFFERENT {faults}"
            else:
                verdict = "same"
                passed += 1
            print(f"{kills}: {ending} at {delay:.2f} s, {place}: {verdict}", flush=True)
    print(f"{passed} of {kills} resumed runs equal the uninterrupted one")
    sys.exit(0 if passed == kills else 1)


if __name__ == "__main__":
    main()
