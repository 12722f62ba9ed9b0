import csv
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

import capsctl
from capsctl.config import load_config
from capsctl.config.keys import config_keys
from capsctl.data.loading import describe_data
from capsctl.models import Network, Output
from capsctl.models.transforming import Motion

from helpers import cli, digits, refused, results, train, write_images

SAMPLE = ["transforming/mnist", "data.name=mnist-sample", "data.test_limit=50"]
SMALL = [*SAMPLE, "model.capsules=3", "model.generation_units=4"]
IMAGES = torch.from_numpy(digits("test", 6)[0])[:, None] / 255


def build(*settings):
    config = load_config(SMALL[0], [*SMALL[1:], *settings])
    torch.manual_seed(0)
    return Network(config, describe_data(config.data)).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("poses") / "run", *SMALL, "train.max_steps=250")


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ("motion=shift", 732_210),
        ("motion=affine capsules=25 recognition_units=40 generation_units=40", 1_608_850),
    ],
)
def test_parameter_counts(settings, count):
    found = cli("summary", SAMPLE[0], *(f"model.{key}" for key in settings.split()), "--json").json
    assert found["parameters"]["total"] == count


@pytest.mark.parametrize("kind", ["shift", "affine"])
def test_the_drawing_is_that_of_one_capsule_after_another(kind):
    model, image = build(f"model.motion={kind}").encoder, IMAGES[:1]
    motion = model.random_motions(torch.tensor([7]))
    matrix = np.vstack([np.column_stack([motion.maps[0], motion.shifts[0]]), [0, 0, 1]])

    def dense(layer, capsule, values):
        return values @ layer.weight[capsule].numpy() + layer.bias[capsule].numpy()

    def sigmoid(values):
        return 1 / (1 + np.exp(-values))

    logits = np.log(model.brightness / (1 - model.brightness))
    for k, read in enumerate(model.recognition(image.flatten() - model.brightness).chunk(3)):
        units = sigmoid(read.numpy()) - 0.5
        pose = 2 * dense(model.pose, k, units)
        if kind == "affine":
            pose[6:] /= np.linalg.norm(pose[6:])
            moved = (matrix @ pose.reshape(3, 3)).ravel()
        else:
            moved = pose + matrix[:2, 2]
        picture = dense(model.picture, k, sigmoid(dense(model.generation, k, moved / 2)) - 0.5)
        logits += sigmoid(dense(model.presence, k, units)) * picture
    presences, poses = model.recognize(image)
    drawn = model.draw(presences, model.moved_poses(poses, motion))
    np.testing.assert_allclose(drawn.flatten(), sigmoid(logits), rtol=1e-4)


@pytest.mark.parametrize("kind", ["shift", "affine"])
def test_poses_that_are_the_centre_of_the_ink_move_as_the_image_does(kind, monkeypatch):
    model = build(f"model.motion={kind}").encoder

    def centres(images):
        y, x = np.array([ndimage.center_of_mass(image[0].numpy()) for image in images]).T - 13.5
        zero = np.zeros_like(x)
        pose = [x, y] if kind == "shift" else [zero, zero, x, zero, zero, y, zero, zero, zero + 1]
        return Output(torch.ones(len(x), 1), torch.tensor(np.array(pose).T[:, None]).float())

    monkeypatch.setattr(model, "forward", centres)
    first, second = (model.random_motions(torch.arange(6) + start) for start in (0, 6))
    moved = model.moved_poses(model.moved_poses(centres(IMAGES).capsules, first), second)
    found = centres(model.moved_images(IMAGES, second.after(first))).capsules
    torch.testing.assert_close(found, moved, atol=0.3, rtol=0)
    shifted = model.moved_images(IMAGES, Motion.shift(first.shifts))
    torch.testing.assert_close(
        model.read_shifts(IMAGES, shifted)[0], first.shifts, atol=0.05, rtol=0
    )


def test_each_key_changes_the_loss():
    def losses(*changes):
        network = build(*(f"model.{change}" for change in changes))
        return network.task.encode(network, IMAGES)[1]["loss"].tolist()

    changes = "motion=affine max_shift=3 capsules=2 recognition_units=2 generation_units=2"
    changes = [*changes.split(), "equivariance_weight=0"]
    assert losses() == losses()
    assert [change for change in changes if losses(change) == losses()] == []
    own = {key for key in config_keys("transforming") if key not in config_keys("capsnet")}
    assert own == {f"model.{change.partition('=')[0]}" for change in changes}


def test_a_short_run_reads_shifts_and_eval_repeats_it_in_any_batch(run):
    report = cli("eval", run, "--json", "--batch-size", 7, "--predictions", "p.csv").json
    assert report["shift_error"] < 0.5 * report["mean_shift"] and 0.6 < report["slope"] < 1.1
    assert report["shift_error"] == pytest.approx(results(run)["metric"]["value"], abs=1e-5)
    rows = list(csv.DictReader(io.StringIO(Path("p.csv").read_text())))
    true, read = (
        np.array([row[c][1:-1].split(",") for row in rows], float) for c in ("label", "predicted")
    )
    assert np.hypot(*(true - read).T).mean() == pytest.approx(report["shift_error"], abs=1e-3)


def test_predict_gives_poses_that_follow_the_image(run):
    image = digits("test", 1)[0][0]
    folder = write_images(Path("own"), [image, np.roll(image, 2, axis=1)], ["a", "b"])
    before, after = (np.array(row["poses"]) for row in cli("predict", run, folder, "--json").json)
    right, down = (after - before).mean(0)
    assert right > 1 and abs(down) < 0.7
    np.testing.assert_allclose(capsctl.load(run).capsules(image)[0], before, atol=1e-4)
    assert cli("predict", run, folder, "--csv").out.startswith("path,presence_0,x_0,y_0,")
    assert "capsctl inspect" in refused("explain", run, folder)
    assert "--top-k" in refused("predict", run, folder, "--top-k", 2)


def test_it_needs_its_task():
    assert "go together" in refused("summary", "demo", "model.name=transforming")
    assert "go together" in refused("summary", "demo", "data.task=motions")
    assert "leave out tta" in refused("summary", *SMALL, "tta.flip=true")
    assert "out of sight" in refused("summary", *SMALL, "model.max_shift=28")


@pytest.mark.slow
def test_every_picture_of_an_affine_run_on_images_without_labels(tmp_path):
    folder = write_images(tmp_path / "images", 255 - digits("train", 20)[0], [""] * 20)
    settings = [f"data.path={folder}", "model.motion=affine", "train.max_steps=2"]
    run = train(tmp_path / "run", SMALL[0], *SMALL[3:], *settings)
    assert len(cli("inspect", run, "--json").json["slopes"]) == 3
    cli("reconstruct", run, "--count", 2)
    cli("perturb-dims", run, "--step", 2)
    drawn = {path.stem for path in (run / "figures").iterdir()}
    assert drawn == {"poses", "fields", "reconstructions", "perturbations"}
    assert cli("eval", run, "--data", "mnist-sample", "--limit", 5, "--json").json["total"] == 5
