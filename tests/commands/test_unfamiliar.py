"""`predict` flags inputs that are unlike the training data."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

import capsctl
from capsctl.analysis.familiarity import Familiar

from helpers import TINY_CUSTOM, cli, digits, train, write_images
from mask_sets import SMALL_SEGMENTERS, scenes, write_pairs

DIGITS = digits("test", 60)[0]
# Each digit's own pixels in another order, which no check of brightness can tell from it.
SHUFFLED = np.random.default_rng(0).permuted(DIGITS.reshape(60, -1), axis=1).reshape(DIGITS.shape)


def test_foreign_images_are_flagged_in_every_form_of_output():
    settings = ["data.name=mnist-sample", "data.test_limit=10", "train.batch_size=16"]
    trained = train(Path("run"), *TINY_CUSTOM, *settings, "train.max_steps=60")
    write_images(Path("new"), [*DIGITS, *SHUFFLED], ["digit"] * 60 + ["other"] * 60)
    result = cli("predict", trained, "new", "--json")
    flags = [row["unfamiliar"] for row in result.json]
    assert sum(flags[:60]) <= 5 and sum(flags[60:]) >= 55
    assert f"{sum(flags)} of 120 inputs are unlike the training data: new/other/" in result.err
    rows = csv.DictReader(cli("predict", trained, "new", "--csv").out.splitlines())
    assert [row["unfamiliar"] == "True" for row in rows] == flags
    usual = min(result.json, key=lambda row: row["unfamiliarity"])
    assert "unlike" not in cli("predict", trained, usual["path"]).err

    # Neither the batch, the kernels nor test-time augmentation changes a distance.
    distances = capsctl.load(trained).unfamiliarity(SHUFFLED[:3]).tolist()
    settings = ["--set", "tta.shift=1", "--set", "runtime.kernels=reference"]
    rows = cli("predict", trained, "new/other", "--json", *settings).json
    assert [row["unfamiliarity"] for row in rows[:3]] == pytest.approx(distances, rel=2e-3)


def test_a_plain_head_that_predicts_numbers_flags_them_too():
    images = digits("train", 200)[0]
    np.savez("d.npz", images=images, labels=images.mean((1, 2)))
    plain = [*TINY_CUSTOM[:3], "model.head=softmax", "data.task=regression", "train.batch_size=8"]
    model = capsctl.load(train(Path("run"), *plain, "data.path=d.npz", "train.max_steps=20"))
    assert model.unfamiliarity(DIGITS).median() < 1 < model.unfamiliarity(SHUFFLED).median()


@pytest.mark.slow
def test_a_model_of_masks_judges_images_of_any_size():
    images, masks = scenes(70)
    settings = ["train.max_steps=8", "train.batch_size=4", "runtime.kernels=reference"]
    folder = write_pairs("d", images[:60], masks[:60])
    run = train(Path("run"), *SMALL_SEGMENTERS["segment"], *settings, f"data.path={folder}")
    assert capsctl.load(run).unfamiliarity(images[60:]).median() < 1
    write_images(Path("new"), [np.tile(SHUFFLED[0], (3, 3)), SHUFFLED[1, :20]], "ab")
    assert [row["unfamiliar"] for row in cli("predict", run, "new", "--json").json] == [True, True]


def test_a_run_of_an_earlier_release_predicts_as_it_did():
    old, folder = Path(__file__).parents[1] / "stored/format-1/fast.pt", Path("new")
    write_images(folder, SHUFFLED[:1], "a")
    assert "unfamiliar" not in cli("predict", old, folder, "--csv").out
    with pytest.raises(capsctl.UserError, match="no record"):
        capsctl.load(old).unfamiliarity(SHUFFLED)


def test_the_limit_allows_for_new_patients_though_each_ones_samples_are_alike():
    patients = torch.randn(2050, 40)
    features = patients[:50].repeat_interleave(10, dim=0) + 0.05 * torch.randn(500, 40)
    familiar = Familiar.fitted(features, torch.arange(500) // 10)
    assert (familiar.distance(patients[50:]) > 1).float().mean() < 0.03
    assert Familiar.fitted(torch.ones(40, 3), torch.arange(40)) is None
