"""Run folders that later releases must open and resume, and the data that they trained on.

`python tests/stored_runs.py tests/stored/format-N [KIND ...]` stores them with the capsctl that is
installed. Name only the kinds that are new or that the format changes, as some are large.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image
from waves import waves, write_recordings

import capsctl
from capsctl.training.step import TrainingStep

from helpers import SMALL_CANONICAL, SMALL_SCAE, cli, digits, write_images

MODEL = "model.widths=[4,4] model.strides=[2,4] model.primary_types=1 model.primary_dim=4"
SHARED = f"""{MODEL} model.class_dim=4 model.decoder_widths=[2] model.decoder_resolution=4
train.max_steps=24 train.batch_size=8 train.validate_every=4 runtime.device=cpu"""
SWEEP = "demo model.filters=2 model.primary_types=1 model.class_dim=2 loss.reconstruction_weight=0"
SWEEP += " data.train_limit=40 data.test_limit=20 train.max_steps=6 seed=0,1"
STOPPED_AT = 10
DATA = {"folders": "folders", "deep": "deep", "floats": "floats.npz", "table": "folders/list.csv"}
SHORT = "train.max_steps=14 train.batch_size=8 runtime.device=cpu"
KINDS = {
    "autoencoder": f"""scae/mnist-fast data.path=folders data.clusters=3 {" ".join(SMALL_SCAE)}
        model.attention_width=4 model.heads=1 model.special_features=2 model.objects=3 {SHORT}""",
    "constellations": f"""scae/constellations model.blocks=1 model.attention_width=4
        model.object_inputs=4 model.object_dim=4 data.generated_test_size=30 {SHORT}""",
    "multi-label": f"custom data.path=folders/list.csv data.multi_label=true {SHARED}",
    "backbone": f"""custom data.path=folders model.backbone=test_efficientnet
        model.pretrained=false model.backbone_side=64 model.primary_types=1 model.primary_dim=4
        model.class_dim=4 loss.reconstruction_weight=0 train.optimizer=adam {SHORT}""",
    "regression": f"custom data.path=folders data.task=regression {SHARED}",
    "ordinal": f"custom data.path=folders data.task=ordinal {SHARED}",
    "signals": f"""signals data.path=sounds data.signals.window=32 model.widths=[4,4]
        model.primary_types=1 model.primary_dim=4 model.class_dim=4 model.decoder_widths=[2]
        train.refit_steps=0 {SHORT}""",
    "relative": f"""hitnet/mnist data.path=folders model.filters=2 model.class_dim=4
        model.decoder_widths=[2] model.decoder_resolution=4 {SHORT}""",
    "transforming": f"""transforming/mnist data.path=folders data.image_size=10 model.capsules=2
        model.recognition_units=3 model.generation_units=3 model.motion=affine {SHORT}""",
    "canonical": f"""canonical/shapes data.path=clouds.npz {" ".join(SMALL_CANONICAL)}
        model.blocks=0 train.lr=1e-3 {SHORT}""",
    "masks": f"""segment data.path=masks.npz model.width=8 model.depth=1 runtime.precision=float32
        {SHORT}""",
    "scene": f"""hyperspectral data.path=scene.npz data.scene.split=random data.scene.patch=3
        model.spectral_width=2 model.widths=[4] model.strides=[2] model.primary_types=1
        model.primary_dim=4 model.class_dim=4 {SHORT}""",
}


def write_data():
    """Into the current folder. Gives files to predict for each run."""
    images, labels = digits("train", 200)
    images, labels = images[labels < 3], labels[labels < 3]
    write_images(Path("folders"), images, labels)
    write_images(Path("deep"), images.astype(np.uint16) * 16, labels)
    np.savez("floats.npz", images=images / 127.5 - 1, labels=labels)
    brightest = images.reshape(len(images), -1).argsort(axis=1, kind="stable")[:, -40:]
    clouds = np.stack([*divmod(brightest, 28), brightest % 5], axis=2)
    np.savez("clouds.npz", points=clouds, labels=labels)
    np.savez("masks.npz", images=images, masks=(images > 127).astype(np.uint8))
    np.savez("scene.npz", cube=images[:6].transpose(1, 2, 0), labels=np.where(images[0] > 0, 2, 1))
    rows = [
        f"{label}/{n:04}.png,{label}{'|odd' * (label == 1)},P{n // 3},{('train', 'test')[n % 2]}"
        for n, label in enumerate(labels.tolist())
    ]
    Path("folders/list.csv").write_text("\n".join(["path,label,patient,data set", *rows]))
    write_recordings("sounds", *waves(2, 2, length=600), ".wav")
    Image.fromarray(images[0] / np.float32(255)).save("float.tif")
    return ["folders/0/0000.png", "deep/1/0001.png", "float.tif"]


def answers(run, files):
    report = cli("eval", run, "--json").json
    return {
        "confusion": report["confusion"],
        "classes": report["classes"],
        "step": report["step"],
        "scores": capsctl.load(run).scores(files).tolist(),
    }


def answers_of_kind(run, files):
    """Give what any run says. A model of points takes no files, so its losses stand in."""
    report = cli("eval", run, "--json").json
    if report["data"] == "sounds":
        files = ["sounds/0/000.wav"]
    if report["task"] == "regression":
        values = capsctl.load(run).values(files).flatten().tolist()
        return {"step": report["step"], "scores": [report["mae"], *values]}
    if report["task"] in ("motions", "canonical"):
        given = files if report["task"] == "motions" else np.load("clouds.npz")["points"][:1]
        capsules = capsctl.load(run).capsules(given).flatten().tolist()
        return {"step": report["step"], "scores": [report["metric"]["value"], *capsules]}
    if report["data"] in ("masks.npz", "scene.npz"):
        given = files if report["task"] == "masks" else "scene.npz"
        (pixels,) = capsctl.load(run).scores(given)
        return {"step": report["step"], "scores": pixels.mean((1, 2)).log().tolist()}
    found = {key: report[key] for key in ("classes", "step", "correct", "total")}
    if report["data"] == "constellations":
        return found | {"scores": list(report["losses"].values())}
    return found | {"scores": capsctl.load(run).scores(files).tolist()}


def _stop_in_step(number):
    original, calls = TrainingStep.__call__, iter(range(1, 10**6))

    def step(self, *batch):
        if next(calls) == number:
            signal.raise_signal(signal.SIGINT)
        return original(self, *batch)

    return mock.patch.object(TrainingStep, "__call__", step)


def store(target):
    files, expected = write_data(), {}
    for name, path in DATA.items():
        arguments = ["custom", f"data.path={path}", *SHARED.split(), "--run-dir", f"runs/{name}"]
        arguments += ["data.multi_label=false"] * (name == "table")
        with _stop_in_step(STOPPED_AT):
            cli("train", *arguments, status=130)
        cli("train", "--resume", shutil.copytree(f"runs/{name}", f"whole/{name}"))
        expected[name] = {
            "stopped": answers(f"runs/{name}", files),
            "finished": answers(f"whole/{name}", files),
        }
    cli("sweep", *SWEEP.split())
    (sweep,) = Path("runs").glob("sweep-*")
    expected[sweep.name] = {run.name: answers(run, files[:1]) for run in sweep.glob("seed=*")}
    for path in (sweep / "seed=1").iterdir():  # as if the sweep had stopped before it
        if path.name != "config.yaml":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    skipped = shutil.ignore_patterns("figures", ".lock", "train.log")
    shutil.copytree("runs", target / "runs", ignore=skipped)
    (target / "runs/expected.json").write_text(json.dumps(expected) + "\n")


def store_kinds(target, names):
    """Store a stopped run of these `KINDS`, with its answers then and once it has finished."""
    files, expected = write_data()[:1], {}
    for name in names:
        with _stop_in_step(STOPPED_AT):
            cli("train", *KINDS[name].split(), "--run-dir", f"kinds/{name}", status=130)
        cli("train", "--resume", shutil.copytree(f"kinds/{name}", f"whole/{name}"))
        expected[name] = {
            "stopped": answers_of_kind(f"kinds/{name}", files),
            "finished": answers_of_kind(f"whole/{name}", files),
        }
    skipped = shutil.ignore_patterns("figures", ".lock", "tensorboard")
    shutil.copytree("kinds", target / "kinds", ignore=skipped)
    (target / "kinds/expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    # Paths stay relative, so that the stored runs work in any folder.
    with tempfile.TemporaryDirectory() as scratch, mock.patch("capsctl.config.layers.anchor_paths"):
        os.chdir(scratch)
        store(destination)
        store_kinds(destination, sys.argv[2:] or KINDS)
