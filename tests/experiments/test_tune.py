import csv
import signal
from pathlib import Path

import pytest

from capsctl.config import load_config
from capsctl.config.layers import file_layers
from capsctl.config.presets import find_config
from capsctl.config.search import Range, checked_space, split_arguments, with_settings
from capsctl.errors import RunError, Stopped
from capsctl.experiments.search import Search
from capsctl.metrics import ACCURACY
from capsctl.tasks import scoring

from helpers import cli, refused, results, spawn, train

LINEAR = ["demo", "model.name=linear", "data.train_limit=200", "train.max_steps=20"]
LINEAR += ["train.batch_size=16", "data.test_limit=20"]


def trials(folder):
    return list(csv.DictReader(Path(folder, "trials.csv").read_text().splitlines()))


def test_a_range_needs_two_numbers_and_takes_its_keys_type():
    arguments = [
        "train.weight_decay=0..1",
        "model.class_dim=4..8",
        "model.routing=dynamic,attention",
    ]
    fixed, space = split_arguments([*arguments, "data.root=../a,b", "data.label=1..2"])
    assert fixed == ["data.root=../a,b", "data.label=1..2"]
    layers = file_layers(find_config("demo"))
    space = checked_space(space | {"model.routing_iterations": Range(1, 3)}, layers, "demo")
    assert [type(space[key].high) for key in ("train.weight_decay", "model.class_dim")] == [
        float,
        int,
    ]
    both = {"model.routing": "attention", "model.routing_iterations": 2}  # the first has none
    assert with_settings(layers, both, "demo").model.routing == "attention"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.lr=1..0.1", "LOW below HIGH"),
        ("train.lr=0..1", "greater than 0"),
        ("train.rl=0.1..1", "unknown key"),
        ("model.class_dim=1.5..8", "integer"),
        ("seed=0,1", "capsctl sweep"),
        ("data.val_fraction=0.1..0.5", "capsctl sweep"),
    ],
)
def test_a_bad_search_starts_nothing(argument, message):
    assert message in refused("tune", "demo", argument)
    assert not Path("runs").exists()


def test_the_best_config_trains_to_its_trials_score_and_nothing_is_tested(monkeypatch):
    command = ["tune", *LINEAR, "train.lr=1e-5..1", "--run-dir", "t"]
    with monkeypatch.context() as patch:
        patch.setattr("capsctl.tasks.classes.ClassTask.evaluator", None)  # which every test needs
        patch.setattr(scoring, "score_split", None)
        cli(*command, "--trials", 2)
        first = trials("t")
        said = cli(*command, "--trials", 4).out
    assert trials("t")[:2] == first and len(trials("t")) == 4
    best = max(trials("t"), key=lambda row: float(row["val_accuracy"]))
    assert load_config("t/best.yaml").train.lr == float(best["train.lr"]) and "t/best.yaml" in said
    validation = results(train(Path("run"), "t/best.yaml"))["validation"]
    assert validation["accuracy"] == pytest.approx(float(best["val_accuracy"]), abs=0.02)
    assert "train.batch_size=16, not 8" in refused(*command, "train.batch_size=8")
    assert "holds other files" in refused(*command, "--run-dir", "run")
    assert "Time is up" in cli(*command, "--minutes", 0).err and len(trials("t")) == 4


def search(folder="s"):
    return Search(Path(folder), "x", {"x": Range(0.0, 1.0)}, ACCURACY, [{"x": 0.5}], seed=0)


def test_bad_trials_are_pruned_and_a_failed_one_counts():
    def objective(settings, report):
        report(settings["x"], 4)
        return settings["x"]

    def diverge(settings, report):
        raise RunError("The loss is not finite")

    found = search()
    assert found.run_trial(diverge, most=20).problem == "The loss is not finite"
    while found.run_trial(objective, most=20):
        pass
    pruned = [trial.score for trial in found.trials if trial.state == "pruned"]
    assert len(found.trials) == 20 and pruned and max(pruned) < found.best.score


def test_no_choice_is_tried_twice_and_the_search_ends_after_the_last():
    choices = ["train.lr=0.01,0.03,0.1", "train.weight_decay=0,0.1"]
    said = cli("tune", *LINEAR, *choices, "--trials", 10, "--run-dir", "t").err
    tried = [(row["train.lr"], row["train.weight_decay"]) for row in trials("t")]
    assert len(tried) == len(set(tried)) == 6 and "Every combination" in said


def test_a_stopped_trial_is_tried_again_and_a_running_one_is_left_alone():
    def plain(settings, report):
        return settings["x"]

    def stop(settings, report):
        raise Stopped(signal.SIGINT)

    def beside_another(settings, report):
        assert search().run_trial(plain, most=3) is None  # this one is the third
        return plain(settings, report)

    search().run_trial(plain, most=3)
    with pytest.raises(Stopped):
        search().run_trial(stop, most=3)
    search().run_trial(plain, most=3)
    search().run_trial(beside_another, most=3)
    while search("whole").run_trial(plain, most=3):
        pass
    assert search().trials == search("whole").trials and len(search().trials) == 3


@pytest.mark.slow
def test_two_processes_share_the_trials():
    both = [spawn("tune", *LINEAR, "--trials", 12, "--run-dir", "t") for _ in range(2)]
    said = [process.communicate()[1] for process in both]
    assert [process.returncode for process in both] == [0, 0], said
    assert sum(text.count("\nTrial ") for text in said) == len(trials("t")) == 12
