import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, f1_score

import capsctl
from capsctl.config.data import DataConfig
from capsctl.data.loading import load_dataset
from capsctl.tasks.thresholds import best_threshold, f1

from helpers import (
    checkpoint,
    cli,
    digit_sets,
    digits,
    metrics,
    refused,
    results,
    same_weights,
    train,
)

SMALL = ["custom", "data.multi_label=true", "model.widths=[16,16,32]", "model.strides=[2,2,2]"]
SMALL += ["data.image_size=32", "train.batch_size=32"]
TEST = digit_sets(100, digits("test"), classes=4, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, (images, sets) = tmp_path_factory.mktemp("sets"), digit_sets(900, classes=4)
    np.savez(folder / "d.npz", x_train=images, y_train=sets, x_test=TEST[0], y_test=TEST[1])
    return train(
        folder / "run",
        *SMALL,
        f"data.path={folder}/d.npz",
        "train.max_steps=250",
        "train.refit_steps=100",
    )


def test_it_learns_and_its_figures_are_scikit_learns(run):
    report, scores = cli("eval", run, "--json").json, capsctl.load(run).scores(TEST[0]).numpy()
    thresholds = [label["threshold"] for label in report["per_class"]]
    assert thresholds == checkpoint(run, "best")["data"]["thresholds"] != [0.5] * 4
    assert report["accuracy"] == ((scores >= thresholds) == TEST[1]).all(1).mean() > 0.6
    assert report["mean_average_precision"] == pytest.approx(
        average_precision_score(TEST[1], scores)
    )
    assert report["macro_f1"] == pytest.approx(
        f1_score(TEST[1], scores >= thresholds, average="macro")
    )
    validations = [line for line in metrics(run) if "val_accuracy" in line]
    assert results(run)["best_val_accuracy"] == max(
        v["val_mean_average_precision"] for v in validations
    )


@pytest.mark.slow
def test_every_command_takes_it(run):
    np.savez("new.npz", images=TEST[0])
    rows, model = (
        cli("predict", run, "new.npz", "--json", "--preview", "p.png").json,
        capsctl.load(run),
    )
    right = [
        sorted(row["labels"]) == list(map(str, s.nonzero()[0]))
        for row, s in zip(rows, TEST[1], strict=True)
    ]
    assert sum(right) == results(run)["correct"] and [] in [row["labels"] for row in rows]
    assert [p.labels for p in model.predict(TEST[0])] == [row["labels"] for row in rows]
    header = cli("predict", run, "new.npz", "--csv").out.splitlines()[0]
    assert header == "path,label,score,labels,probability,calibrated,unfamiliar"
    assert model.reconstruct(TEST[0][:3]).shape == (3, 1, 32, 32)

    cli("export", run, "--out", "m.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(
        ["scores"], {"images": model.prepare(TEST[0]).numpy()}
    )
    assert ((scores >= json.loads(metadata["thresholds"])) == TEST[1]).all(1).sum() == sum(right)
    assert "mAP %" in cli("report", run).out
    shown = cli("eval", run, run, "--attack", "fgsm", "--eps", 0.1, "--scramble", "--limit", 20).out
    assert "average precision" in shown and "FGSM" in shown
    for command in (["reconstruct"], ["perturb-dims", "--class", "2"], ["inspect", "--limit", 8]):
        cli(*command, run)
    cli("report", run, "--out", "r.html")


@pytest.mark.slow
@pytest.mark.parametrize("head", ["capsules", "softmax"])
def test_a_resumed_run_is_the_same_run(run, head):
    settings = [
        *SMALL,
        f"data.path={run.parent}/d.npz",
        f"model.head={head}",
        "data.balance=weights",
    ]
    settings += ["train.schedule=constant", "train.validate_every=3", "data.test_limit=5"]
    whole = train(Path("whole"), *settings, "train.max_steps=6")
    cli(
        "train",
        "--resume",
        shutil.move(train(Path("a"), *settings, "train.max_steps=3"), "b"),
        "train.max_steps=6",
    )
    assert (
        same_weights(whole, Path("b"))
        and metrics(whole)[-1]["accuracy"] == metrics(Path("b"))[-1]["accuracy"]
    )


FORMS = {
    "joined": ("path,tags", lambda n, names: [f"{n}.png,{'; '.join(names)}"]),
    "spaced": ("path,tags", lambda n, names: [f"{n}.png,{' '.join(names)}"]),
    "lists": ("path,tags", lambda n, names: [f'{n}.png,"{names}"']),
    "flags": (
        "path,a,b,c,d",
        lambda n, names: [f"{n}.png," + ",".join(str(int(c in names)) for c in "abcd")],
    ),
    "a row each": ("path,label", lambda n, names: [f"{n}.png,{name}" for name in names or [""]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_table_gives_the_same_sets(form):
    (header, rows), expected = FORMS[form], [["abcd"[j] for j in s.nonzero()[0]] for s in TEST[1]]
    for n, image in enumerate(TEST[0]):
        Image.fromarray(image).save(f"{n}.png")
    Path("t.csv").write_text(
        "\n".join([header, *(r for n, s in enumerate(expected) for r in rows(n, s))])
    )
    files = cli("check-data", "t.csv", "data.multi_label=true", "--json").json["files"]
    assert {int(Path(f["path"]).stem): f["labels"] for f in files} == dict(enumerate(expected))
    assert "data.multi_label=true" in refused("check-data", "t.csv")


def test_splits_are_stratified_for_rare_labels_too():
    random = np.random.default_rng(0)
    sets = (random.random((1000, 5)) < [0.5, 0.3, 0.1, 0.02, 0.01]).astype(int)
    np.savez("d.npz", images=random.integers(256, size=(1000, 4, 4), dtype=np.uint8), labels=sets)
    config = {"path": "d.npz", "multi_label": True, "test_fraction": 0.2}
    folds = [load_dataset(DataConfig(**config, folds=4, fold=n), 0).splits for n in range(4)]
    held = sets[folds[0]["test"].rows]
    assert abs(len(held) - 200) <= 3 and (abs(held.sum(0) - 0.2 * sets.sum(0)) <= 2).all()
    assert sum(len(fold["val"]) for fold in folds) == 1000 - len(held)


def test_a_threshold_parts_the_examples_and_needs_enough_of_them():
    scores, present = torch.arange(20) / 100, (torch.arange(20) >= 12).long()
    assert best_threshold(scores, present, f1) == pytest.approx(0.115)
    assert best_threshold(scores[:15], present[:15], f1) == 0.5
