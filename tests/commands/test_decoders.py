"""What a decoder explains, its refitting, and the principal axes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import capsctl
from capsctl.commands.perturb import class_axes
from capsctl.commands.views.base import View
from capsctl.models import Network
from capsctl.run.trained import open_run

from helpers import TINY, TINY_FAST, checkpoint, cli, digits, refused, results, same_weights, train


def as_tensor(images):
    return torch.from_numpy(images)[:, None] / 255


@pytest.fixture(scope="module")
def refitted(trained, tmp_path_factory):
    run = shutil.copytree(trained, tmp_path_factory.mktemp("refitted") / "run")
    cli("refit-decoder", run, "--steps", 300)
    return run


def test_explained_variance_is_that_of_the_definition(trained):
    images, labels = digits("test")
    pixels, drawn = as_tensor(images), capsctl.load(trained).reconstruct(as_tensor(images))
    within = np.mean([pixels[labels == digit].var(0).sum() for digit in range(10)])
    expected = 1 - (drawn - pixels).square().sum((1, 2, 3)).mean() / within
    report = cli("eval", trained, "--set", "data.test_limit=null", "--json").json
    assert report["explained_variance"] == pytest.approx(float(expected), abs=1e-4)


def test_drawing_each_class_average_explains_nothing(trained, monkeypatch):
    images, labels = digits("train")
    means = torch.stack([as_tensor(images[labels == digit]).mean(0) for digit in range(10)])
    monkeypatch.setattr("capsctl.tasks.classification._TopK.draw", lambda *given: means[given[3]])
    report = cli("eval", trained, "--split", "train", "--json").json
    assert report["explained_variance"] == pytest.approx(0, abs=0.005)


def test_one_image_of_each_class_has_no_variance_to_explain(trained):
    assert cli("eval", trained, "--limit", 10, "--json").json["explained_variance"] is None


def test_refitting_draws_better_and_changes_no_prediction(trained, refitted):
    before, after = (cli("eval", run, "--json").json for run in (trained, refitted))
    assert before["explained_variance"] < 0.1 and after["explained_variance"] > 0.3
    assert results(refitted)["explained_variance"] == pytest.approx(after["explained_variance"])
    assert before["confusion"] == after["confusion"] and same_weights(trained, refitted)


def test_a_refitted_run_goes_on_as_if_it_had_not_been():
    settings = [*TINY, "train.schedule=constant", "train.refit_steps=10"]
    whole = train(Path("whole"), *settings, "train.max_steps=6")
    cli(
        "train",
        "--resume",
        train(Path("parts"), *settings, "train.max_steps=3"),
        "train.max_steps=6",
    )
    assert same_weights(whole, Path("parts"))
    found, expected = (checkpoint(run)["refitted"] for run in (Path("parts"), whole))
    assert expected and all(torch.equal(found[name], expected[name]) for name in expected)


def test_a_run_without_a_decoder_can_get_one_but_a_plain_head_cannot():
    run = train(
        Path("a"), *TINY[:3], *TINY[4:], "train.max_steps=2", "loss.reconstruction_weight=0"
    )
    assert "refit-decoder" in refused("reconstruct", run)
    said = cli("refit-decoder", run, "--steps", 5).out
    assert said.startswith("Now: The decoder") and "Before" not in said
    cli("reconstruct", run, "--count", 2)
    plain = train(Path("b"), *TINY_FAST, "train.max_steps=1", "model.head=softmax")
    assert "no capsules" in refused("refit-decoder", plain)


def test_exported_weights_still_fit_a_new_network(refitted):
    from safetensors.torch import load_file

    cli("export", refitted, "--out", "w.safetensors")
    network = capsctl.load(refitted).network
    Network(network.config, network.spec).load_state_dict(load_file("w.safetensors"))


def test_principal_axes_whiten_their_class_and_come_strongest_first(trained):
    run, (images, labels) = open_run(trained), digits("train")
    axes = class_axes(run, 5)
    capsules = run.network(as_tensor(images[labels == 5][:300])).capsules
    assert axes.spread[5].tolist() == sorted(axes.spread[5].tolist(), reverse=True)
    torch.testing.assert_close(axes(capsules)[:, 5, :6].T.cov(), torch.eye(6), atol=1e-3, rtol=0)


def test_principal_axes_with_and_without_a_refitted_decoder(trained, refitted):
    for run in (trained, refitted):
        done = cli("perturb-dims", run, "--axes", "principal", "--out", "p.svg")
        assert "real spread" not in done.err and Path("p.svg").stat().st_size


def test_raw_axes_say_when_the_range_is_far_from_the_spread(trained):
    arguments = "perturb-dims", trained, "--out", "p.png"
    advice = cli(*arguments, "--range", 3, "--step", 1).err
    assert "real spread" in advice and "--axes principal" in advice
    suggested = advice[advice.index("--range") :].split()[:4]
    assert "real spread" not in cli(*arguments, *(word.rstrip(".") for word in suggested)).err


@pytest.mark.parametrize("share", [-0.99, -0.001, 0.004])
def test_a_decoder_that_explains_nothing_is_said_not_to_draw_yet(share):
    assert View.decoder_verdict(share) == "The decoder has not learned to draw yet"
    assert "explains 67% of" in View.decoder_verdict(0.67)
