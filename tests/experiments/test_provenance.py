"""Runs are compared, or share a row, only if their images, arrays and code allow it."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams.backend_context import Context

import capsctl
from capsctl.config import plugins
from capsctl.config.registry import ROUTERS

from helpers import TINY, TINY_CUSTOM, cli, digits, results, train, write_images

BRIEF = [*TINY_CUSTOM, "train.max_steps=1"]
ROUTER = """
import capsctl, torch

@capsctl.register_router("mine")
def mine(votes, iterations, scale=1.0):
    return capsctl.ops.squash(scale * votes.mean(1)), torch.ones_like(votes[..., 0])
"""


def rows(*arguments):
    cli("report", *arguments, "--out", "t.csv")
    return list(csv.DictReader(Path("t.csv").read_text().splitlines()))


def verdict(first, second):
    return next(r["test"] for r in rows(first, second, "--against", first) if r["difference"])


def two_digits(start=0):
    images, labels = (array[start : start + 150] for array in digits())
    return images[labels < 2], labels[labels < 2]


@pytest.mark.slow
def test_only_the_same_images_are_compared_one_by_one():
    for folder, start in (("one", 0), ("other", 150)):
        write_images(Path(folder, "scans"), *two_digits(start))
    shutil.copytree("one", "copy")
    for name in ("one", "other", "copy"):
        train(Path(f"run-{name}"), *BRIEF, f"data.path={name}/scans")
    small = [*BRIEF, "data.image_size=[16,16]"]
    train(Path("small-one"), *small, "data.path=one/scans")
    train(Path("small-other"), *small, "data.path=other/scans")
    assert verdict("run-one", "run-other") == "too few runs to tell, on different test images"
    assert "perhaps on different" in verdict("run-one", "small-other")
    assert "McNemar" in verdict("run-one", "run-copy") and "McNemar" in verdict(
        "run-one", "small-one"
    )

    write_images(Path("one/scans"), *two_digits(150))
    train(Path("replaced"), *BRIEF, "data.path=one/scans", "train.lr=0.1")
    assert "on different test images" in verdict("run-one", "replaced")

    for name in ("run-one", "run-other"):  # as an earlier release wrote them
        old = results(Path(name))
        del old["outcomes"]["pixels"], old["outcomes"]["reading"]
        Path(name, "results.json").write_text(json.dumps(old))
    assert "perhaps on different" in verdict("run-one", "run-other")


def test_a_comparison_of_two_runs_counts_patients_and_not_their_images():
    images, labels = two_digits()
    write_images(Path("scans"), images, labels)
    lines = [f"{label}/{n:04}.png,{label},p{n // 2}" for n, label in enumerate(labels)]
    Path("scans/list.csv").write_text("\n".join(["path,label,group", *lines]))
    first = train(Path("a"), *BRIEF, "data.path=scans/list.csv")
    other = results(first)
    other["config"]["train"]["lr"], other["outcomes"]["correct"] = 0.5, "AQ=="
    Path("b.json").write_text(json.dumps(other | {"accuracy": 1 / other["total"]}))
    assert f"paired t over {other['groups']} groups" in verdict("a", "b.json")


def test_runs_on_the_same_arrays_share_a_row():
    for name, seed, start in (("a", 0, 0), ("b", 1, 0), ("c", 2, 150)):
        settings = [*BRIEF[1:], f"seed={seed}"]
        capsctl.train("custom", settings, data=two_digits(start), run_dir=f"runs/{name}")
    assert sorted(row["count"] for row in rows("runs")) == ["1", "2"]
    Path("runs").rename("moved")
    for name in "abc":
        shutil.copy(f"moved/{name}/results.json", f"{name}.json")
    Path("moved/b/results.json").unlink()
    assert sorted(row["unfinished"] + row["count"] for row in rows("moved")) == ["01", "11"]
    assert sorted(row["count"] for row in rows("a.json", "b.json", "c.json")) == ["1", "2"]


@pytest.fixture
def plugged_in():
    """The settings of a run with a plug-in's router, which `forget` takes away again."""
    Path("mine.py").write_text(ROUTER)
    return [*TINY, "train.max_steps=1", "model.routing=mine", "--plugin", "mine.py"]


def forget():
    plugins.named.clear()
    del ROUTERS["mine"]


def test_an_edited_plugin_is_warned_of(plugged_in):
    mine, changed = ["--plugin", "mine.py"], "The plug-in mine.py has changed since"
    run = train(Path("sweep/seed=0"), *plugged_in)
    sweep = ["sweep", *plugged_in, "seed=0,1", "--run-dir", "sweep", "--minutes", 0]
    assert changed not in cli("eval", run, *mine).err + cli(*sweep).err

    forget()
    Path("mine.py").write_text(ROUTER.replace("scale * ", "2 * scale * "))
    assert f"{changed} sweep/seed=0 was trained. Its score is the old" in cli(*sweep).err
    np.savez("new.npz", images=digits("test", 2)[0])
    for command in (
        ["refit-decoder", run, "--steps", 1],  # which saves the checkpoint again
        ["eval", run],
        ["predict", run, "new.npz"],
        ["export", run, "--out", "m.safetensors"],
        ["train", "--resume", run],
    ):
        assert changed in cli(*command, *mine).err
    train(Path("later"), *plugged_in, "seed=1")
    assert "different versions of a plug-in" in cli("report", run, "later").err


def test_a_report_needs_no_plugin(plugged_in, trained):
    runs = [train(Path("a"), *plugged_in), train(Path("b"), *plugged_in, "model.router.scale=2")]
    shutil.copy("b/results.json", "alone.json")
    expected = rows(*runs, "alone.json", trained)
    forget()
    assert rows(*runs, "alone.json", trained) == expected and len(expected) == 3
    assert "no pictures of a" in cli("report", "a", "--out", "page.html").err


def test_tensorboards_table_has_the_columns_of_every_run():
    train(Path("runs/a"), *TINY, "train.max_steps=1")
    train(Path("runs/b"), *BRIEF, *TINY[4:6], "data.name=mnist-sample", "data.val_fraction=0.005")
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("runs")
    events.Reload()
    provider = data_provider.MultiplexerDataProvider(events, "runs")
    board, request = Context(base_plugin.TBContext(data_provider=provider)), RequestContext()
    table = board.experiment_from_metadata(
        request, "", True, board.hparams_metadata(request, ""), []
    )
    assert {"model.filters", "model.widths"} <= {column.name for column in table.hparam_infos}
    assert "test/accuracy" in {column.name.tag for column in table.metric_infos}
