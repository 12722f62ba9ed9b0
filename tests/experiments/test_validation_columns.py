"""What `sweep` and `report` show for choosing settings: validation scores, names, the time left."""

import csv
import json
import math
from pathlib import Path

import pytest

from capsctl.config.sweep import plan_sweep
from capsctl.experiments.time_left import TimeLeft, one_of_each_first

from helpers import cli, refused, results

SWEEP = """
base: demo
rows:
  slow: {model.name: linear, train.lr: 0.001}
  slow_no_more: {model.name: linear, train.lr: 0.1}
grid: {data.train_limit: 100, data.test_limit: 30, train.max_steps: 5, data.val_fraction: 0.05}
"""


def table(*arguments):
    cli("report", *arguments, "--out", "t.csv")
    return list(csv.DictReader(Path("t.csv").read_text().splitlines()))


def test_a_sweep_shows_its_rows_names_and_validation_scores(forked_runs):
    Path("s.yaml").write_text(SWEEP)
    assert "Did you mean 'macro_f1'" in refused("sweep", "s.yaml", "--metric", "macro-f1")
    said = cli("sweep", "s.yaml", "--run-dir", "s", "--split", "val")
    assert said.out.split()[0] == "name" and "val accuracy %" in said.out
    runs = [results(Path("s", name)) for name in ("slow", "slow_no_more")]

    rows = table("s")
    assert [row["name"] for row in rows] == ["slow", "slow_no_more"]
    assert list(rows[0])[-5:] == ["metric", "validation", "validation_std", "split", "name"]
    assert [float(row["mean"]) for row in rows] == [run["accuracy"] for run in runs]
    assert [float(r["validation"]) for r in rows] == [run["validation"]["accuracy"] for run in runs]
    assert cli("report", "s").out.splitlines()[0].split()[-2:] == ["val", "%"]

    rows = table("s", "--metric", "auc", "--split", "val", "--against", "slow")
    assert [float(row["mean"]) for row in rows] == [run["validation"]["auc"] for run in runs]
    assert rows[0]["test"] == "the baseline" and rows[1]["p_value"] == ""
    # The record of each image is of accuracy, and must not be taken for another metric's.
    assert table("s", "--metric", "macro_f1", "--against", "slow")[1]["p_value"] == ""
    assert "They have accuracy" in refused("report", "s", "--metric", "dice")

    del runs[0]["validation"]
    Path("alone.json").write_text(json.dumps(runs[0]))
    assert "held anything out" in refused("report", "alone.json", "--split", "val")


def test_the_time_left_holds_from_the_first_steps_of_each_setting():
    grid = ["model.filters=8,64", "train.max_steps=100", "seed=0,1,2"]
    runs = one_of_each_first(plan_sweep("demo", grid))
    step_seconds, around = {8: 0.1, 64: 0.5}, 3  # each run also starts, and tests
    total = sum(2 * around + 100 * step_seconds[config.model.filters] for config in runs.values())
    left, now, ends = TimeLeft(runs, workers=1), 0.0, []
    assert left.seconds(now) == math.inf
    for name, config in runs.items():
        left.start(name, now)
        now += around
        for step in range(10, 101, 10):
            now += 10 * step_seconds[config.model.filters]
            left.observe(name, step, step / 25, now)
            if len(left.step_seconds) == 2:
                ends.append(now + left.seconds(now))
        now += around
        left.end(name, now)
    assert len(ends) == 49 and ends == pytest.approx([total] * 49, rel=0.02)
