"""Runs on signals, through every command."""

import csv
import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from waves import TINY_SIGNALS, waves, write_recordings, write_rows

import capsctl
from capsctl.config import load_config
from capsctl.config.augment import AugmentConfig
from capsctl.data.draws import make_keys
from capsctl.data.kinds import kind_of
from capsctl.data.signals.augment import augment, corrupt
from capsctl.data.spec import DataSpec
from capsctl.models import Network
from capsctl.nn import PrimaryCapsules, PrimaryCapsules1d
from capsctl.run.trained import open_run

from helpers import at_call, checkpoint, cli, refused, results, same_weights, train

UNITS = np.array([[1e-6], [300]], np.float32)  # of two channels: volts, and a converter's steps
LEVELS = np.array([[0], [1024]], np.float32)


def measured(*arguments, **options):
    signals, labels = waves(*arguments, channels=2, **options)
    return signals * UNITS + LEVELS, labels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals")
    write_recordings(folder / "set", *measured(24, length=200))
    settings = [f"data.path={folder}/set", "data.signals.window=48", "train.max_steps=80"]
    return train(folder / "run", *TINY_SIGNALS, *settings, "train.refit_steps=100")


@pytest.fixture
def arrays():
    signals, labels = waves()
    np.savez("set.npz", signals=signals, labels=labels)
    return [*TINY_SIGNALS, "data.path=set.npz"]


def test_it_learns_whatever_the_channels_units(run):
    assert results(run)["accuracy"] >= 0.9
    assert results(run)["groups"] == 4  # recordings, and not their 20 windows
    signals, labels = measured(20, seed=1)
    assert capsctl.evaluate(run, (signals, labels))["accuracy"] >= 0.9
    standardized = open_run(run).network.standardize(torch.from_numpy(signals)[:, :, None])
    assert standardized.std((0, 2, 3)).tolist() == pytest.approx([1, 1], abs=0.1)


def test_predict_flags_a_recording_unlike_the_training_data(run):
    np.save("usual.npy", measured(1, length=144, seed=1)[0][0].T)
    np.save("hiss.npy", (3 * np.random.default_rng(0).normal(size=(2, 144)) * UNITS + LEVELS).T)
    usual, hiss = cli("predict", run, "usual.npy", "hiss.npy", "--json").json
    assert hiss["unfamiliar"] and hiss["unfamiliarity"] > 2 * usual["unfamiliarity"]
    assert all(window["unfamiliar"] for window in hiss["windows"])


def test_predict_gives_a_recordings_answer_and_its_windows(run):
    signals, _ = measured(2, length=144, seed=1)
    np.save("changing.npy", np.concatenate([signals[0], signals[1][:, :48]], 1).T)
    (row,) = cli("predict", run, "changing.npy", "--json", "--top-k", 2).json
    places = [(window["start"], window["stop"], window["label"]) for window in row["windows"]]
    assert places == [(0, 48, "0"), (48, 96, "0"), (96, 144, "0"), (144, 192, "1")]
    scores = [g["score"] for w in row["windows"] for g in w["top_k"] if g["label"] == "0"]
    assert (row["label"], row["score"]) == ("0", pytest.approx(np.mean(scores), abs=1e-5))
    assert capsctl.load(run).predict("changing.npy")[0].score == pytest.approx(row["score"], 1e-4)
    lines = list(csv.reader(cli("predict", run, "changing.npy", "--csv").out.splitlines()))
    assert [line[:2] for line in lines[1::4]] == [
        ["changing.npy", "0"],
        ["changing.npy[144:192]", "1"],
    ]


def test_every_form_of_a_signal_gets_the_same_answer(run):
    signals, model = measured(3, seed=1)[0], capsctl.load(run)
    expected = model.scores(signals)
    forms = [signals.transpose(0, 2, 1), torch.from_numpy(signals), list(signals)]
    for form in (*forms, model.prepare(signals)):
        torch.testing.assert_close(model.scores(form), expected)
    np.savez("all.npz", signals=signals)
    write_rows("one.csv", signals[0].T, header=["a", "b"])
    found = [row["score"] for row in cli("predict", run, "all.npz", "one.csv", "--json").json]
    assert found == pytest.approx(expected.amax(1)[[0, 1, 2, 0]].tolist(), abs=1e-5)
    drawn = model.reconstruct(signals)[:, :, 0].numpy()
    assert np.abs((drawn - LEVELS) / UNITS).max() < 2  # in the signals' own units


def test_predict_names_what_is_wrong_and_answers_for_the_rest(run):
    good = measured(1)[0][0]
    files = {"good": good, "gap": np.where(np.arange(48) == 5, np.nan, good), "mono": good[0]}
    for name, values in (files | {"flat": good * 0, "scaled": good * 1000}).items():
        np.save(name, values)
    Path("film.mp4").write_text("frames")
    result = cli("predict", run, ".", "film.mp4", status=2)
    assert len(result.out.splitlines()) == 3
    for said in (
        "first at sample 5",
        "has 1 channel, and",
        "is constant",
        "same units",
        "no video",
    ):
        assert said in result.err


def test_a_table_is_predicted_with_or_without_its_labels():
    signals, labels = waves()
    rows = [[*signal[0], label] for signal, label in zip(signals, labels, strict=True)]
    run = train("run", *TINY_SIGNALS, f"data.path={write_rows('set.csv', rows)}")
    files = write_rows("with.csv", rows[:1]), write_rows("without.csv", [rows[0][:-1]])
    found = [row["score"] for row in cli("predict", run, *files, "--json").json]
    assert found == pytest.approx([float(capsctl.load(run).scores(signals[0, 0]).max())] * 2, 1e-3)
    copy = write_rows("copy.csv", rows)
    assert cli("eval", run, "--data", copy, "--json").json["training_images"] == 43


@pytest.mark.slow
def test_explain_finds_the_time_that_matters():
    signals = np.random.default_rng(0).normal(0, 0.1, (120, 128)).astype(np.float32)
    signals[1::2, 88:96] += 2
    run = capsctl.train(
        TINY_SIGNALS[0],
        [*TINY_SIGNALS[1:], "train.max_steps=60"],
        data=(signals, np.arange(120) % 2),
    )
    np.save("bump.npy", signals[1])
    cli("explain", run.path, "bump.npy", "--maps", "maps.npz")
    assert 86 <= np.load("maps.npz")["maps"][0, 0].argmax() <= 98


@pytest.mark.slow
def test_every_picture_is_drawn(run):
    own = run.parent / "set/0/000.npy"
    cli("reconstruct", run, own, "--out", "a.png")
    cli("perturb-dims", run, "--axes", "principal", "--out", "b.png")
    cli("perturb-dims", run, "--image", own, "--out", "c.gif")
    cli("predict", run, own, "--preview", "d.png")
    cli("check-data", own.parents[1], "data.signals.window=48", "--preview", "e.png")
    report = cli("inspect", run, "--json", "--out", ".").json
    for picture in ("a.png", "b.png", "c.gif", "d.png", "e.png", "votes.png"):
        assert np.asarray(Image.open(picture).convert("L")).std() > 5
    assert list(report["pose"]) == ["shift", "stretch", "gain"]
    assert report["vote_centres"]["columns"] == list(range(0, 48, 4))
    cli("report", run, "--out", "page.html")
    assert "data-frames" in Path("page.html").read_text()
    assert "takes signals" in refused("eval", run, "--attack", "fgsm")


@pytest.mark.slow
def test_onnx_takes_signals_in_their_own_units(run):
    import onnxruntime

    cli("export", run, "--out", "model.onnx")
    session, signals = onnxruntime.InferenceSession("model.onnx"), measured(5, seed=1)[0]
    (scores,) = session.run(["scores"], {"signals": signals})
    np.testing.assert_allclose(scores, capsctl.load(run).scores(signals), atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["length"] == 48


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "task", "labels"),
    [
        ("data.task=regression", "regression", lambda y: 10.5 + y),
        ("data.task=ordinal", "ordinal", lambda y: y),
        ("data.multi_label=true", "multi_label", lambda y: np.stack([y > 0, y < 2], 1)),
    ],
)
def test_the_other_tasks_train_on_recordings_of_any_length(setting, task, labels):
    signals, classes = waves(classes=3, length=96)
    recordings = [values[0, : 40 + number % 50] for number, values in enumerate(signals)]
    settings = [*TINY_SIGNALS[1:], setting, "data.signals.window=48"]
    run = capsctl.train("signals", settings, data=(recordings, labels(classes)))
    assert run.results["task"] == task
    assert len(capsctl.load(run.path).predict(recordings[:12])) == 12
    np.save("long.npy", signals[0])
    assert len(cli("predict", run.path, "long.npy").out.splitlines()) == 3


@pytest.mark.slow
def test_a_run_on_blocks_of_time_resumes_exactly(monkeypatch):
    write_recordings("set", *waves(2, length=2000), ".wav")
    settings = [*TINY_SIGNALS, "data.path=set", "train.max_steps=6", "data.augment.noise=0.1"]
    said = cli("train", *settings, "--run-dir", "whole").err
    assert "windows of 1 channel of 62 samples at 8000 Hz" in said and "blocks of time" in said
    at_call(monkeypatch, 3, lambda step: signal.raise_signal(signal.SIGINT))
    cli("train", *settings, "--run-dir", "stopped", status=130)
    assert "Warning: These" not in cli("train", "--resume", "stopped").err
    assert same_weights(Path("whole"), Path("stopped"))
    cli(
        "train",
        "signals",
        "data.path=set",
        "model.init_from=whole",
        "train.max_steps=1",
        "train.refit_steps=0",
    )


@pytest.mark.slow
def test_a_sweep_of_folds_compares_the_twins(arrays, forked_runs):
    plain = [s for s in arrays if not s.startswith(("model.p", "model.c", "model.d", "train.r"))]
    swept = ["model.head=dense,softmax", "data.folds=2", "data.fold=0,1"]
    assert "softmax" in cli("sweep", *plain, *swept).out
    assert len(list(Path("runs").glob("sweep-*/*/results.json"))) == 4


@pytest.mark.slow
def test_each_key_of_signals_changes_the_weights(arrays):
    changes = """seed=0 data.augment.gain=0 data.augment.offset=0 data.augment.noise=0.5
        data.augment.scale=0.2 data.augment.erase=0.3 data.augment.shift=9 data.standardize=image
        model.kernel_size=3 model.largest_grid=4 model.routing=attention"""
    runs = [train(Path(str(n)), *arrays, change) for n, change in enumerate(changes.split())]
    sums = {float(checkpoint(run)["weights"]["encoder.features.0.weight"].sum()) for run in runs}
    assert len(sums) == len(runs)


def test_a_shift_moves_whole_samples_and_noise_has_its_size():
    signals, keys = torch.from_numpy(waves(8, 2, 200)[0])[:, :, None], make_keys(8, "test")
    shifted = augment(signals, keys, AugmentConfig(shift=5))
    for before, after in zip(signals, shifted, strict=True):
        assert any(
            torch.equal(before.roll(n, 2)[..., 5:-5], after[..., 5:-5]) for n in range(-5, 6)
        )
    assert not torch.equal(shifted, signals)
    noise = corrupt(signals, keys, AugmentConfig(noise=0.5)) - signals
    assert float(noise.std() / signals.std()) == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_augmentation_and_objective_trace_as_one_graph():
    augmented = [f"data.augment.{key}=0.1" for key in ("scale", "noise", "erase")]
    config = load_config("signals", ["data.path=unused", *TINY_SIGNALS[1:], *augmented])
    shape = {"channels": 1, "size": (1, 48), "stored_size": (1, 48), "mean": (0,), "std": (1,)}
    network = Network(config, DataSpec(input="signals", classes=("a", "b"), **shape))
    kind, task = kind_of(network.spec), network.task

    def loss(stored, targets, keys):
        batch = kind.augmented_batch(stored, targets, keys, config.data.augment)
        return task.losses(network, batch, torch.zeros(()))["loss"]

    signals, labels = map(torch.from_numpy, waves(8))
    inputs = signals[:, None, :, None], labels[:, None], make_keys(8, "test")
    traced = torch.compile(loss, backend="eager", fullgraph=True)
    torch.testing.assert_close(traced(*inputs), loss(*inputs))


def test_the_1d_primary_capsules_are_the_2d_ones_on_one_row():
    along, square = PrimaryCapsules1d(3, 2, 4, 5, 2, 2), PrimaryCapsules(3, 2, 4, 5, 2, 2)
    with torch.no_grad():
        along.conv.weight.copy_(square.conv.weight[:, :, 2])
        along.conv.bias.copy_(square.conv.bias)
    features = torch.randn(2, 3, 20)
    assert along(features).shape == (2, 10 * 2, 4)
    torch.testing.assert_close(along(features), square(features[:, :, None]))
