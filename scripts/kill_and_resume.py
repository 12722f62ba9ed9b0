"""Kill trainings at random moments, and check that each resumes to the uninterrupted result.

Each trial starts a fresh run, sends it SIGKILL, resumes it, and compares its weights, its best
checkpoint, its metrics and its TensorBoard steps with those of a run that was left alone.
Checkpoints are written every other step, so many kills land inside a save.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

from capsctl.cli.main import run
from capsctl.figures.tensorboard import read_events

SHARED = """data.train_limit=90 data.val_fraction=0.01 data.test_limit=2 train.batch_size=16
train.epochs=8 train.log_every=3 train.checkpoint_every=2 runtime.device=cpu runtime.threads=1"""
MODELS = [  # one with batch norm, one with dropout
    "model.name=fast model.widths=[8,16] model.strides=[2,2] data.augment.rotate=10",
    "model.name=cnn model.widths=[8] model.kernel_sizes=[3] model.dense_widths=[32]",
]


def quietly(arguments: list[str]) -> None:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as errors,
    ):
        status = run(arguments)
    if status:
        sys.exit(errors.getvalue())


def outcome(folder: Path) -> tuple[object, ...]:
    checkpoints = [
        torch.load(folder / f"checkpoints/{name}.pt", weights_only=True)
        for name in ("last", "best")
    ]
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    events = [event for path in (folder / "tensorboard").iterdir() for event in read_events(path)]
    return (
        [tensor.numpy().tobytes() for saved in checkpoints for tensor in saved["weights"].values()],
        [line | {"images_per_second": None} for line in lines],
        [
            (event.step, value.tag)
            for event in events
            for value in event.summary.value
            if event.step
        ],
        json.loads((folder / "results.json").read_text())["confusion"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    moments = random.Random(args.seed)
    # Each training is a real process, forked from a server that has done the slow imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["capsctl.commands.fit", "torch._dynamo", "sklearn.model_selection"]
    )

    def start(*arguments: object) -> multiprocessing.Process:
        process = context.Process(target=quietly, args=(["train", *map(str, arguments)],))
        process.start()
        return process

    def begin(model: str, folder: Path) -> multiprocessing.Process:
        process = start("demo", *SHARED.split(), *model.split(), "--run-dir", folder)
        while process.is_alive() and not (folder / "config.yaml").exists():  # no run exists before
            time.sleep(0.001)
        return process

    with tempfile.TemporaryDirectory() as scratch:
        expected, seconds = {}, {}
        for number, model in enumerate(MODELS):
            process, since = begin(model, Path(scratch, f"whole-{number}")), time.monotonic()
            process.join()
            seconds[model] = time.monotonic() - since
            expected[model] = outcome(Path(scratch, f"whole-{number}"))

        kills = passed = 0
        while kills < args.kills:
            model, folder = MODELS[kills % len(MODELS)], Path(tempfile.mkdtemp(dir=scratch))
            process, delay = begin(model, folder), moments.uniform(0, seconds[model])
            time.sleep(delay)
            process.kill()
            process.join()
            if process.exitcode == 0:  # it had already finished, so this was no trial
                continue
            place = "inside a save" if list(folder.rglob("*.pt.*.partial")) else "elsewhere"
            place = place if (folder / "checkpoints").exists() else "before any checkpoint"
            (resumed := start("--resume", folder)).join()
            same = resumed.exitcode == 0 and outcome(folder) == expected[model]
            kills, passed = kills + 1, passed + same
            print(f"kill {kills} at {delay:.2f} s, {place}: {'same' if same else 'DIFFERENT'}")
    print(f"{passed} of {kills} resumed runs equal the uninterrupted one")
    sys.exit(passed != kills)


if __name__ == "__main__":
    main()
