"""What a journal asks for: predictions, intervals, probabilities, and legible labels."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from matplotlib.backends.backend_agg import FigureCanvasAgg
from sklearn.metrics import recall_score

import capsctl
from capsctl.commands.captions import classes_caption, file_captions
from capsctl.data.spec import DataSpec
from capsctl.figures.canvas import save_figure
from capsctl.figures.names import distinct
from capsctl.figures.pictures import Caption, image_rows
from capsctl.tasks import Scored, calibration, task_for

from helpers import SMALL_MODELS, TINY_CUSTOM, cli, digits, refused, results, train, write_images


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Fours against nines, five to a writer, learned imperfectly."""
    folder, (images, labels) = tmp_path_factory.mktemp("scans"), digits()
    kept = np.isin(labels, (4, 9))
    write_images(folder, images[kept], labels[kept])
    lines = [f"{label}/{n:04}.png,{label},w{n // 5}" for n, label in enumerate(labels[kept])]
    (folder / "list.csv").write_text("\n".join(["path,label,group", *lines]))
    settings = [f"data.path={folder}/list.csv", "data.val_fraction=0.3"]
    settings += ["train.max_steps=40", "train.batch_size=16", "train.lr=0.015"]
    return train(folder.with_name("fours"), *TINY_CUSTOM, *settings)


def test_the_figures_follow_from_the_predictions_file(run):
    report = cli("eval", run, "--predictions", "p.csv", "--out", "out", "--json", figures=True).json
    rows, splits = rows_of("p.csv"), json.loads((run / "splits.json").read_text())
    assert list(rows[0]) == ["path", "label", "predicted", "p_4", "p_9"]
    assert {row["path"] for row in rows} == {n for n, side in splits.items() if side == "test"}
    assert all(row["path"][0] == row["label"] for row in rows)
    true, said = (np.array([row[key] == "9" for row in rows]) for key in ("label", "predicted"))
    nine, chances = report["per_class"][1], np.array([float(row["p_9"]) for row in rows])
    assert 0.6 < report["accuracy"] < 1 and report["groups"] == len(rows) // 5
    assert nine["sensitivity"] == pytest.approx(recall_score(true, said))
    assert nine["specificity"] == pytest.approx(recall_score(~true, ~said))
    assert nine["auc_95"][0] < nine["auc"] < nine["auc_95"][1]
    point = report["threshold"]
    assert point["sensitivity"] == pytest.approx(
        recall_score(true, chances >= point["probability"])
    )
    names = {"confusion", "mistakes", "roc", "precision-recall", "reliability"}
    assert {path.stem for path in Path("out").iterdir()} == names
    Path("mine.csv").write_text("path,label\n")
    assert "holds no predictions" in refused("eval", run, "--predictions", "mine.csv")


def test_the_threshold_is_the_best_on_validation_and_results_hold_those_figures(run):
    report = cli("eval", run, "--split", "val", "--predictions", "v.csv", "--json").json
    assert results(run)["validation"].items() <= report.items() and report["calibrated"]
    true, chances = np.array([(r["label"] == "9", float(r["p_9"])) for r in rows_of("v.csv")]).T
    best = max((chances >= t)[true == 1].mean() + (chances < t)[true == 0].mean() for t in chances)
    point = report["threshold"]
    assert point["sensitivity"] + point["specificity"] == pytest.approx(best)


def test_predict_python_and_onnx_give_the_same_probabilities(run):
    import onnxruntime

    folder, model = write_images(Path("new"), *digits("test", 5)), capsctl.load(run)
    chances = model.probabilities(paths := sorted(folder.rglob("*.png")))
    rows = cli("predict", run, folder, "--json").json
    assert [row["probability"] for row in rows] == pytest.approx(chances.amax(1), abs=1e-5)
    assert [row["score"] for row in rows] == pytest.approx(model.scores(paths).amax(1), abs=1e-5)
    assert chances.sum(1) == pytest.approx(1, abs=1e-5) and rows[0]["calibrated"]
    assert model.predict(paths[0])[0].probability == pytest.approx(rows[0]["probability"], abs=1e-5)
    cli("export", run, "--out", "m.onnx")
    feed = {"images": model.prepare(paths).numpy()}
    (exported,) = onnxruntime.InferenceSession("m.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(exported, chances, atol=1e-4)


@pytest.mark.parametrize("exclusive", [True, False])
def test_calibration_recovers_the_chances_that_made_the_labels(exclusive):
    logits = 2 * torch.randn(4000, 3)
    chances = logits.softmax(1) if exclusive else logits.sigmoid()
    present = torch.eye(3)[chances.multinomial(1)[:, 0]] if exclusive else chances.bernoulli()
    lengths = (logits / 3).sigmoid()
    fitted = calibration.fit(lengths, present, exclusive)
    before, after = (calibration.probabilities(lengths, n, exclusive) for n in (None, fitted))
    assert (after - chances).abs().mean() < 0.02
    errors = [
        calibration.calibration_error(calibration.reliability(p, present, exclusive))
        for p in (before, after)
    ]
    assert errors[0] > 0.1 and errors[1] < 0.025


def test_ten_answers_without_a_mistake_do_not_make_the_next_certain():
    present = torch.eye(2).repeat(5, 1)
    scores = 0.1 + 0.8 * present
    chances = calibration.probabilities(scores, calibration.fit(scores, present, True), True)
    assert 0.9 < float(chances.max()) < 0.995


def test_twenty_validation_images_leave_the_probabilities_neither_modest_nor_bold(trained):
    images, labels = map(torch.from_numpy, digits("test", 1000))
    scores, present = (
        capsctl.load(trained).scores(images[:, None] / 255),
        torch.eye(10)[labels.long()],
    )
    accuracy, gaps = (scores.argmax(1) == labels).float().mean(), []
    for rows in torch.arange(400).split(20):
        numbers = calibration.fit(scores[rows], present[rows], True)
        gaps.append(calibration.probabilities(scores, numbers, True).amax(1).mean() - accuracy)
    assert abs(np.mean(gaps)) < 0.04


def diagnosed(scores, labels, groups):
    shape = {"channels": 1, "stored_size": (8, 8), "size": (8, 8), "mean": [0], "std": [1]}
    task, scored = task_for(DataSpec(classes=("a", "b"), **shape)), Scored(scores, labels)
    return task.report(scored, groups)


def test_a_rare_class_and_a_few_faultless_groups_get_no_flattering_interval():
    labels = (torch.arange(50) == 49).long()[:, None]
    missed = torch.eye(2)[(torch.arange(50) < 3).long()]
    low, high = diagnosed(missed, labels, [None] * 50)["balanced_accuracy_95"]
    assert low < 0.25 and high > 0.75  # one image says little of its class
    perfect = diagnosed(torch.eye(2)[labels[:, 0]], labels, ["p", "q"] * 25)
    assert perfect["interval_95"] == pytest.approx([0.342, 1], abs=1e-3)


def test_copies_within_a_group_do_not_narrow_the_intervals():
    labels = torch.arange(200)[:, None] % 2
    scores = (torch.eye(2)[labels[:, 0]] + torch.randn(200, 2)).sigmoid()

    def widths(copies, groups):
        report = diagnosed(scores.repeat(copies, 1), labels.repeat(copies, 1), groups * copies)
        ends = report["interval_95"], report["auc_95"], report["per_class"][0]["sensitivity_95"]
        return np.diff(ends)[:, 0]

    once = widths(1, [None] * 200)
    assert once[2] == pytest.approx(2 * 1.96 * (0.76 * 0.24 / 100) ** 0.5, rel=0.2)
    assert widths(9, [None] * 200) == pytest.approx(once / 3, rel=0.2)
    assert widths(9, [f"p{n}" for n in range(200)]) == pytest.approx(once, rel=0.2)


def test_flops_by_hand_and_timings():
    flops = cli("summary", "capsnet/mnist", "--json").json["flops"]
    convolutions, votes = 256 * 81 * (400 + 36 * 256), 1152 * 10 * 16
    assert flops == 2 * (convolutions + 8 * votes + 5 * votes)
    timed = cli("summary", "demo", *SMALL_MODELS["fast"], "--time", "--json").json
    assert timed["latency_seconds"] > 0 and timed["images_per_second"] > 0


@given(
    strategies.lists(strategies.text("ab_", max_size=30), unique=True), strategies.integers(4, 14)
)
def test_shortened_names_stay_apart(names, most):
    cut = distinct(names, most)
    assert len(set(cut)) == len(names) and all(len(name) <= most + 6 for name in cut)


def test_names_that_differ_in_the_middle_show_it_and_captions_never_overlap():
    names = [f"Corn_(maize)___{leaf}___from_the_north_field" for leaf in ("healthy", "Common_rust")]
    assert all(w in cut for w, cut in zip(("health", "Common"), distinct(names), strict=True))
    above = file_captions([*names, "W" * 40, "M" * 14])
    figure = image_rows({"": torch.zeros(4, 1, 8, 8)}, above, above)
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [axes.title.get_window_extent(renderer) for axes in figure.axes]
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_a_long_word_is_not_broken_in_a_caption():
    assert classes_caption("true", ["supraventricular"], [0]) == "true\nsupraventricular"


def test_a_letter_that_no_font_has_gets_a_warning(warnings):
    captions = [Caption("é\U00013000")]
    save_figure(image_rows({"": torch.zeros(1, 1, 8, 8)}, captions, captions), Path("a.png"))
    assert "lack the letters \U00013000, so" in warnings.text
