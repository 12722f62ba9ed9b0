"""`eval --by`, and scores under rotation, shift and noise, for every task."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import evaluate_runs
from capsctl.commands.robustness import measure_robustness
from capsctl.data.disturbances import Noise, Rotation, Shift
from capsctl.data.draws import make_keys
from capsctl.data.masks.spec import IGNORED
from capsctl.data.own.catalog import Item
from capsctl.data.own.subgroups import subgroup_columns, subgroups
from capsctl.run.trained import open_run

from helpers import SMALL_AUTOENCODERS, TINY_CUSTOM, cli, digits, refused, results, train
from mask_sets import TINY_SEGMENT

CUSTOM = [*TINY_CUSTOM, "train.max_steps=3"]
PLAIN = [*TINY_CUSTOM[:3], "model.head=softmax", "train.max_steps=3"]
TASKS = {
    "classes": [*PLAIN, "data.columns.label=grade"],
    "ordinal": [*CUSTOM, "data.columns.label=grade", "data.task=ordinal"],
    "regression": [*CUSTOM, "data.columns.label=age", "data.task=regression"],
    "labels": [*CUSTOM, "data.columns.label=tags", "data.multi_label=true"],
    "masks": [*TINY_SEGMENT, "data.columns.label=mask", "model.head=softmax"],
    "clusters": [
        "demo",
        *SMALL_AUTOENCODERS["scae"],
        "train.max_steps=1",
        "data.columns.label=grade",
    ],
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Of its 21 test rows, one is the only one of its site. `north.csv` has that site's alone."""
    folder, rows = tmp_path_factory.mktemp("subgroups"), []
    for n, image in enumerate(digits("train", 60)[0]):
        site = "west" if n == 59 else ("north", "south")[n % 2]
        Image.fromarray(image).save(folder / f"{site}_{n}.png")
        Image.fromarray(image > 127).save(folder / f"m{n}.png")
        split, tags = "train" if n < 39 else "test", ("a", "b", "a|b")[n % 3]
        rows.append(f"{site}_{n}.png,m{n}.png,{n % 3},{20 + n},{tags},{site},{split}")
    for name, kept in (("all", rows), ("north", [row for row in rows if "north" in row])):
        lines = ["path,mask,grade,age,tags,Clinic,split", *kept]
        (folder / f"{name}.csv").write_text("\n".join(lines))
    return folder / "all.csv"


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_subgroup_scores_as_it_would_alone_and_no_disturbance_as_eval_does(task, table):
    run = train(Path("run"), *TASKS[task], f"data.path={table}")
    report = cli("eval", run, "--by", "clinic", "--json").json
    north, south, west = report["subgroups"]
    assert [(row["name"], row["total"]) for row in (north, south, west)] == [
        ("north", 10),
        ("south", 10),
        ("west", 1),
    ]
    alone = cli("eval", run, "--data", table.with_name("north.csv"), "--json").json
    name = alone["metric"]["name"]
    assert north["value"] == north[name] == pytest.approx(alone[name], rel=1e-4)
    ends = alone.get(f"{name}_95", alone.get("interval_95"))
    assert north["interval_95"] == (ends and pytest.approx(ends, rel=1e-4))
    assert "west" in cli("eval", run, "--by", "clinic").out

    found = evaluate_runs([open_run(run)], Options())
    assert found.task.plain_figures(found.scored)[name] == pytest.approx(report[name])
    curves = measure_robustness(open_run(run))["curves"]
    assert [curve["name"] for curve in curves] == ["rotation", "shift", "noise"]
    assert {curve["points"][0]["value"] for curve in curves} == {results(run)[name]}


def test_subgroups_from_paths(table):
    pattern = r"data.pattern=(?P<place>[a-z]+)_(?P<group>\d+)"
    run = train(Path("run"), *TASKS["classes"], f"data.path={table}", pattern)
    found = [cli("eval", run, "--by", by, "--json").json for by in ("clinic", "place", "(.+)_")]
    assert found[0]["subgroups"] == found[1]["subgroups"] == found[2]["subgroups"]
    assert len(cli("eval", run, "--by", "group", "--json").json["subgroups"]) == 21
    assert "Clinic" in refused("eval", run, "--by", "hospital")
    assert "matches no path" in refused("eval", run, "--by", "(xyz)")
    assert "no column or regular expression" in refused("eval", run, "--by", "weight (kg")
    misspelt = r"data.pattern=(?P<label>[a-z]+)_(?P<gruop>\d+)"
    assert "spelt exactly so" in refused("check-data", "custom", f"data.path={table}", misspelt)


def test_spellings_join_blanks_come_last_and_measurements_are_cut_into_quarters():
    columns = ("sex", "age", "patient", "kind")
    rows = [(("M", "", "m", "F")[n % 4], f"{n},5", str(n), str(n % 2)) for n in range(16)]
    items = [Item(row[2], (row[3],), group=row[2], columns=columns, cells=row) for row in rows]
    sizes = {name: len(places) for name, places in subgroups(items, "sex").items()}
    assert list(sizes.items()) == [("F", 4), ("M", 8), ("(blank)", 4)]
    ages = subgroups(items, "age")
    assert list(ages) == ["0.5 to 3.5", "4.5 to 7.5", "8.5 to 11.5", "12.5 to 15.5"]
    assert ages["4.5 to 7.5"] == [4, 5, 6, 7]
    assert list(subgroups(items, "patient")) == list(map(str, range(16)))
    assert subgroup_columns(items) == ["sex", "age"]


@pytest.mark.slow
def test_a_trained_model_loses_more_the_more_it_is_disturbed(trained):
    report = cli("inspect", trained, "--out", "pictures", "--json").json
    rotation, shift, _ = (
        [point["value"] for point in curve["points"]] for curve in report["robustness"]["curves"]
    )
    assert report["accuracy"] == rotation[0] > rotation[3] + 0.15
    assert shift[0] > shift[3] + 0.15
    assert Path("pictures/robustness.png").exists()


@pytest.mark.parametrize("how", [Rotation((0.0,)), Shift((0.0,)), Noise()], ids=lambda d: d.name)
def test_a_mask_of_any_size_moves_with_its_image_whatever_the_batch(how):
    images, keys = torch.zeros(32, 1, 40, 60), make_keys(32, "fixed")
    images[..., 10:22, 30:44] = 1
    amount = how.amounts[-1] if how.name != "noise" else 0.1
    moved = how.apply(images, keys, amount)
    assert not torch.equal(moved[0], images[0]) and len(moved.flatten(1).unique(dim=0)) > 1
    torch.testing.assert_close(how.apply(images[3:5], keys[3:5], amount), moved[3:5])
    taller = images[:, 0].repeat_interleave(3, dim=1).byte()
    masks = how.move_masks(taller, keys, amount, (40, 60))[:, 1::3]
    assert np.mean(((masks == 1) != (moved[:, 0] > 0.5)).numpy()) < 0.005
    assert (masks == IGNORED).any() == (how.name != "noise")
