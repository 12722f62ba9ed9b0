import csv
import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from waves import waves, write_recordings

from capsctl.errors import Stopped
from capsctl.experiments import trainings
from capsctl.experiments.study import page
from capsctl.figures.document import Picture

from band_sets import scene
from helpers import at_call, checkpoint, cli, digits, refused, results, train
from mask_sets import scenes

NARROW = [
    "model.widths=[4,8]",
    "model.strides=[4,2]",
    "model.primary_types=2",
    "model.backbone=null",
]
BRIEF = ["train.max_steps=8", "train.batch_size=16", "runtime.kernels=reference"]
SMALL = [*NARROW, *BRIEF, "model.decoder_widths=[4]", "data.val_fraction=0.2"]


@pytest.fixture(autouse=True)
def no_memory_estimates(monkeypatch):
    """An estimate takes longer than a tiny training."""
    monkeypatch.setattr(trainings, "fit_in_memory", lambda config, spec, runtime, *_: (runtime, 0))


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing the charts takes longer than a tiny study."""
    monkeypatch.setattr(page, "_picture", lambda *arguments: Picture("", b"", []))
    monkeypatch.setattr(page, "_best_run", lambda found: [])
    for module in ("check_data", "views.signals"):
        monkeypatch.setattr(f"capsctl.commands.{module}.draw_preview", lambda *arguments: None)


def three_digits(split, count):
    images, labels = digits(split)
    return images[labels < 3][:count], labels[labels < 3][:count]


def write_digits(path, shuffled=False):
    (images, labels), (test_images, test_labels) = (
        three_digits("train", 90),
        three_digits("test", 45),
    )
    if shuffled:
        test_labels = np.random.default_rng(0).permutation(test_labels)
    arrays = {"test_images": test_images, "test_labels": test_labels}
    np.savez(path, train_images=images, train_labels=labels, **arrays)
    return path


def table(folder, name):
    return list(csv.DictReader(Path(folder, "tables", f"{name}.csv").read_text().splitlines()))


@pytest.mark.slow
def test_shuffled_test_labels_and_a_stop_change_no_choice(monkeypatch, no_charts):
    options = [*SMALL, "--trials", 2, "--json"]
    true = cli("study", write_digits("a.npz"), *options, "--run-dir", "a").json
    command = ["study", write_digits("b.npz", shuffled=True), *options, "--run-dir", "b"]
    for call in (45, 80):  # in a trial, and in a final training
        with monkeypatch.context() as patch:
            at_call(patch, call, lambda step: signal.raise_signal(signal.SIGTERM))
            assert "same command" in cli(*command, status=143).err
    shuffled = cli(*command).json

    def choices(study):
        each = [
            (model["name"], model["settings"], model["validation"]) for model in study["models"]
        ]
        return each, study["chosen"], study["plan"], study["metric"]

    assert choices(true) == choices(shuffled)
    assert [model["name"] for model in true["models"]] == ["capsules", "cnn", "linear"]
    weights = [checkpoint(Path(name, "best"), "best")["weights"] for name in "ab"]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    chosen = max(true["models"], key=lambda model: model["validation"])
    assert chosen["name"] == true["chosen"]
    assert chosen["test"] > 0.7 > 0.55 > max(model["test"] for model in shuffled["models"])

    # The figures are those of ordinary runs, which share a test set and can be repeated.
    runs = [results(path) for path in Path("a/runs").glob(f"{true['chosen']}_*")]
    assert chosen["test"] == pytest.approx(np.mean([run["accuracy"] for run in runs]))
    again = results(train(Path("again"), "a/best/config.yaml"))
    assert again["accuracy"] == cli("eval", "a/best", "--json").json["accuracy"]
    assert len(cli("predict", "a/best", "a.npz", "--json").json) > 0
    assert len(cli("report", "a").out.splitlines()) == 2 + 3

    assert cli(*command).json == shuffled
    assert "--trials=2, not 3" in refused(*command, "--trials", 3)
    assert "the data's digest" in refused(*command, "--run-dir", "a")


def write_table(count=100):
    """Two uneven classes, with two images of each patient, from two sites."""
    images, labels = digits("train")
    kept = np.flatnonzero(labels < 4)[:count]
    lines = ["path,label,patient,site"]
    for number, at in enumerate(kept):
        Image.fromarray(images[at]).save(f"{number}.png")
        label = "<zero>" if labels[at] == 0 else "other"
        lines.append(f"{number}.png,{label},P{number // 2},{'north' if number < 50 else 'south'}")
    Path("t.csv").write_text("\n".join(lines))
    return "t.csv"


@pytest.mark.slow
def test_the_report_of_a_small_uneven_set_with_patients_and_a_plug_in():
    plugin = Path(__file__).parents[2] / "examples/kmeans-router/kmeans_router.py"
    command = ["study", write_table(), *NARROW, *BRIEF, "--add", "model.routing=kmeans"]
    said = cli(*command, "--plugin", plugin, "--minutes", 0, "--run-dir", "s")
    assert "needs more time" in said.err and "balanced accuracy" in said.out

    splits = [json.loads(Path(f"s/runs/cnn_{n}/splits.json").read_text()) for n in range(5)]
    for patient in range(50):
        sides = [{own[f"{2 * patient + n}.png"] for n in (0, 1)} for own in splits]
        assert sides == [{"test"}] * 5 or sorted(map(tuple, sides)) == [("train",)] * 4 + [("val",)]

    names = ["capsules", "cnn", "linear", "routing=kmeans"]
    for name, row in zip(names, table("s", "results"), strict=True):
        runs = [results(Path(f"s/runs/{name}_{n}")) for n in range(5)]
        assert float(row["test"]) == pytest.approx(np.mean([r["balanced_accuracy"] for r in runs]))
        assert float(row["MFLOPs"]) > 0 and float(row["latency, ms"]) > 0
    assert [row["value"] for row in table("s", "subgroups")] == ["north", "south"]
    pooled = {row["class"]: int(row["samples"]) for row in table("s", "classes-out-of-fold")}
    assert sum(pooled.values()) == 100 - list(splits[0].values()).count("test")
    assert len(table("s", "differences")) == 3 and len(table("s", "conditions")) == 5

    text = Path("s/report.html").read_text()
    assert "<h2>Methods</h2>" in text and "kmeans_router.py" in text and "<zero>" not in text
    links = re.findall(r'href="((?:tables|figures)/[^"]+)"', text)
    assert all(Path("s", link).stat().st_size for link in links)
    assert {Path(link).suffix for link in links} == {".tex", ".csv", ".pdf", ".png"}


def write_task(task):
    images, labels = three_digits("train", 36)
    if task == "masks":
        images, masks = scenes(20)[:2]
        np.savez("d.npz", images=images, masks=masks)
        return ["data.task=masks", "model.width=8", "model.depth=1", "data.crop=16"]
    if task == "scene":
        cube, labels = scene(size=(36, 36))
        np.savez("d.npz", cube=cube, labels=labels)
        narrow = ["model.widths=[4,8]", "model.strides=[1,1]", "model.primary_types=2"]
        return [*narrow, "data.input=scene", "data.scene.patch=3", "data.balance=sampling"]
    if task == "multi_label":
        labels = np.stack([labels == 0, labels > 0, labels < 2], 1).astype(int)
    if task == "regression":
        labels = np.stack([images.mean((1, 2)), images.std((1, 2))], 1)
    np.savez("d.npz", images=images, labels=labels)
    if task == "classes":
        backbone = ["model.backbone=test_resnet", "model.pretrained=false"]
        return [*NARROW[:3], *backbone, "model.backbone_side=64"]
    return [*NARROW, "data.multi_label=true" if task == "multi_label" else f"data.task={task}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "metric", "models"),
    [
        ("classes", "accuracy", 6),
        ("multi_label", "mean_average_precision", 3),
        ("ordinal", "kappa", 3),
        ("regression", "r2", 3),
        ("masks", "dice", 3),
        ("scene", "balanced_accuracy", 3),
    ],
)
def test_every_task_is_studied_by_its_own_metric(task, metric, models, no_charts, monkeypatch):
    monkeypatch.setattr("capsctl.experiments.study.plan._SEEDS", 2)
    settings = [*write_task(task), *BRIEF, "train.max_steps=2", "data.val_fraction=0.2"]
    found = cli("study", "d.npz", *settings, "--minutes", 0, "--trials", 1, "--json").json
    assert (found["metric"]["name"], len(found["models"])) == (metric, models)
    for model in found["models"]:
        runs = [results(path) for path in Path("runs").glob(f"*/runs/{model['name']}_*")]
        assert model["test"] == pytest.approx(np.mean([run[metric] for run in runs]))
        validations = [run["validation"][metric] for run in runs]
        assert model["validation"] == pytest.approx(np.mean(validations), abs=1e-5)
    if task == "classes":  # three of its models are on a frozen backbone, which augments nothing
        (folder,) = Path("runs").iterdir()
        (turns,) = (row for row in table(folder, "settings") if row["key"] == "data.augment.rotate")
        assert [name for name, cell in turns.items() if cell[0].isdigit() and float(cell)] == [
            "capsules",
            "cnn",
        ]


@pytest.mark.slow
def test_the_methods_say_when_recordings_were_split_by_time(no_charts):
    folder = write_recordings("motors", *waves(count=2, length=1000))
    settings = ["data.input=signals", "data.signals.window=32", "data.val_fraction=0.2", *BRIEF]
    command = ["study", folder, *settings, "model.widths=[8,8]", "--minutes", 0, "--run-dir", "s"]
    assert "blocks of time" in refused(*command)
    found = cli(*command, "--accept-warnings", "--json").json
    assert len(found["models"]) == 3 and "blocks of time" in found["warnings"][0]
    text = Path("s/report.html").read_text()
    assert "was split by time" in text and "cut at random" not in text


def test_a_leak_or_an_unclear_label_stops_it_before_anything_is_written(monkeypatch, no_charts):
    images, labels = three_digits("train", 60)
    copies = {"test_images": images[:9], "test_labels": labels[:9]}
    np.savez("leak.npz", train_images=images, train_labels=labels, **copies)
    np.savez("odd.npz", images=images, labels=np.array(["cat", "Cat", "dog"])[labels])
    assert "data.duplicates=drop" in refused("study", "leak.npz")
    assert "data.label_map" in refused("study", "odd.npz")
    assert not Path("runs").exists()

    def stop(*arguments, **options):
        raise Stopped(signal.SIGINT)

    monkeypatch.setattr("capsctl.experiments.study.workflow.Workflow.prepare", stop)
    for settled in (["leak.npz", "data.duplicates=drop"], ["odd.npz", "--accept-warnings"]):
        cli("study", *settled, status=130)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.head=softmax", "--add"),
        ("train.batch_size=8,16", "cannot search"),
        ("model.colour=1..2", "unknown key"),
        ("--add data.image_size=8", "all contenders share"),
        ("model.name=capsnot", "neither a config file nor a preset"),
        ("data.val_fraction=0", "validation data"),
        ("data.input=points", "learns without labels"),
    ],
)
def test_bad_arguments_start_nothing(arguments, message):
    assert message in refused("study", write_digits("a.npz"), *arguments.split())
    assert not Path("runs").exists()


@pytest.mark.slow
def test_the_linear_baseline_is_as_good_as_scikit_learns():
    (images, labels), (test_images, test_labels) = digits("train", 600), digits("test", 500)
    np.savez(
        "d.npz",
        train_images=images,
        train_labels=labels,
        test_images=test_images,
        test_labels=test_labels,
    )
    recipe = [
        "train.optimizer=adam",
        "train.lr=0.1",
        "train.weight_decay=0.01",
        "train.max_steps=150",
    ]
    plain = [f"data.augment.{key}=0" for key in ("translate", "rotate", "scale")]
    run = train(Path("run"), "custom", "data.path=d.npz", "model.name=linear", *recipe, *plain)
    theirs = LogisticRegression(max_iter=200).fit(images.reshape(600, -1) / 255, labels)
    assert (
        results(run)["accuracy"]
        > theirs.score(test_images.reshape(500, -1) / 255, test_labels) - 0.04
    )
