"""Test-time augmentation, which every way of using a trained model must apply alike."""

import onnxruntime
import pytest
import torch
from torch.nn import functional as F

import capsctl
from capsctl.config.schema import TTAConfig
from capsctl.data.augment import tta_copies

from helpers import TINY_FAST, cli, digits, refused, results, train, write_images


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = ["train.max_steps=40", "tta.shift=2", "tta.flip=true"]
    return train(tmp_path_factory.mktemp("tta"), *TINY_FAST, *settings)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("shift", [0, 1])
def test_the_views_are_as_many_as_reports_say_and_all_differ(flip, shift):
    config, image = TTAConfig(flip=flip, shift=shift), torch.arange(1.0, 13).view(1, 1, 3, 4)
    views = [image, *tta_copies(image, config)]
    assert len(views) == len(torch.cat(views).unique(dim=0)) == config.views


@pytest.mark.slow
def test_the_api_predict_and_onnx_all_average_the_same_views(run, tmp_path):
    pixels, labels = digits("test", 4)
    images, model = torch.from_numpy(pixels)[:, None] / 255, capsctl.load(run, "cpu")
    margins = [(0, 0, 0, 0), (2, -2, 0, 0), (-2, 2, 0, 0), (0, 0, 2, -2), (0, 0, -2, 2)]
    views = [F.pad(side, margin) for side in (images, images.flip(3)) for margin in margins]
    expected = torch.stack([model.network(view).scores for view in views]).mean(0)
    assert not torch.allclose(expected, model.network(images).scores, atol=1e-3)

    assert torch.allclose(model.scores(images), expected, atol=1e-5)
    assert torch.equal(model.capsules(images), model.network(images).capsules)
    rows = cli("predict", run, write_images(tmp_path / "new", pixels, labels), "--json").json
    assert [row["score"] for row in rows] == pytest.approx(expected.amax(1).tolist(), abs=1e-5)
    cli("export", run, "--out", "model.onnx")
    exported = onnxruntime.InferenceSession("model.onnx").run(
        ["scores"], {"images": images.numpy()}
    )
    assert torch.allclose(torch.from_numpy(exported[0]), expected, atol=1e-4)


def test_eval_says_when_it_is_used_and_can_switch_it_off(run):
    assert results(run)["aids"] == ["test-time augmentation (10 views)"]
    assert "With test-time augmentation (10 views)" in cli("eval", run, "--attack", "fgsm").out
    plain = cli(
        "eval", run, "--set", "tta.shift=0", "--set", "tta.flip=false", "--json", figures=True
    ).json
    assert "aids" not in plain and plain["auc"] != results(run)["auc"]
    assert (run / "figures/confusion-views1.png").exists()


def test_a_shift_of_the_whole_image_is_refused_before_and_after_training(run):
    assert "out of sight" in refused("train", *TINY_FAST, "tta.shift=28")
    assert "out of sight" in refused("eval", run, "--set", "tta.shift=28")


def test_export_takes_settings(run):
    images = torch.from_numpy(digits("test", 2)[0])[:, None] / 255
    cli("export", run, "--out", "m.onnx", "--set", "tta.shift=0", "--set", "tta.flip=false")
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"images": images.numpy()})
    plain = capsctl.load(run).network(images).scores
    assert torch.allclose(torch.from_numpy(scores), plain, atol=1e-4)
    assert "can only change" in refused("export", run, "--out", "m.onnx", "--set", "seed=1")
