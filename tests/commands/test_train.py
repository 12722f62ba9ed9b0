import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from capsctl.config import load_config
from capsctl.config.presets import presets
from capsctl.data.sources import mnist
from capsctl.data.sources.arrays import Labelled

import formats
from helpers import (
    SMALL_MODELS,
    TINY,
    checkpoint,
    cli,
    digits,
    metrics,
    refused,
    results,
    same_weights,
    train,
    write_images,
)


def test_the_run_folder_has_everything(trained):
    found = results(trained)
    assert found["accuracy"] > 0.85 and found["total"] == 100
    assert {"config", "time", "versions", "hardware", "per_class", "confusion"} <= set(found)
    lines = metrics(trained)
    assert [line["step"] for line in lines] == list(range(10, 251, 10))
    assert lines[-1]["loss"] < lines[0]["loss"] and all(
        line["images_per_second"] > 0 for line in lines
    )
    assert not (trained / "checkpoints/best.pt").exists()  # nothing was held out

    events = EventAccumulator(str(trained / "tensorboard")).Reload()
    scalars = {"loss", "class_loss", "reconstruction_error", "accuracy", "lr", "images_per_second"}
    assert {f"train/{name}" for name in scalars} | {"routing/entropy"} <= set(
        events.Tags()["scalars"]
    )
    assert set(events.Tags()["images"]) == {"reconstructions", "test/confusion"}
    assert b"model.routing_iterations" in b"".join(events.PluginTagToContent("hparams").values())
    assert events.Scalars("test/accuracy")[0].value == pytest.approx(found["accuracy"])


def test_the_saved_config_repeats_the_run(tmp_path):
    result = cli("train", *TINY, "train.max_steps=5", "seed=3")
    (first,) = Path("runs").iterdir()
    assert "cpu" in result.err and "tuned kernels" in result.err and "images/s" in result.err
    assert "\x1b" not in result.err and "Accuracy" in result.out
    assert same_weights(first, train(tmp_path / "again", first / "config.yaml"))


def test_an_existing_run_or_anyones_folder_is_never_overwritten(trained, tmp_path):
    before = (trained / "config.yaml").read_text()
    assert "--resume" in refused("train", *TINY, "--run-dir", trained)
    assert (trained / "config.yaml").read_text() == before
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    assert "never overwritten" in refused("train", *TINY, "--run-dir", "mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["notes.txt"]


def test_only_validation_data_steers_training(tmp_path, monkeypatch):
    settings = [
        *TINY,
        "data.val_fraction=0.02",
        "train.epochs=4",
        "train.patience=2",
        "train.lr=0.02",
    ]
    first = train(tmp_path / "a", *settings)
    sample = mnist.load_sample(None)
    other_test = Labelled(255 - sample["test"].images, (sample["test"].labels + 1) % 10)
    arrays = {
        f"{s}_{k}": v[:, 0] if k == "images" else v
        for s, part in (sample | {"test": other_test}).items()
        for k, v in part._asdict().items()
    }
    np.savez(tmp_path / "sample.npz", **arrays)
    monkeypatch.setattr(mnist, "SAMPLE", tmp_path / "sample.npz")
    second = train(tmp_path / "b", *settings)
    assert same_weights(first, second) and results(first)["auc"] != results(second)["auc"]
    best = max(
        (m for m in metrics(first) if "val_accuracy" in m),
        key=lambda m: (m["val_accuracy"], -m["val_class_loss"]),
    )
    assert checkpoint(first, "best")["step"] == checkpoint(second, "best")["step"] == best["step"]
    assert (results(first)["checkpoint"], results(first)["step"]) == ("best.pt", best["step"])


def test_training_stops_at_a_target_validation_accuracy(tmp_path):
    settings = [
        "data.val_fraction=0.02",
        "train.max_steps=500",
        "train.lr=0.02",
        "train.schedule=constant",
    ]
    run = train(tmp_path / "run", *TINY, *settings, "train.target_accuracy=0.5")
    *earlier, last = [line["val_accuracy"] for line in metrics(run) if "val_accuracy" in line]
    assert max(earlier, default=0) < 0.5 <= last and results(run)["steps"] < 500


TESTED_ELSEWHERE = ("custom", "hyper", "signals", "scae/", "seg", "transforming/", "canonical/")


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in presets() if not n.startswith(TESTED_ELSEWHERE)])
def test_every_preset_trains_evaluates_and_draws(name, format_root, tmp_path):
    """On files in each data set's true format. Only the layers' widths are reduced."""
    config = load_config(name)
    narrow = [
        setting for setting in SMALL_MODELS[config.model.name][1:] if config.model.name != "cnn"
    ]
    if config.model.name == "cnn":
        narrow = [f"model.widths={[8] * len(config.model.widths)}"]
    settings = [
        "train.max_steps=2",
        "train.batch_size=4",
        "data.train_limit=20",
        "data.test_limit=3",
        "train.refit_steps=0",
    ]
    run = train(tmp_path / "run", name, f"data.root={format_root}", *settings, *narrow)
    report = cli("eval", run, "--json").json
    assert report["total"] == 3 and report["confusion"] == results(run)["confusion"]
    assert ("familiar" in report) == (
        "affnist" in config.data.name or config.data.viewpoints != "all"
    )
    assert ("half_credit_accuracy" in report) == (config.data.name == "multimnist")
    for command in (
        ["reconstruct", "--count", 2],
        ["perturb-dims", "--step", 0.25, "--out", "p.gif"],
    ):
        if config.has_decoder:
            assert Image.open(cli(*command, run).out.strip()).height > 100
        else:
            assert "no decoder" in refused(*command, run)


def test_a_cifar10_preset_runs_on_image_folders(tmp_path):
    for split in ("train", "test"):
        write_images(tmp_path / "jpeg" / split, *formats.colour_digits(split), ".jpg")
    found = results(
        train(
            tmp_path / "run",
            "capsnet/cifar10",
            "data.path=jpeg",
            *SMALL_MODELS["capsnet"],
            "train.max_steps=1",
            "data.test_limit=2",
        )
    )
    assert (found["data"], found["train_images"], found["config"]["data"]["path"]) == (
        "jpeg",
        60,
        "jpeg",
    )
    assert checkpoint(tmp_path / "run")["data"]["size"] == [24, 24]


def test_a_config_that_cannot_fit_is_refused_before_training(digit_folder):
    message = refused(
        "train",
        "capsnet/mnist",
        f"data.path={digit_folder}",
        "data.image_size=224",
        "model.class_dim=4096",
    )
    assert "346,112 primary capsules" in message and "data.image_size" in message
    assert not list(Path("runs").iterdir())


def test_the_default_fits_large_images_of_many_classes(tmp_path):
    for number in range(100):
        (tmp_path / f"d/{number}").mkdir(parents=True)
        Image.new("RGB", (224, 224)).save(tmp_path / f"d/{number}/a.png")
    summary = cli("summary", "custom", "data.path=d", "--json").json
    assert summary["input"] == [3, 224, 224] and summary["memory_bytes"] < 4e9


def test_images_too_small_for_a_model_are_refused():
    assert "too small" in refused("summary", "demo", "data.image_size=12")


@pytest.mark.slow
def test_a_backbone_starts_from_pretrained_weights_and_loads_without_them(
    digit_folder, tmp_path, monkeypatch
):
    import timm

    create, asked = timm.create_model, []

    def marked(name, pretrained, **options):
        asked.append(pretrained)
        model = create(name, False, **options)
        if pretrained:
            torch.nn.init.constant_(model.conv1.weight, 0.01)
        return model

    monkeypatch.setattr(timm, "create_model", marked)
    settings = [
        "model.backbone=timm/resnet18.a1_in1k",
        "model.backbone_lr_scale=0",
        "model.backbone_side=64",
    ]
    run = train(
        tmp_path / "run",
        "custom",
        f"data.path={digit_folder}",
        *settings,
        "train.max_steps=1",
        "train.batch_size=4",
    )
    assert (checkpoint(run)["weights"]["encoder.features.layers.conv1.weight"] == 0.01).all()
    asked.clear()
    assert cli("eval", run, "--json").json["confusion"] == results(run)["confusion"]
    assert asked and not any(asked)
    assert "timm has no model" in refused(
        "summary", "custom", f"data.path={digit_folder}", "model.backbone=hf-hub:a/b"
    )


def test_saved_splits_outlive_new_files_and_a_move(digit_folder, tmp_path):
    run = train(tmp_path / "run", *TINY, f"data.path={digit_folder}", "train.max_steps=3")
    Image.fromarray(digits("test", 1)[0][0]).save(digit_folder / "0/new.png")
    shutil.move(digit_folder, "moved")
    assert "does not exist" in refused("eval", run)
    result = cli("eval", run, "--set", "data.path=moved", "--json")
    assert result.json["confusion"] == results(run)["confusion"] and "0/new.png" in result.err
    cli("train", "--resume", run, "data.path=moved", "train.max_steps=4")
    next(Path("moved").glob("1/*")).unlink()
    shutil.rmtree("moved/2")
    assert "not the ones" in refused("train", "--resume", run, "train.max_steps=5")
