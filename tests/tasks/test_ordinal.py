"""`data.task=ordinal`: the order counts in the loss, the selection and the figures."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import cohen_kappa_score

import capsctl
from capsctl.models import Output
from capsctl.tasks import Scored, task_for

from helpers import TINY_CUSTOM, cli, digits, metrics, results, spec_of, train, write_images

GRADES = ["faint", "medium", "bold"]


def ordinal(classes):
    return task_for(spec_of((1, 1), classes, task="ordinal"))


def test_a_far_mistake_costs_more_than_a_near_one(trained):
    network, true = capsctl.load(trained).network, torch.zeros(4, 1, dtype=torch.long)
    scores = 0.1 + 0.8 * torch.eye(4)  # the answers are 0, 1, 2 and 3 ranks off
    for output in (Output(scores), Output(scores.softmax(1), logits=scores)):
        losses = ordinal("abcd").class_loss(network, output, true, 1)
        assert (losses.diff() > 0.05).all()
    assert ordinal("abcd").worst_mistakes(Scored(scores, true), 9).tolist() == [3, 2, 1]


def test_kappa_is_scikit_learns_even_if_a_class_is_missing():
    true = torch.tensor([0, 1, 3, 4])[torch.randint(4, (60,))]
    predicted = (true + torch.randint(-1, 2, (60,))).clamp(0, 4)
    task, scored = ordinal("abcde"), Scored(torch.eye(5)[predicted], true[:, None])
    report = task.report(scored, [None] * 60)

    def kappa(kept):
        return cohen_kappa_score(true[kept], predicted[kept], labels=range(5), weights="quadratic")

    assert report["kappa"] == pytest.approx(kappa(slice(None)))
    assert report["kappa_95"][0] < report["kappa"] < report["kappa_95"][1]
    assert report["mae"] == pytest.approx(float((true - predicted).abs().double().mean()))
    first = 60 * report["kappa"] - 59 * kappa(slice(1, None))
    assert float(task.outcomes(scored)[0]) == pytest.approx(first)


def test_a_run_keeps_the_order_and_selects_by_kappa():
    images = digits("train", 240)[0]
    grades = np.array(GRADES)[images.sum((1, 2)).argsort().argsort() // 80]  # by the ink in each
    folder = write_images(Path("ink"), images, grades)
    settings = [*TINY_CUSTOM, f"data.path={folder}", "data.task=ordinal", "train.batch_size=32"]
    settings += [f"data.class_order=[{','.join(GRADES)}]", "train.lr=0.02"]
    run = train(Path("run"), *settings, "train.max_steps=60")
    found = results(run)
    assert (found["task"], found["classes"], found["selected_by"]) == ("ordinal", GRADES, "kappa")
    assert found["metric"] == {"name": "kappa", "value": found["kappa"], "higher_is_better": True}
    assert found["kappa"] > 0.4
    best = max(line.get("val_kappa", -1) for line in metrics(run))
    assert found["validation"]["kappa"] == pytest.approx(best)
    assert "Quadratic kappa" in cli("eval", run).out
    assert cli("predict", run, next(folder.glob("*/*")), "--json").json[0]["label"] in GRADES

    early = train(Path("early"), *settings, "train.max_steps=1")
    cli("report", run, early, "--against", "early", "--out", "t.csv")
    (row,) = (r for r in csv.DictReader(Path("t.csv").read_text().splitlines()) if r["p_value"])
    assert float(row["difference"]) == pytest.approx(found["kappa"] - results(early)["kappa"])
    assert float(row["low"]) < float(row["difference"]) < float(row["high"])
