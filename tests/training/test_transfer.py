"""Pretrained backbones, and starting from an earlier run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import capsctl
from capsctl.commands.fine_tuning import start_from
from capsctl.config import load_config
from capsctl.data.loading import describe_data
from capsctl.models import Network
from capsctl.models.backbones import StagedBackbone
from capsctl.run.checkpoint import checkpoint_of, save_checkpoint
from capsctl.training.memory import skeleton

from helpers import (
    SMALL_MODELS,
    TINY_CUSTOM,
    at_call,
    checkpoint,
    cli,
    digits,
    metrics,
    refused,
    results,
    same_weights,
    spec_of,
    train,
)

STAGED = [
    "custom",
    "data.name=mnist-sample",
    "model.backbone=test_resnet",
    "model.backbone_side=64",
]
STAGED += ["data.train_limit=32", "data.val_fraction=0.005", "data.test_limit=10"]
STAGED += ["model.pretrained=false", "train.batch_size=16", "train.refit_steps=2", "train.epochs=2"]
STEM = "encoder.features.layers.conv1.0.weight"


def backbone_of(run, name="last"):
    return {k: v for k, v in checkpoint(run, name)["weights"].items() if ".layers." in k}


def network_for(*settings):
    config = load_config("custom", ["data.name=cifar10", *settings])
    return config, describe_data(config.data)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [[], ["model.transfer=joint", "model.backbone_lr_scale=0"]])
def test_a_frozen_backbone_keeps_its_weights_and_statistics(tmp_path, settings):
    runs = [train(tmp_path / lr, *STAGED, *settings, f"train.lr={lr}") for lr in ("0.1", "0.01")]
    first, second = map(backbone_of, runs)
    assert all(torch.equal(first[name], second[name]) for name in first)
    means = [tensor for name, tensor in first.items() if name.endswith("running_mean")]
    assert means and not any(tensor.any() for tensor in means)


@pytest.mark.slow
def test_each_image_passes_the_frozen_backbone_once(tmp_path, monkeypatch):
    compute, seen = StagedBackbone._compute, []

    def counted(self, images):
        seen.extend(image for image in images if not image.is_meta and image.any())
        return compute(self, images)

    monkeypatch.setattr(StagedBackbone, "_compute", counted)
    run = train(tmp_path / "run", *STAGED)
    assert len(seen) == 32 + results(run)["validation"]["total"] + 10
    monkeypatch.setattr("capsctl.models.backbones._MEMORY_BYTES", 0)
    plain = train(tmp_path / "plain", *STAGED)
    assert metrics(plain)[-1]["loss"] == pytest.approx(metrics(run)[-1]["loss"], rel=1e-3)


def test_a_head_is_not_judged_before_it_has_settled(tmp_path, monkeypatch):
    falling = iter([0.9, 0.1])

    def validate(*_):
        return {"val_accuracy": next(falling), "val_class_loss": 1.0}

    monkeypatch.setattr("capsctl.training.loop.validate", validate)
    assert results(train(tmp_path / "run", *STAGED))["step"] == 4


@pytest.mark.slow
def test_fine_tuning_follows_the_head_and_resumes_exactly(tmp_path, monkeypatch):
    whole = train(tmp_path / "whole", *STAGED, "train.fine_tune_steps=3")
    later = train(tmp_path / "later", *STAGED)
    frozen = backbone_of(later)
    said = cli("train", "--resume", later, "train.fine_tune_steps=3").err
    assert same_weights(whole, later) and results(later)["steps"] == 7
    tuned = backbone_of(later)
    assert not torch.equal(tuned[STEM], frozen[STEM])
    assert all(torch.equal(tuned[name], frozen[name]) for name in frozen if "running" in name)
    kept_frozen = torch.equal(backbone_of(later, "best")[STEM], frozen[STEM])
    assert ("did not pay" in said) == kept_frozen

    def interrupt(step):
        raise KeyboardInterrupt

    at_call(monkeypatch, 2, interrupt)
    cli("train", *STAGED, "train.fine_tune_steps=3", "--run-dir", "stopped", status=130)
    cli("train", "--resume", "stopped")
    assert same_weights(whole, tmp_path / "stopped")


@pytest.mark.slow
@pytest.mark.parametrize(
    "limits",
    [["train.max_steps=4"], ["train.epochs=9", "train.patience=1", "train.validate_every=1"]],
    ids=["max_steps", "patience"],
)
def test_the_advice_to_fine_tune_works_whatever_ended_the_run(tmp_path, limits, monkeypatch):
    figures = {"val_accuracy": 0.5, "val_class_loss": 1.0}
    monkeypatch.setattr("capsctl.training.loop.validate", lambda *_: figures)
    said = cli("train", *STAGED[:-1], *limits, "--run-dir", "run").err
    frozen, steps = backbone_of(tmp_path / "run"), results(tmp_path / "run")["steps"]
    advice = said.partition("To try more, resume with ")[2].partition(".\n")[0]
    cli("train", "--resume", "run", *advice.split())
    assert results(tmp_path / "run")["steps"] == 2 * steps
    assert not torch.equal(backbone_of(tmp_path / "run")[STEM], frozen[STEM])


def test_fine_tuning_needs_validation_that_leaves_something_to_gain(tmp_path, monkeypatch):
    tuning = [*STAGED, "train.fine_tune_steps=3"]
    assert "data.val_fraction" in refused("train", *tuning, "data.val_fraction=0")
    monkeypatch.setattr("capsctl.training.stages._NOTHING_TO_GAIN", 0)
    assert "nothing to gain" in cli("train", *tuning, "--run-dir", "run").err
    assert results(tmp_path / "run")["steps"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "image", "given"),
    [
        ("resnet18", 32, 96),
        ("resnet18", 150, 150),
        ("resnet18", 400, 224),
        ("convnext_atto", 32, 96),
        ("vgg11", 32, 96),
        ("vit_small_patch14_dinov2", 32, 98),
        ("vit_tiny_patch16_224", 400, 224),
        ("swin_tiny_patch4_window7_224", 32, 224),
    ],
)
def test_the_size_that_a_backbone_is_given(name, image, given):
    network = skeleton(*network_for(f"model.backbone={name}", f"data.image_size={image}"))
    assert network.staged_backbone.size == (given, given)


@pytest.mark.parametrize(("name", "side"), [("test_resnet", 96), ("test_vit", 160)])
def test_the_features_hold_what_timm_gives_after_its_own_preprocessing(name, side):
    network = Network(*network_for(f"model.backbone={name}", f"data.image_size={side}")).eval()
    model = timm.create_model(name, num_classes=0).eval()
    model.load_state_dict(network.staged_backbone.layers.state_dict())
    images = torch.rand(2, 3, side, side, generator=torch.Generator().manual_seed(0))
    normalize = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(normalize.transforms[-1](images))
    found = network.staged_backbone(network.standardize(images))[:, -expected.shape[1] :]
    found = found.mean((2, 3))
    torch.testing.assert_close(found, expected)


def named_digits(path, names, start):
    images, labels = (array[start : start + 200] for array in digits())
    chosen = labels < len(names)
    np.savez(path, images=images[chosen], labels=np.array(names)[labels[chosen]])
    return f"data.path={path}"


@pytest.mark.slow
@pytest.mark.parametrize("model", ["capsnet", "em", "cnn"])
def test_init_from_keeps_the_classes_that_both_share(tmp_path, model):
    old, new = named_digits("a.npz", list("bcd"), 0), named_digits("b.npz", list("dbae"), 200)
    first = train(
        tmp_path / "first",
        "custom",
        old,
        *SMALL_MODELS[model],
        "train.max_steps=2",
        "train.refit_steps=0",
    )
    still = ["train.max_steps=1", "train.lr=1e-12", "train.refit_steps=0"]
    said = cli("train", "custom", new, f"model.init_from={first}", *still, "--run-dir", "second")
    assert "keeping 2 of its classes: b, d" in said.err and "too good" not in said.err
    before, after = checkpoint(first, "best")["weights"], checkpoint(tmp_path / "second")["weights"]
    by_class = [name for name in after if after[name].shape != before[name].shape]
    assert by_class
    for name in by_class:
        axis = int(np.argmax(np.subtract(after[name].shape, before[name].shape)))
        b, _, d = before[name].tensor_split(3, axis)
        _, new_b, new_d, _ = after[name].tensor_split(4, axis)
        torch.testing.assert_close([new_b, new_d], [b, d])
    for name in set(after) - set(by_class):
        if name.endswith(("weight", "standardize.mean")):
            torch.testing.assert_close(after[name], before[name])
    shutil.rmtree(first)
    assert capsctl.load("second").classes == list("abde")
    cli("train", "--resume", "second", "train.max_steps=2")


@pytest.mark.parametrize(
    "settings",
    [
        ["model.head=dense"],
        ["model.head=softmax"],
        ["model.routing=uniform"],
        SMALL_MODELS["hitnet"],
        SMALL_MODELS["cnn"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("classes", ["dcxa", "cab", "xcyba"])
def test_a_kept_class_scores_as_it_did(settings, classes):
    """Kept classes are compared by their ratios, which a softmax over others leaves alone."""
    data = "data.name=mnist-sample"
    narrow = [] if "model.name" in settings[0] else TINY_CUSTOM[1:3]
    config = load_config("custom", [data, *narrow, *settings])
    old, new = (Network(config, spec_of((28, 28), names)).eval() for names in ("abcd", classes))
    save_checkpoint(checkpoint_of(old, 0, {"contents": {"val": torch.zeros(1)}}), Path("old.pt"))
    start_from(Path("old.pt"), new, None)
    if len(classes) < 4 and settings == ["model.head=dense"]:  # it has room for fewer hidden units
        old.encoder.head[-1].weight.data[:, len(classes) * config.model.class_dim :] = 0
    images, kept = torch.rand(5, 1, 28, 28), [name for name in classes if name in "abcd"]
    before, after = (
        network(images).scores[:, [network.spec.classes.index(name) for name in kept]]
        for network in (old, new)
    )
    if settings == ["model.routing=uniform"]:  # whose couplings are one over the number of classes
        assert torch.equal(before.argsort(1), after.argsort(1))
    else:
        torch.testing.assert_close(after / after[:, :1], before / before[:, :1])


def test_init_from_names_what_does_not_fit_and_what_was_seen_before(tmp_path):
    data = named_digits("a.npz", list("abc"), 0)
    first = train(tmp_path / "first", *TINY_CUSTOM, data, "train.max_steps=1")
    again = ["train", "custom", data, "train.max_steps=1", "train.refit_steps=0"]
    assert "does not exist" in refused(*again, "model.init_from=nowhere")
    again.append(f"model.init_from={first}")
    assert "model.primary_types=2" in refused(*again, "model.primary_types=3")
    assert "test images are training images of" in cli(*again, "seed=1").err


def test_a_packaged_model_is_a_start_for_images_of_another_size(tmp_path):
    images, labels = digits("test", 100)
    np.savez("large.npz", images=images.repeat(2, 1).repeat(2, 2), labels=labels)
    settings = ["model.init_from=pretrained/mnist", "train.max_steps=1", "train.lr=1e-5"]
    run = train(tmp_path / "run", "custom", "data.path=large.npz", *settings, "train.refit_steps=0")
    assert results(run)["accuracy"] > 0.9
