import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import capsctl
from capsctl.commands.views.classes import ClassView
from capsctl.data.sources import mnist

from helpers import TINY, cli, digits, refused, results, train, write_images


def test_eval_gives_the_runs_results(trained):
    report = cli("eval", trained, "--json").json
    assert all(results(trained)[key] == value for key, value in report.items() if key != "runs")
    assert report["correct"] == np.trace(report["confusion"]) and report["total"] == 100
    assert "95% interval" in cli("eval", trained).out


def test_batch_sizes_give_the_same_counts(trained):
    reports = [
        cli("eval", trained, "--batch-size", size, "--limit", 30, "--json").json
        for size in (1, 7, 128)
    ]
    assert reports[0]["total"] == 30
    assert reports[0]["confusion"] == reports[1]["confusion"] == reports[2]["confusion"]


def test_shuffled_labels_leave_the_reconstructions_as_they_were(trained, monkeypatch, tmp_path):
    from capsctl.commands.views import base as workflow
    from capsctl.figures import pictures

    drawn, original = [], pictures.image_rows
    monkeypatch.setattr(
        pictures,
        "image_rows",
        lambda rows, *rest: drawn.append((rows, rest)) or original(rows, *rest),
    )
    monkeypatch.setattr(workflow, "balanced_order", lambda labels, seed: torch.arange(len(labels)))
    with np.load(mnist.SAMPLE) as file:
        np.savez("shuffled.npz", **dict(file) | {"test_labels": np.roll(file["test_labels"], 1)})
    for sample in (mnist.SAMPLE, tmp_path / "shuffled.npz"):
        monkeypatch.setattr(mnist, "SAMPLE", sample)
        cli("reconstruct", trained, "--count", 4, "--set", "data.test_limit=null", "--out", "r.png")
    (first, first_captions), (second, second_captions) = drawn
    assert torch.equal(first["reconstruction"], second["reconstruction"])
    assert first_captions != second_captions


@pytest.mark.parametrize("command", ["eval", "reconstruct", "perturb-dims", "inspect"])
def test_missing_weights_are_an_error(trained, command):
    shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("*.pt"))
    assert "no weights" in refused(command, "run")
    assert "does not exist" in refused(command, "nowhere")


def test_an_ensemble_sums_its_members_lengths(trained, tmp_path):
    other = train(tmp_path / "other", *TINY, "train.max_steps=40", "train.lr=0.02", "seed=1")
    images, labels = digits("test", 60)
    write_images(tmp_path / "d", images, labels)
    pixels = torch.from_numpy(images)[:, None] / 255
    summed = sum(capsctl.load(run).scores(pixels) for run in (trained, other))
    expected = np.zeros((10, 10), int)
    np.add.at(expected, (labels, summed.argmax(1).numpy()), 1)
    assert (
        cli("eval", trained, other, "--data", "d", "--json").json["confusion"] == expected.tolist()
    )

    side_by_side = cli("eval", trained, other, "--compare", "--json").json
    assert [report["correct"] for report in side_by_side] == [
        results(r)["correct"] for r in (trained, other)
    ]


def test_runs_that_do_not_match_are_no_ensemble(trained, tmp_path, digit_folder):
    small = train(tmp_path / "small", *TINY, "train.max_steps=1", "data.image_size=20")
    assert "1x28x28 against 1x20x20" in refused("eval", trained, small)
    own = [
        train(
            tmp_path / f"own{s}",
            *TINY,
            f"data.path={digit_folder}",
            "train.max_steps=1",
            f"seed={s}",
        )
        for s in (0, 1)
    ]
    assert "may have trained on" in refused("eval", *own)


def test_other_data_must_be_compatible(trained, format_root):
    root = ["--set", f"data.root={format_root}"]
    assert cli("eval", trained, "--data", "mnist", *root, "--json").json["total"] == 60
    assert "classes differ" in refused("eval", trained, "--data", "fashion-mnist", *root)
    assert "images differ" in refused("eval", trained, "--data", "svhn", *root)
    assert "no 'val' split" in refused("eval", trained, "--split", "val")


def test_routing_iterations_can_be_changed(trained):
    once, thrice = (
        cli("eval", trained, "--routing-iterations", n, "--scramble", "--json").json for n in (1, 3)
    )
    assert thrice["confusion"] == results(trained)["confusion"]
    assert once["scramble"]["true_score_intact"] != thrice["scramble"]["true_score_intact"]


def test_attacks_and_scrambling_hurt_and_are_plotted(trained):
    shared = ["--eps", "0,0.15", "--limit", 50, "--json"]
    fgsm = cli("eval", trained, "--attack", "fgsm", "--scramble", *shared).json
    bim = cli(
        "eval", trained, trained, "--compare", "--attack", "bim", "--plot", "p.png", *shared
    ).json[0]
    (clean, after_fgsm), (_, after_bim) = (
        [p["accuracy"] for p in r["attack"]["results"]] for r in (fgsm, bim)
    )
    assert clean == fgsm["accuracy"] and after_bim <= after_fgsm < clean - 0.1
    assert fgsm["scramble"]["true_score_drop"] > 0.2 and Image.open("p.png").width > 500
    assert "--attack" in refused("eval", trained, "--eps", "0.1")
    assert "from 0 to 1" in refused("eval", trained, "--attack", "fgsm", "--eps", "8")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["p.png", "p.pdf", "p.svg", "p.gif"])
def test_perturbation_pictures(trained, name):
    cli("perturb-dims", trained, "--class", "7", "--out", name)
    starts = {"p.png": b"\x89PNG", "p.pdf": b"%PDF", "p.svg": b"<?xml", "p.gif": b"GIF"}
    assert Path(name).read_bytes().startswith(starts[name])
    assert name != "p.gif" or Image.open(name).n_frames == 20


def test_perturbing_moves_one_dimension_at_a_time(trained):
    from capsctl.commands.perturb import offsets_for, perturbations

    network, image = (
        capsctl.load(trained).network,
        torch.from_numpy(digits("test", 1)[0])[:, None] / 255,
    )
    offsets = offsets_for(0.25, 0.05)
    chosen = int(network(image).scores.argmax())
    grid = perturbations(network, image, chosen, offsets)
    assert offsets == pytest.approx(np.linspace(-0.25, 0.25, 11)) and grid.shape == (
        16,
        11,
        1,
        28,
        28,
    )
    capsules = network(image).capsules
    capsules[0, chosen, 3] -= 0.25
    torch.testing.assert_close(grid[3, 0], network.decode(capsules, torch.tensor([[chosen]]))[0, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--index 100", "0 to 99"),
        ("--class cat", "no class 'cat'"),
        ("--step 0", "--step"),
        ("--index 0 --class 1", "together"),
        ("--out p.txt", "should end in"),
    ],
)
def test_bad_perturbation_arguments(trained, arguments, message):
    assert message in refused("perturb-dims", trained, *arguments.split())


def test_a_reordered_npz_is_never_scored_on_its_training_images(tmp_path):
    images, labels = digits("train", 40)
    np.savez("d.npz", images=images, labels=labels)
    run = train(tmp_path / "run", *TINY, "data.path=d.npz", "train.max_steps=1")
    np.savez("d.npz", images=images[::-1], labels=labels[::-1])
    assert "cannot be told from" in refused("eval", run)


@pytest.mark.slow
@pytest.mark.parametrize(
    "other",
    ["--data d", "--data val", "--data +", "--set data.test_limit=10", "--split train --limit 9"],
)
def test_other_images_never_replace_a_runs_own_figures(trained, other, monkeypatch):
    charts = ClassView.charts
    monkeypatch.setattr(ClassView, "charts", lambda view: {"confusion": charts(view)["confusion"]})
    run = Path(shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("figures")))
    attack = ["--attack", "fgsm", "--eps", 0.1]
    for name in ("d", "val", "+"):
        write_images(Path(name), *digits("train", 10))
    cli("eval", run, *attack, figures=True)
    own = {path: path.read_bytes() for path in (run / "figures").iterdir()}
    cli("eval", run, *attack, *other.split(), figures=True)
    assert own == {path: path.read_bytes() for path in own} and run / "figures/fgsm.png" in own
    assert not (run / "figures/confusion-val.png").exists()  # the name of `--split val`
    assert len(list((run / "figures").glob("fgsm*"))) == 2


def test_a_read_only_run_still_prints_its_attack(trained, monkeypatch):
    def read_only(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "mkdir", read_only)
    result = cli("eval", trained, "--attack", "fgsm", "--eps", 0.1, "--limit", 10, figures=True)
    assert "accuracy under FGSM" in result.out and "No figures were saved" in result.err
