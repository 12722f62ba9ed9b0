import _thread
import logging
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import capsctl
from capsctl.training.step import TrainingStep

from helpers import TINY, TINY_CUSTOM, checkpoint, cli, digits, refused, same_weights, train

SMALL = {"model": {"widths": [8, 16], "strides": (2, 2), "primary_types": 2}, "train.max_steps": 5}


@pytest.mark.slow
def test_it_makes_the_run_that_the_command_makes(capsys):
    settings = dict(setting.split("=") for setting in TINY[1:]) | {
        "train.epochs": 1,
        "data.crop": None,
    }
    run = capsctl.train("demo", settings, run_dir="a")
    assert "Training  7/7" in capsys.readouterr().err and run.path == Path("a")
    assert same_weights(run.path, train(Path("b"), *TINY, "train.epochs=1"))
    assert run.metrics[-1]["step"] == run.results["steps"] == 7
    assert capsctl.evaluate(run) == cli("eval", "a", "--json").json
    assert capsctl.evaluate("a", split="train", overrides={"tta.flip": True})["total"] == 100
    for overrides, folder in (({"train.epoch": 1}, "c"), ({"seed": 1}, "a")):
        with pytest.raises(capsctl.UserError) as error:
            capsctl.train("demo", overrides, run_dir=folder)
        arguments = [f"{key}={value}" for key, value in overrides.items()]
        assert str(error.value) in refused("train", "demo", *arguments, "--run-dir", folder)


def test_it_warns_of_what_casts_doubt_on_the_score(capsys):
    blank, labels = np.zeros((40, 8, 8), np.uint8), np.arange(40) % 2
    images, _ = digits("train", 40)
    data = {"train": (images[:, 10:18, 10:18], labels), "test": (blank, labels)}
    run = capsctl.train("custom", SMALL | {"train.refit_steps": 0}, data=data)
    (never,) = [text for text in run.results["cautions"] if text.startswith("Never predicted")]
    assert f"Warning: {never}" in capsys.readouterr().err


@pytest.mark.slow
def test_arrays_tensors_and_datasets_are_the_same_data():
    images, labels = digits("train", 60)
    np.savez("d.npz", images=images, labels=labels)
    expected = train(Path("file"), *TINY_CUSTOM, "data.path=d.npz", "train.max_steps=5")
    floats = torch.from_numpy(images)[:, None] / 255
    for data in (
        (images, labels),
        (list(map(Image.fromarray, images)), list(map(str, labels))),
        torch.utils.data.TensorDataset(floats, torch.from_numpy(labels)),
    ):
        run = capsctl.train("custom", SMALL, data=data)
        assert same_weights(run.path, expected)
    moved = Path(shutil.move(run.path, "moved"))
    assert capsctl.evaluate(moved)["confusion"] == cli("eval", expected, "--json").json["confusion"]
    assert capsctl.train(resume=moved, overrides={"train.max_steps": 6}).results["steps"] == 6


@pytest.mark.slow
def test_a_datasets_classes_name_its_numbers_and_splits_are_kept(digit_folder):
    for digit, name in enumerate("abcdefghij"):
        (digit_folder / str(digit)).rename(digit_folder / name)
    Image.new("L", (40, 30)).save(digit_folder / "a/larger.png")
    data = {"train": ImageFolder(digit_folder), "test": digits("test", 20)}
    run = capsctl.train("custom", SMALL, data=data)
    assert (run.results["classes"], run.results["total"]) == (list("abcdefghij"), 20)
    assert capsctl.evaluate(run, digits("test", 20))["confusion"] == run.results["confusion"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((4, 8, 8)), "should be .images, labels."),
        ((np.zeros((4, 8, 8)), [0, 1]), "2 entries for 4 images"),
        ({"tset": (np.zeros((4, 8, 8)), [0, 1] * 2)}, "Did you mean 'test'"),
        (([np.zeros((8, 8)), np.zeros((9, 8))], [0, 1]), "need one shape"),
    ],
)
def test_bad_data_is_refused_and_leaves_nothing(data, message):
    with pytest.raises(capsctl.UserError, match=message):
        capsctl.train("custom", data=data, run_dir="run")
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("raised_inside", [False, True])
def test_an_interrupt_saves_and_the_process_is_left_as_it_was(monkeypatch, raised_inside):
    settings = [*TINY[1:], "train.max_steps=60", "runtime.threads=2", "runtime.deterministic=true"]
    whole = capsctl.train("demo", settings)
    original, calls = TrainingStep.__call__, iter(range(10**6))

    def step(self, *batch):
        if next(calls) == 3:
            if raised_inside:
                raise KeyboardInterrupt
            _thread.interrupt_main()
            time.sleep(0.3)
        return original(self, *batch)

    def state():
        logger, generator = logging.getLogger("capsctl"), torch.get_rng_state().tolist()
        flags = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        return list(logger.handlers), logger.propagate, generator, flags

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    before = state()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingStep, "__call__", step)
        patch.setattr(signal, "signal", None)  # installing a handler would fail
        capsctl.train("demo", settings, run_dir="run")
    assert state() == before and 3 <= checkpoint(Path("run"))["step"] < 60
    assert same_weights(capsctl.train(resume="run").path, whole.path)


def test_a_model_takes_uint8_arrays_and_draws_the_predicted_class(trained):
    model, images = capsctl.load(trained), digits("test", 5)[0]
    floats = torch.from_numpy(images)[:, None] / 255
    for form in (images, images[:, None], images[..., None].repeat(3, 3), list(images)):
        torch.testing.assert_close(model.scores(form), model.scores(floats))
    assert model.predict(images[2]) == model.predict(floats[2:3])
    torch.testing.assert_close(
        model.reconstruct(images), model.network.reconstruct(floats)[1][:, 0]
    )
    assert model.prepare([]).shape == model.reconstruct([]).shape == (0, 1, 28, 28)
    with pytest.raises(capsctl.UserError, match="uint8"):
        model.predict(images / 255)
