"""Stacked capsule autoencoders through the commands."""

import csv
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import capsctl
from capsctl.config.keys import config_keys
from capsctl.config.layers import override_layer
from capsctl.config.loading import resolve
from capsctl.data.loading import describe_data
from capsctl.figures.tensorboard import read_events
from capsctl.models import Network
from capsctl.tasks import Scored
from capsctl.tasks.clusters import match
from capsctl.tasks.grouping import PointGrouping
from capsctl.training.rmsprop import RMSProp

from helpers import (
    SMALL_AUTOENCODERS,
    SMALL_SCAE,
    at_call,
    cli,
    digits,
    metrics,
    refused,
    results,
    same_weights,
    spawn,
    train,
    write_images,
)

SCAE = ["scae/mnist-fast", *SMALL_SCAE, "train.max_steps=4", "train.batch_size=8"]
SCAE += ["data.val_fraction=0"]
POINTS = ["scae/constellations", "model.blocks=1", "model.attention_width=8"]
POINTS += ["train.max_steps=3", "data.generated_test_size=30"]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    settings = ["data.name=mnist-sample", "data.train_limit=300", "data.test_limit=100"]
    # Large and long enough for the linear probe to lie well above chance.
    settings += ["model.objects=16", "model.parts=8", "model.object_inputs=32"]
    settings += ["train.max_steps=60", "train.batch_size=16", "train.lr=0.01"]
    return train(tmp_path_factory.mktemp("scae"), *SCAE, *settings, "data.val_fraction=0.01")


@pytest.fixture(scope="module")
def loose_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loose")
    for number, image in enumerate(digits("test", 40)[0]):
        Image.fromarray(image).save(folder / f"{number}.png")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("form", ["npz", "folders"])
def test_shuffled_labels_or_none_leave_the_weights_as_they_were(tmp_path, form):
    images, labels = digits("train", 60)
    runs = []
    for name, given in enumerate([labels, np.random.default_rng(0).permutation(labels), None]):
        if form == "npz":
            named = {} if given is None else {"labels": given}
            np.savez(path := f"{name}.npz", images=images, **named)
        else:
            path = write_images(
                tmp_path / f"data{name}", images, 0 * labels if given is None else given
            )
        settings = [f"data.path={path}", "data.val_fraction=0.2", "data.train_limit=30"]
        runs.append(train(tmp_path / str(name), *SCAE, *settings))
    assert same_weights(runs[0], runs[1]) and same_weights(runs[0], runs[2])
    assert [results(run)["accuracy"] is None for run in runs] == [False, False, True]
    assert not (runs[0] / "checkpoints/best.pt").exists()


def test_scores_come_from_what_was_fitted_on_training_images(labelled):
    report = cli("eval", labelled, "--json", "--predictions", "p.csv").json
    assert report["accuracy"] == results(labelled)["accuracy"]
    assert report["probe_accuracy"] > 0.15 and 0.35 < report["pixel_accuracy"] < 0.7
    assert sorted(cluster["class"] for cluster in report["clusters"]) == list("0123456789")
    # Fewer test images change no image's answer, as nothing is fitted to them.
    cli("eval", labelled, "--limit", "20", "--predictions", "few.csv")
    everything, few = (
        {r["path"]: r["predicted"] for r in csv.DictReader(Path(f).read_text().splitlines())}
        for f in ("p.csv", "few.csv")
    )
    assert few.items() <= everything.items()
    assert "raw pixels" in cli("eval", labelled).out
    assert "clusters of its own" in refused("eval", labelled, labelled)
    assert {"image_loss", "posterior_between_loss", "val_accuracy"} <= set(metrics(labelled)[-1])


def test_a_folder_without_labels(tmp_path, loose_images, labelled):
    run = train(tmp_path / "run", *SCAE, f"data.path={loose_images}", "data.clusters=3")
    report = cli("eval", run, "--json").json
    assert report["accuracy"] is None and len(report["clusters"]) == 3
    assert sum(cluster["images"] for cluster in report["clusters"]) == report["total"] == 6
    assert "no accuracy" in cli("eval", labelled, "--data", loose_images).out
    rows = cli("predict", run, loose_images, "--json").json
    assert len(rows) == 40 and {row["cluster"] for row in rows} == {0, 1, 2}
    assert all(row["label"] == f"cluster {row['cluster']}" for row in rows)
    cli("report", run, labelled, "--against", "data=mnist-sample", "--out", "report.md")
    assert "data.clusters" in refused("train", *SCAE, "data.clusters=null")
    assert "more than there are" in refused(
        "train", *SCAE, f"data.path={loose_images}", "data.clusters=99"
    )


def test_a_stopped_run_can_be_used_and_resumes_exactly(tmp_path, loose_images, monkeypatch):
    settings = [*SCAE, f"data.path={loose_images}", "train.optimizer=rmsprop"]
    whole = train(tmp_path / "whole", *settings)

    def interrupt(step):
        raise KeyboardInterrupt

    at_call(monkeypatch, 3, interrupt)
    cli("train", *settings, "--run-dir", "stopped", status=130)
    assert (
        len({p.label for p in capsctl.load("stopped").predict(sorted(loose_images.iterdir()))}) > 1
    )
    cli("train", "--resume", "stopped")
    assert same_weights(whole, tmp_path / "stopped")
    assert results(whole)["clusters"] == results(tmp_path / "stopped")["clusters"]


def test_the_pictures(labelled, loose_images):
    cli("reconstruct", labelled, loose_images / "0.png", "--out", "r.png")
    cli("perturb-dims", labelled, "--axes", "principal", "--step", "2.5", "--out", "p.gif")
    report = cli("inspect", labelled, "--limit", "10", "--out", ".", "--json").json
    assert len(report["part_presences"]) == 8 and len(report["object_presences"]) == 16
    assert all(np.ptp(Image.open(name)) for name in ("r.png", "p.gif", *report["figures"]))
    events = read_events(next((labelled / "tensorboard").iterdir()))
    assert {"templates", "reconstructions"} <= {v.tag for e in events for v in e.summary.value}
    assert "no capsules of classes" in refused("refit-decoder", labelled)


@pytest.mark.slow
def test_python_and_onnx_give_the_presences(labelled):
    import onnxruntime

    model, images = capsctl.load(labelled), torch.from_numpy(digits("test", 3)[0][:, None]) / 255
    presences = model.presences(images)
    assert presences.shape == (3, 16) and torch.equal(presences, model.presences(images))
    assert model.reconstruct(images).shape == images.shape
    assert model.presences([]).shape == (0, 16) and model.capsules(images).shape == (3, 16, 4)
    cli("export", labelled, "--out", "m.onnx")
    (found,) = onnxruntime.InferenceSession("m.onnx").run(["presences"], {"images": images.numpy()})
    np.testing.assert_allclose(found, presences, atol=1e-5)
    with pytest.raises(capsctl.UserError, match="Only an autoencoder"):
        capsctl.load("pretrained/mnist").presences(images)


@pytest.mark.slow
def test_an_export_is_refused_for_a_fault_but_not_for_the_models_own_rounding(
    labelled, monkeypatch
):
    import onnxruntime

    monkeypatch.setattr("capsctl.commands.export.TOLERANCE", 0)  # which rounding alone exceeds
    assert "agrees with PyTorch" in cli("export", labelled, "--out", "right.onnx").err
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *a: [x + 5e-3 for x in run(*a)])
    assert "differs from PyTorch" in cli("export", labelled, "--out", "wrong.onnx", status=1).err


def test_constellations(tmp_path, loose_images):
    run = train(tmp_path / "run", *POINTS)
    assert 100 < results(run)["total"] < 230 and "right shape" in cli("eval", run).out
    cli("reconstruct", run, "--count", "2")
    for command in (["predict", run, loose_images], ["inspect", run], ["perturb-dims", run]):
        assert "takes points" in refused(*command)
    assert "go together" in refused("train", *POINTS, "data.name=mnist")


@pytest.mark.parametrize("name", ["scae/mnist", "scae/svhn"])
def test_the_papers_presets_train(name, format_root, tmp_path):
    small = ["train.max_steps=2", "train.batch_size=4", "data.train_limit=20", "data.test_limit=3"]
    assert (
        results(train(tmp_path, name, f"data.root={format_root}", *small, *SMALL_SCAE))["total"]
        == 3
    )


def test_labels_can_be_ignored(tmp_path):
    folder = write_images(tmp_path / "by-date", *digits("train", 30))
    run = train(tmp_path / "run", *SCAE, f"data.path={folder}", "data.use_labels=false")
    assert results(run)["accuracy"] is None and results(run)["classes"][0] == "cluster 0"


SHARED = """objects=6 object_dim=5 blocks=2 heads=2 attention_width=8 object_inputs=4
    initial_spread=2 active_objects=1 deformation_weight=1 prior_within_weight=3
    prior_between_weight=2"""
OWN = {
    "scae": """widths=[4,4,4,4] strides=[2,1,1,1] norm=batch parts=3 special_features=2 mask=hard
        template_size=4 template_lr_scale=2 alpha=false target=edges pixel_deviation=0.5
        posterior_within_weight=9 posterior_between_weight=9 presence=posterior
        invariance_weight=1e6""",
    "constellation": """votes=3 single_points_weight=1 count_weight=1 crowding_weight=1
        posterior_within_weight=1 vote_presence=false small_start=true""",
}


@pytest.mark.parametrize("model", OWN)
def test_each_key_of_the_model_changes_a_step(model):
    def outcome(*changes):
        settings = [*SMALL_AUTOENCODERS[model], *changes]
        config = resolve([override_layer(["data.name=mnist-sample", *settings])], "a test")
        torch.manual_seed(0)
        network = Network(config, describe_data(config.data))
        images = torch.rand(4, network.spec.channels, *network.spec.size).round()
        judged, losses = network.task.encode(network, images)
        return judged.tolist(), losses["loss"].tolist(), list(network.encoder.lr_scales().values())

    changes = [f"model.{change}" for change in f"{SHARED} {OWN[model]}".split()]
    assert outcome() == outcome()
    assert [change for change in changes if outcome(change) == outcome()] == []
    keys = {key for key in config_keys(model) if key.startswith("model.")}
    assert keys - {change.partition("=")[0] for change in changes} == {
        "model.name",
        "model.init_from",
    }


def test_matching_by_hand():
    found, labels = torch.tensor([0, 0, 0, 1, 1, 1, 1, 2]), torch.tensor([0, 0, 1, 0, 0, 0, 0, 0])
    assert match(found, labels, 3, 2).tolist() == [1, 0, 0]
    spec = capsctl.load("pretrained/mnist").network.spec.model_copy(
        update={"classes": tuple("abc")}
    )
    objects = torch.tensor([[2, 2, 0, 0, 1], [1, 1, 1, 1, 0]])
    shapes = torch.tensor([[0, 0, 1, 1, -1], [0, 0, 0, 2, -1]])
    assert PointGrouping(spec).accuracy_figures(Scored(objects, shapes))["correct"] == 7


def test_rmsprop_is_tensorflows():
    weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer = RMSProp([{"params": [weight], "lr": 0.1, "weight_decay": 0}], epsilon=0.01)
    expected, square, momentum = 0, 1, 0
    for grad in (2.0, -0.5, 3.0):
        weight.grad = torch.full_like(weight, grad)
        optimizer.step()
        square = 0.9 * square + 0.1 * grad**2
        momentum = 0.9 * momentum + 0.1 * grad / (square + 0.01) ** 0.5
        expected -= momentum
    assert weight.item() == pytest.approx(expected)


@pytest.mark.slow
def test_the_constellations_recipe_learns(tmp_path):
    run = train(tmp_path, "scae/constellations", "train.max_steps=2500", "data.test_limit=1000")
    assert results(run)["accuracy"] > 0.85


@pytest.mark.slow
def test_an_autoencoder_runs_under_torchrun_and_in_a_sweep():
    small = [*SCAE, "data.name=mnist-sample", "data.train_limit=100", "data.test_limit=20"]
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = f"--master-port={free.getsockname()[1]}"
    process = spawn("train", *small, "--run-dir", "processes", launcher=(*launcher, port))
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert (
        results(Path("processes"))["accuracy"]
        == cli("eval", "processes", "--json").json["accuracy"]
    )
    cli("sweep", *small, "seed=0,1", "--run-dir", "sweep")
    cli("report", "sweep", "--out", "page.html")
    assert [results(Path(f"sweep/seed={seed}"))["total"] for seed in (0, 1)] == [20, 20]
