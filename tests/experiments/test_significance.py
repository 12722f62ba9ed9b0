"""`report --against`, and out-of-fold figures."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from capsctl.run.outcomes import Outcomes

from helpers import TINY, TINY_CUSTOM, cli, digits, refused, results, train


def table(*arguments):
    cli("report", *arguments, "--out", "t.csv")
    return list(csv.DictReader(Path("t.csv").read_text().splitlines()))


@pytest.fixture
def made_up(trained):
    def write(iterations, seed, accuracy, **more):
        content = results(trained) | {"accuracy": accuracy} | more
        content["config"]["seed"] = seed
        content["config"]["model"]["routing_iterations"] = iterations
        Path(f"r{iterations}_seed={seed}.json").write_text(json.dumps(content))

    return write


def test_seeds_are_paired_and_the_p_values_corrected(made_up):
    rows = {1: [0.80, 0.90, 0.85], 2: [0.81, 0.912, 0.859], 3: [0.83, 0.89, 0.9], 4: [0.9, 0.95]}
    for iterations, accuracies in rows.items():
        for seed, accuracy in enumerate(accuracies):
            made_up(iterations, seed, accuracy)
    base, clear, unclear, few = found = table(".", "--against", "routing_iterations=1")
    assert float(clear["p_value"]) == pytest.approx(2 * stats.ttest_rel(rows[2], rows[1]).pvalue)
    assert float(unclear["p_value"]) == pytest.approx(stats.ttest_rel(rows[3], rows[1]).pvalue)
    assert 0 < float(clear["low"]) < float(clear["difference"]) < float(clear["high"]) < 0.015
    assert (base["test"], few["test"], few["p_value"]) == (
        "the baseline",
        "too few runs to tell",
        "",
    )
    assert all(table(".", "--against", row) == found for row in ("1", "r1", "r1_seed=2"))
    assert "4: mnist-sample" in refused("report", ".", "--against", "capsnet")


def test_two_single_runs_get_mcnemars_test(made_up):
    def outcomes(names, wrong):
        return Outcomes.of(names, [0] * 100, [n not in wrong for n in range(100)]).model_dump()

    names = list(map(str, range(100)))
    made_up(1, 0, 0.86, outcomes=outcomes(names, range(14)))
    made_up(2, 0, 0.94, outcomes=outcomes(names, range(10, 16)))
    made_up(3, 0, 0.94, outcomes=outcomes(names[::-1], range(6)))
    made_up(4, 0, 0.94, outcomes=None)
    _, row, other, old = table(".", "--against", 1)
    assert float(row["p_value"]) == pytest.approx(2 * (1 + 12 + 66) / 2**12)  # 10 against 2
    assert [float(row[end]) for end in ("low", "high")] == pytest.approx([0.0108, 0.146], abs=1e-3)
    assert "different test images" in other["test"] and "too few runs" in old["test"]


def test_folds_predict_every_training_image_once():
    images, labels = digits("train", 200)
    np.savez("d.npz", images=images, labels=labels)
    settings = [*TINY_CUSTOM, "data.path=d.npz", "data.folds=2", "train.max_steps=5"]
    train(Path("s/fold=0"), *settings, "data.fold=0")
    assert table("s")[0]["out_of_fold"] == ""
    train(Path("s/fold=1"), *settings, "data.fold=1")
    assert "out-of-fold %" in cli("sweep", *settings, "data.fold=0,1", "--run-dir", "s").out
    rows = list(csv.DictReader(Path("s/out-of-fold.csv").read_text().splitlines()))
    splits = json.loads(Path("s/fold=0/splits.json").read_text())
    assert sorted(r["path"] for r in rows) == sorted(n for n in splits if splits[n] != "test")
    right = np.mean([row["label"] == row["predicted"] for row in rows])
    assert float(table("s")[0]["out_of_fold"]) == pytest.approx(right)


def test_the_folds_of_a_named_set_call_each_image_by_its_place_in_the_source():
    run = train(Path("run"), *TINY, "data.folds=40", "data.fold=1", "train.max_steps=1")
    rows = list(csv.DictReader((run / "fold-predictions.csv").read_text().splitlines()))
    places = [int(row["path"].removeprefix("train[")[:-1]) for row in rows]
    assert (
        digits()[1][places].tolist() == [int(row["label"]) for row in rows] and max(places) > 3000
    )
