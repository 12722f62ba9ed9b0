from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import capsctl
from capsctl.config import load_config
from capsctl.config.keys import config_keys
from capsctl.models import Network
from capsctl.models.canonical import ContextNorm, chamfer_distance
from capsctl.training.memory import skeleton

from helpers import SMALL_CANONICAL, cli, refused, results, spec_of

SHORT = [*SMALL_CANONICAL, "train.max_steps=3", "train.batch_size=8"]


def cloud_spec(points):
    facts = {"input": "clouds", "channels": 3, "mean": (0,) * 3, "std": (1,) * 3}
    return spec_of((1, points)).model_copy(update=facts)


def build(*changes):
    config = load_config("canonical/digits", [*SMALL_CANONICAL, *changes])
    torch.manual_seed(0)
    return Network(config, cloud_spec(config.data.points)).eval().requires_grad_(False)


def rods_and_balls(count):
    points = np.random.default_rng(0).normal(size=(count, 40, 3))
    points[::2, :, 1:] *= 0.05
    return points, np.array(["rod", "ball"] * (count // 2))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("poses") / "run"
    capsctl.train("canonical/shapes", SHORT, run_dir=folder, data=rods_and_balls(60))
    return folder


def test_the_papers_sizes_have_its_parameters():
    sizes = "data.points=1024 model.capsules=10 model.width=128 model.blocks=3"
    config = load_config(
        "canonical/digits", [*sizes.split(), "model.decoder_widths=[1280,640,320]"]
    )
    model = skeleton(config, cloud_spec(1024)).encoder
    counts = [sum(p.numel() for p in part.parameters()) for part in (model, *model.children())]
    assert counts == [13_994_932, 111_696, 1_678_110, 111_696, 12_093_430]


def test_context_norm_is_a_blend_of_one_standardisation_for_each_group():
    torch.manual_seed(0)
    norm, features = ContextNorm(5, 3).requires_grad_(False), 1 + torch.randn(2, 5, 20)
    for cloud, attention, found in zip(
        features, norm.attention(features), norm(features), strict=True
    ):
        expected = np.zeros((5, 20))
        for weights in attention.numpy():
            centred = cloud.numpy() - np.average(cloud, 1, weights, keepdims=True)
            variance = np.average(centred**2, 1, weights, keepdims=True)
            expected += weights * centred / np.sqrt(variance + 1e-3)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_terms_follow_their_definitions():
    model, points = build().encoder, torch.rand(1, 3, 12) - 0.5
    terms = {name: float(value) for name, value in model.terms(points[:, :, None], 1)[1].items()}
    turn, copy = model.turned_copies(points)
    cloud, attention = points[0].T.numpy(), model.split(points).attention[0].numpy()
    poses = np.array([np.average(cloud, 0, weights) for weights in attention])
    spreads = [np.average(((cloud - poses[k]) ** 2).sum(1), 0, attention[k]) for k in range(3)]
    moved = poses @ turn[0].T.numpy() - model.split(copy).poses[0].T.numpy()
    assert terms["localisation"] == pytest.approx(sum(spreads), rel=1e-3)
    assert terms["equivariance"] == pytest.approx((moved**2).sum(1).mean(), rel=1e-2)
    assert terms["equilibrium"] == pytest.approx((attention.sum(1) * 1024 / 12).var(), rel=1e-3)
    other = torch.rand(1, 3, 7)
    pairs = (cloud, other[0].T), (other[0].T, cloud)
    expected = sum((KDTree(a).query(b)[0] ** 2).mean() for a, b in pairs)
    assert float(chamfer_distance(points, other)) == pytest.approx(expected, rel=1e-4)


def test_neither_the_order_of_points_nor_the_other_clouds_matter():
    model, clouds = build().encoder, torch.rand(4, 3, 1, 12)
    alone = model(clouds[:1, :, :, torch.randperm(12)]).scores
    torch.testing.assert_close(alone, model(clouds).scores[:1], atol=1e-3, rtol=0)


def test_a_part_is_drawn_from_its_own_descriptor_alone():
    decoders, descriptors = build("model.decoder_widths=[16]").encoder.decoders, torch.rand(2, 4, 3)
    changed = descriptors.clone()
    changed[1, :, 2] += 5
    differs = (decoders(descriptors) != decoders(changed)).any(3).any(1)
    assert differs.tolist() == [[False] * 3, [False, False, True]]


def test_each_key_changes_the_loss():
    clouds = torch.rand(2, 3, 1, 12)

    def losses(*changes):
        network = build(*changes)
        return network.task.encode(network, clouds)[1]["loss"].tolist()

    changes = ["model.capsules=4", "model.width=5", "model.blocks=2", "model.decoder_widths=[]"]
    changes += [f"model.{term}_weight=999" for term in build().encoder.weights]
    assert losses() == losses()
    assert [change for change in [*changes, "data.points=24"] if losses(change) == losses()] == []
    own = {key for key in config_keys("canonical") if key.startswith("model.")}
    assert own - {c.partition("=")[0] for c in changes} == {"model.name", "model.init_from"}


def test_eval_repeats_the_final_test_and_takes_other_shapes(run):
    report = cli("eval", run, "--json", "--batch-size", 4, "--predictions", "p.csv").json
    for name in ("chamfer", "degrees_apart", "probe_accuracy"):
        assert report[name] == pytest.approx(results(run)[name], rel=1e-2)
    rows = [line.split(",") for line in Path("p.csv").read_text().splitlines()[1:]]
    assert np.mean([row[1] == row[2] for row in rows]) == pytest.approx(report["probe_accuracy"])
    np.save("other.npy", rods_and_balls(4)[0] ** 3)
    other = cli("eval", run, "--data", "other.npy", "--json").json
    assert other["total"] == 4 and other["probe_accuracy"] is None
    assert capsctl.evaluate(run, rods_and_balls(60))["training_images"] > 40


def test_predict_says_how_unfamiliar_each_shape_is():
    shapes, labels = rods_and_balls(60)
    settings = [*SMALL_CANONICAL, "train.max_steps=5", "train.batch_size=8"]
    capsctl.train("canonical/shapes", settings, run_dir="run", data=(shapes, labels))
    np.savetxt("a.xyz", shapes[0])
    (row,) = cli("predict", "run", "a.xyz", "--json").json
    distance = float(capsctl.load("run").unfamiliarity("a.xyz"))
    assert row["unfamiliarity"] == pytest.approx(distance, abs=1e-3)


def test_predict_gives_parts_pose_and_features_in_the_files_own_terms(run):
    cloud = rods_and_balls(2)[0][1, :12]  # as many points as the network sees
    Path("own").mkdir()
    np.savetxt("own/a.xyz", cloud)
    np.savetxt("own/b.xyz", 1000 * cloud[::-1] + 5e6)  # in other units, far away, and reordered
    a, b = cli("predict", run, "own", "--json", "--capsules", "c.npz").json
    assert a["parts"] == b["parts"][::-1] and a["label"] == b["label"]
    np.testing.assert_allclose(np.load("c.npz")["features"], [a["features"]] * 2, atol=1e-2)

    model = capsctl.load(run)
    seen = model.network.encoder.canonicalize(model.prepare(cloud)[:, :, 0])
    for row, file in ((a, "own/a.xyz"), (b, "own/b.xyz")):
        moved = np.column_stack([np.loadtxt(file), np.ones(12)]) @ np.transpose(row["pose"])
        distances, same_points = KDTree(seen.points[0].T).query(moved[:, :3])
        assert distances.max() < 1e-2
        assert row["parts"] == seen.parts.attention[0].argmax(0)[same_points].tolist()
    assert model.predict("own/a.xyz")[0].parts.tolist() == a["parts"]

    header, first, _ = cli("predict", run, "own", "--csv").out.splitlines()
    assert header.count(",") == first.count(",") == 1 + 12 + len(a["features"])
    Path("own/c.xyz").write_text("0 0\n1 1\n")
    result = cli("predict", run, "own", status=2)
    assert result.out.count("points in each part") == 2 and "c.xyz is in 2-D" in result.err


def test_what_does_not_apply_is_refused_in_a_sentence(run):
    assert "capsctl inspect" in refused("perturb-dims", run)
    assert "capsctl reconstruct" in refused("explain", run, run)
    assert "are for images" in refused("predict", run, run, "--invert")
    assert "go together" in refused("summary", "demo", "data.name=digit-clouds")
    assert "go together" in refused(
        "summary", "canonical/digits", "data.name=mnist", "data.input=images"
    )


@pytest.mark.slow
def test_pictures_of_the_digits_have_undistorted_axes(tmp_path, monkeypatch):
    limits = ["data.train_limit=30", "data.test_limit=5", "data.val_fraction=0.002"]
    cli("train", "canonical/digits", *SHORT, *limits, "--run-dir", "run")
    figures = []
    for module in ("views.canonical", "reconstruct"):
        monkeypatch.setattr(
            f"capsctl.commands.{module}.save_figure", lambda f, _: figures.append(f)
        )
    cli("reconstruct", "run", "--count", 2)
    assert sum(cli("inspect", "run", "--index", 1, "--json").json["part_shares"]) == pytest.approx(
        1
    )
    assert [len(figure.axes) for figure in figures] == [6, 16]
    assert {axes.get_aspect() for figure in figures for axes in figure.axes} == {1}


@pytest.mark.slow
def test_onnx_agrees(run):
    pytest.importorskip("onnxruntime")
    assert "onnxruntime agrees" in cli("export", run, "--out", "model.onnx").err
