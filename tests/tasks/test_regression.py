"""`data.task=regression`, through every command, on real digits that are turned by known angles."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn import metrics as reference

import capsctl
from capsctl.config import load_config
from capsctl.data.split import Batch
from capsctl.models import Network
from capsctl.tasks.evaluator import Scored
from capsctl.tasks.regression_evaluators import _weighted_figures

from helpers import (
    SMALL_MODELS,
    TINY_CUSTOM,
    checkpoint,
    cli,
    digits,
    metrics,
    refused,
    results,
    same_weights,
    spawn,
    spec_of,
    train,
)

SMALL = [*TINY_CUSTOM, "data.task=regression", "data.augment.rotate=0", "train.batch_size=32"]


def turned_ones(count):
    """Give images of the digit 1, each turned by up to 60 degrees, and their angles."""
    images, labels = digits("train")
    angles = np.random.default_rng(0).uniform(-60, 60, count).round(2)
    ones = map(Image.fromarray, images[labels == 1])
    return np.stack([one.rotate(a, 2) for one, a in zip(ones, angles, strict=False)]), angles


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A table as a German spreadsheet saves it, with a second target in far larger units."""
    folder = tmp_path_factory.mktemp("turned")
    lines = ["file;angle;ink;patient"]
    for number, (image, angle) in enumerate(zip(*turned_ones(300), strict=True)):
        Image.fromarray(image).save(folder / f"{number}.png")
        lines.append(f"{number}.png;{str(angle).replace('.', ',')};{image.sum()};P{number // 2}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def angle(table):
    return [*SMALL, f"data.path={table}", "data.columns.label=angle"]


@pytest.fixture(scope="module")
def run(angle, tmp_path_factory):
    return train(tmp_path_factory.mktemp("angle"), *angle, "train.max_steps=120", "train.lr=0.02")


@pytest.fixture(scope="module")
def two_targets(table, tmp_path_factory):
    settings = [f"data.path={table}", "data.columns.label=[angle,ink]", "train.max_steps=20"]
    return train(tmp_path_factory.mktemp("two"), *SMALL, *settings, "train.refit_steps=2")


def test_it_learns_the_angle_in_degrees_and_selects_by_the_lowest_error(run):
    found = results(run)
    assert found["task"] == "regression" and found["selected_by"] == "mae"
    assert found["metric"] == {"name": "mae", "value": found["mae"], "higher_is_better": False}
    assert 1 < found["mae"] < 0.65 * found["per_target"][0]["baseline_mae"]
    best = min((line for line in metrics(run) if "val_mae" in line), key=lambda x: x["val_mae"])
    assert found["step"] == best["step"]
    assert found["validation"]["mae"] == pytest.approx(best["val_mae"], rel=1e-4)


def test_the_figures_are_those_of_the_predictions_file(run, table):
    report = cli("eval", run, "--json", "--predictions", "p.csv").json
    rows = rows_of("p.csv")
    true, predicted = (np.array([float(r[key]) for r in rows]) for key in ("label", "predicted"))
    angles = turned_ones(300)[1]
    assert true.tolist() == [angles[int(Path(row["path"]).stem)] for row in rows] and true.min() < 0
    expected = {
        "mae": reference.mean_absolute_error(true, predicted),
        "rmse": reference.mean_squared_error(true, predicted) ** 0.5,
        "r2": reference.r2_score(true, predicted),
        "spearman": stats.spearmanr(true, predicted).statistic,
    }
    for name, value in expected.items():
        low, high = report[f"{name}_95"]
        assert report[name] == pytest.approx(value, rel=1e-5) and low < value < high
    assert report["groups"] == len(rows) / 2
    assert "Spearman" in cli("eval", run, "--out", "figures", "--limit", 3).out
    assert sorted(p.name for p in Path("figures").iterdir()) == [
        "mistakes-3.png",
        "predicted-3.png",
    ]


def test_a_resamples_figures_are_those_of_the_repeated_images_with_ties():
    true, counts = torch.randint(4, (40, 1)).float(), torch.randint(3, (40,))
    predicted = (true + torch.randn(40, 1)).round()
    found = _weighted_figures(Scored(predicted, true), counts[None])
    x, y = (column[:, 0].repeat_interleave(counts).double() for column in (true, predicted))
    assert float(found["spearman"]) == pytest.approx(stats.spearmanr(x, y).statistic)
    assert float(found["r2"]) == pytest.approx(reference.r2_score(x, y))


def test_one_image_has_an_error_but_no_correlation(run):
    report = json.loads(cli("eval", run, "--limit", 1, "--json").out, parse_constant=pytest.fail)
    task, (target,) = capsctl.load(run).task, report["per_target"]
    assert task.cautions({"per_target": [target | {"mae": 1, "baseline_mae": 2}]}, None) == []
    assert "'angle'" in task.cautions({"per_target": [target | {"mae": 999}]}, None)[0]
    assert report["mae"] > 0 and report["r2"] is report["spearman"] is report["mae_95"] is None


@pytest.mark.slow
def test_predict_python_and_onnx_give_the_same_values(run, table, capsys):
    files = [table.parent / f"{number}.png" for number in range(8)]
    model = capsctl.load(run)
    values = model.values(files)[:, 0].tolist()
    assert min(values) < -5 and [p.value for p in model.predict(files)] == pytest.approx(values)
    assert [row["value"] for row in cli("predict", run, *files, "--json").json] == pytest.approx(
        values
    )
    rows = csv.DictReader(cli("predict", run, *files, "--csv").out.splitlines())
    assert [float(row["value"]) for row in rows] == pytest.approx(values)
    assert model.capsules(files).shape == (8, 2, 16) and model.values([]).shape == (0, 1)
    assert model.reconstruct(files).shape == (8, 1, 28, 28)
    with pytest.raises(capsctl.UserError, match="only values"):
        model.probabilities(files)
    cli("export", run, "--out", "m.onnx")
    engine = onnxruntime.InferenceSession("m.onnx")
    (exported,) = engine.run(["values"], {"images": model.prepare(files).numpy()})
    assert exported[:, 0].tolist() == pytest.approx(values, abs=1e-2)
    assert json.loads(engine.get_modelmeta().custom_metadata_map["targets"]) == ["angle"]
    runpy.run_path("m_predict.py")["main"]("m.onnx", str(files[0]))
    printed = json.loads(capsys.readouterr().out)["values"]
    assert printed == {"angle": pytest.approx(values[0], abs=1e-2)}


def test_the_value_lies_in_the_capsules_direction_and_not_only_its_length(run, table):
    model = capsctl.load(run)
    encoded = model.network.encode(model.prepare([table.parent / f"{n}.png" for n in range(20)]))
    turned = encoded._replace(capsules=-encoded.capsules)  # of the same lengths
    before, after = (model.network.read_out(output).scores for output in (encoded, turned))
    assert (before - after).abs().mean() > 10


def test_several_targets_keep_their_own_units(two_targets, table):
    report = cli("eval", two_targets, "--json", "--predictions", "p.csv").json
    assert report["metric"]["name"] == "r2" and results(two_targets)["selected_by"] == "scaled_mae"
    for target in report["per_target"]:
        errors = [abs(float(row[f"error_{target['target']}"])) for row in rows_of("p.csv")]
        assert target["mae"] == pytest.approx(np.mean(errors), rel=1e-4)
    (row,) = cli("predict", two_targets, table.parent / "0.png", "--json").json
    assert row["value"] == [row["values"]["angle"], row["values"]["ink"]]
    assert abs(row["values"]["angle"]) < 200 and row["values"]["ink"] > 3000


def test_the_pictures_are_drawn_and_the_rest_is_refused_in_a_sentence(two_targets, run, table):
    image = table.parent / "0.png"
    cli("reconstruct", two_targets, "--count", 2, "--out", "r.png")
    cli("perturb-dims", two_targets, "--class", "ink", "--axes", "principal", "--out", "p.svg")
    cli("explain", two_targets, image, "--class", "ink", "--out", "e", "--maps", "m.npz")
    assert Path("r.png").exists() and "ink +" in Path("p.svg").read_text()
    assert np.load("m.npz")["classes"].tolist() == ["ink"]
    assert "if a target is an angle" in cli("inspect", run).out
    assert "predicts numbers" in refused("predict", run, image, "--top-k", 2)
    assert "predicts no classes" in refused("eval", run, "--attack", "fgsm")
    assert "Did you mean 'angle'" in refused("perturb-dims", run, "--class", "angel")
    assert "differ" in refused("eval", run, two_targets)


def test_it_resumes_exactly_and_says_what_augmentation_may_spoil(angle):
    settings = [*angle, "train.schedule=constant", "train.validate_every=2"]
    said = cli("train", *settings, "train.max_steps=2", "--run-dir", "parts").err
    assert "a size, set data.augment.scale=0" in said and "data.augment.rotate" not in said
    cli("train", "--resume", "parts", "train.max_steps=4")
    whole = train(Path("whole"), *settings, "train.max_steps=4")
    assert same_weights(whole, Path("parts"))
    assert results(whole)["mae"] == results(Path("parts"))["mae"]
    assert "data.task=classes" in refused("train", *angle, "train.target_accuracy=0.9")


@pytest.mark.slow
def test_the_scaling_is_the_training_splits_and_the_units_change_nothing_else():
    images, angles = turned_ones(60)
    settings = [*SMALL[1:], "train.max_steps=3"]
    runs = [
        capsctl.train(
            "custom", settings, data={"train": (images, y), "test": (images[:9], y[:9] + 99)}
        )
        for y in (angles, 1024 * angles)
    ]
    training = [
        int(name.partition("[")[2][:-1]) for name, side in runs[0].splits.items() if side == "train"
    ]
    spec = checkpoint(runs[0].path)["data"]
    assert spec["target_mean"] == pytest.approx([angles[training].mean()], abs=1e-4)
    assert same_weights(runs[0].path, runs[1].path)
    errors = [
        capsctl.evaluate(r, (images, k * angles))["mae"]
        for r, k in zip(runs, (1, 1024), strict=True)
    ]
    assert errors[1] == pytest.approx(1024 * errors[0])


def test_a_new_run_can_start_from_one_and_two_make_an_ensemble(run, angle):
    more = train(
        Path("more"), *angle, f"model.init_from={run}", "train.max_steps=1", "train.lr=1e-9"
    )
    assert results(more)["mae"] == pytest.approx(results(run)["mae"], rel=0.2)
    for name, members in {"a": [run], "b": [more], "both": [run, more]}.items():
        cli("eval", *members, "--predictions", f"{name}.csv")
    a, b, both = ([float(r["predicted"]) for r in rows_of(f"{n}.csv")] for n in ("a", "b", "both"))
    assert both == pytest.approx(np.mean([a, b], axis=0), abs=1e-3)


def test_two_runs_are_compared_by_their_errors_on_each_image(run, angle):
    twin = train(
        Path("twin"), *angle, "model.primary_types=8", "model.head=softmax", "train.max_steps=2"
    )
    errors = []
    for folder in (run, twin):
        cli("eval", folder, "--predictions", "p.csv")
        by_image = sorted(rows_of("p.csv"), key=lambda row: int(Path(row["path"]).stem))
        sizes = np.abs([float(row["error"]) for row in by_image])
        errors.append(sizes.reshape(-1, 2).mean(1))  # of each patient's two images
    cli("report", run, twin, "--against", "twin", "--out", "t.csv")
    (row,) = (row for row in rows_of("t.csv") if row["p_value"])
    expected = stats.ttest_rel(*errors)
    assert row["metric"] == "mae" and float(row["p_value"]) == pytest.approx(expected.pvalue, 1e-3)
    assert float(row["low"]) == pytest.approx(expected.confidence_interval().low, 1e-4)
    assert "MAE" in cli("eval", run, twin, "--compare").out


@pytest.mark.parametrize("model", SMALL_MODELS)
def test_every_model_gets_a_gradient_for_every_weight(model):
    config = load_config("demo", SMALL_MODELS[model])
    spec = spec_of((28, 28), ["angle"], task="regression", target_mean=(0,), target_std=(30,))
    network = Network(config, spec)
    images, angles = map(torch.from_numpy, turned_ones(2))
    batch = Batch(images[:, None] / 255, angles.float()[:, None], images[:, None, None] / 255)
    network.task.losses(network, batch, torch.tensor(0.5))["loss"].sum().backward()
    slopes = [weight.grad for weight in network.parameters()]
    assert all(slope is not None and slope.isfinite().all() for slope in slopes)


@pytest.mark.slow
def test_folds_a_backbone_the_page_and_two_processes(angle, run, forked_runs):
    folds = ["data.folds=2", "data.fold=0,1", "train.max_steps=2"]
    assert "out-of-fold" in cli("sweep", *angle, *folds, "--run-dir", "folds").out
    cli("report", "folds", "--out", "t.csv")
    errors = [abs(float(row["error"])) for row in rows_of("folds/out-of-fold.csv")]
    assert float(rows_of("t.csv")[0]["out_of_fold"]) == pytest.approx(np.mean(errors), 1e-4)

    backbone = ["model.backbone=test_resnet", "model.pretrained=false", "model.backbone_side=64"]
    staged = train(
        Path("staged"),
        "custom",
        *angle[len(TINY_CUSTOM) :],
        "train.refit_steps=0",
        *backbone,
        "train.max_steps=4",
        "train.fine_tune_steps=2",
    )
    assert results(staged)["steps"] == 4 and results(staged)["mae"] > 0

    cli("report", shutil.copytree(run, "copy"), "--out", "r.html")
    assert all(words in Path("r.html").read_text() for words in ("Predicted against", "Spearman"))

    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    process = spawn("train", *angle, "train.max_steps=3", "--run-dir", "two", launcher=launcher)
    said = process.communicate()[1]
    assert process.returncode == 0, said
    validation = results(Path("two"))["validation"]
    assert metrics(Path("two"))[-1]["val_mae"] == pytest.approx(validation["mae"], rel=1e-4)
