import json
from pathlib import Path

import pytest
from PIL import Image

from capsctl.config import load_config
from capsctl.config.papers import plan_papers
from capsctl.config.sweep import plan_sweep

from helpers import NARROW, checkpoint, cli, refused, results

SMALL = [*NARROW, "data.train_limit=40", "data.test_limit=10", "train.batch_size=8"]


def status():
    return json.loads(Path("runs/reproduce-results/status.json").read_text())


def test_the_plan_is_the_full_recipes_by_importance_with_none_twice():
    runs = plan_papers()
    headlines = ["capsnet/mnist", "mcnet/cifar10", "capsnet/multimnist", "cnn/multimnist"]
    headlines += ["capsnet/affnist", "cnn/affnist"]
    configs = list(runs.values())
    assert configs[:6] == [load_config(name) for name in headlines]
    for table in ("sweeps/capsnet-routing", "sweeps/mcnet-ablation"):
        assert {configs.count(config) for config in plan_sweep(table, []).values()} == {1}
    assert [config.seed for config in configs] == sorted(config.seed for config in configs)


def test_a_stand_in_replaces_one_data_set_and_loses_the_published_figure():
    runs = plan_papers(["seed=7"], ["affnist=affnist-generated", "cifar10=."], ["c", "mcnet-cifar"])
    assert runs["cnn-affnist"].data.name == "affnist-generated"
    assert runs["mcnet-cifar10"].data.path == str(Path.cwd())
    assert runs["mcnet-cifar10"].published.accuracy is None
    assert runs["capsnet-mnist"] == load_config("capsnet/mnist", ["seed=7"])
    assert not any(name.startswith("mcnet-ablation") for name in runs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--only capsnet-mnsit", "'capsnet-mnist'"),
        ("--data cifar=x", "'cifar10'"),
        ("--data cifar10", "should be like"),
        ("--data affnist=affnist-generate", "'affnist-generated'"),
        ("--out runs/reproduce/results", "outside"),
        ("--out mine", "holds other files"),
        ("train.epoch=1", "train.epochs"),
    ],
)
def test_a_mistake_starts_nothing(arguments, message):
    Path("mine").mkdir()
    Path("mine/report.md").write_text("mine")
    assert message in refused("reproduce", *arguments.split())
    assert not Path("runs").exists()


@pytest.mark.slow
def test_it_stops_at_its_limit_with_a_checkpoint_and_goes_on_from_it(
    monkeypatch, format_root, forked_runs
):
    run = Path("runs/reproduce/capsnet-mnist")
    command = ["reproduce", *SMALL, f"data.root={format_root}", "train.max_steps=150"]
    command += ["--only", "capsnet-mnist", "--only", "capsnet-multimnist"]

    def clock():  # two minutes pass as the first step is logged, however slow the machine is
        log = run / "metrics.jsonl"
        return 120 if log.exists() and log.stat().st_size else 0

    with monkeypatch.context() as patch:
        patch.setattr("capsctl.experiments.sweep.monotonic", clock)
        assert "Time is up" in cli(*command, "--minutes", 1).err
    stopped_at = checkpoint(run)["step"]
    assert status()["capsnet-mnist"].startswith("stopped after step")
    assert status()["capsnet-multimnist"] == "waiting"

    cli(*command)
    assert f"resuming after step {stopped_at}" in (run / "train.log").read_text()
    assert set(status().values()) == {"finished"}
    out = Path("runs/reproduce-results")
    assert json.loads((out / "capsnet-mnist.json").read_text()) == results(run)
    assert (
        json.loads((out / "capsnet-mnist-curve.jsonl").read_text().splitlines()[-1])["step"] == 150
    )
    assert Image.open(out / "capsnet-multimnist-reconstructions.png").height > 100
    assert {path.suffix for path in out.iterdir()} == {".json", ".jsonl", ".md", ".png"}
    assert cli("report", out).out == cli("report", run.parent).out


def test_a_run_without_its_data_is_named_and_the_files_are_still_gathered(tmp_path, forked_runs):
    settings = [f"data.root={tmp_path}", "data.download=false"]
    assert "mcnet-cifar10: " in cli("reproduce", *settings, "--only", "mcnet-cifar10", status=1).err
    assert status()["mcnet-cifar10"].startswith("failed: ")


def test_only_keeps_the_runs_of_earlier_calls_in_the_gathered_files():
    for name in ("cnn-affnist", "capsnet-mnist"):
        cli("reproduce", "--only", name, "--minutes", 0)
    assert list(status()) == ["capsnet-mnist", "cnn-affnist"]
    assert "affnist" in Path("runs/reproduce-results/report.md").read_text()
