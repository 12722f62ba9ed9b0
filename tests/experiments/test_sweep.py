import json
import os
import signal
from pathlib import Path

import pytest
import torch

from capsctl.config.presets import as_in, earlier_releases, sweep_files
from capsctl.config.sweep import plan_sweep
from capsctl.experiments.sweep import default_folder, worker_environments

from helpers import TINY, cli, refused, results, same_weights, spawn, train, wait_until


def test_the_grid_is_crossed_and_one_value_is_an_override():
    runs = plan_sweep("demo", ["seed=0,1", "data.image_size=[20,24],28", "train.lr=1e-2"])
    assert list(runs) == [f"seed={s}_image_size={size}" for s in (0, 1) for size in ("20x24", "28")]
    assert {config.train.lr for config in runs.values()} == {0.01}


def test_the_shipped_sweeps_are_the_papers_tables():
    own_data = {"sweeps/segmentation": ["data.path=scans"]}
    assert {name: len(plan_sweep(name, own_data.get(name, []))) for name in sweep_files()} == {
        "sweeps/capsnet-routing": 15,
        "sweeps/data-efficiency": 30,
        "sweeps/mcnet-ablation": 15,
        "sweeps/mcnet-rivals": 60,
        "sweeps/mcnet-rivals-narrow": 60,
        "sweeps/routers": 30,
        "sweeps/segmentation": 12,
        "sweeps/when-capsules-help": 66,
    }
    table = plan_sweep("sweeps/capsnet-routing", ["seed=0", "train.epochs=1"])
    assert [c.published.accuracy for c in table.values()] == [
        0.9961,
        0.9966,
        0.9971,
        0.9965,
        0.9975,
    ]
    ablation = plan_sweep("sweeps/mcnet-ablation", ["seed=0"]).values()
    assert len({(c.model.extractor, c.model.pooling) for c in ablation}) == 5
    own = plan_sweep("sweeps/mcnet-rivals-narrow", ["data.path=photos"]).values()
    assert len(own) == 30 and {(c.data.name, c.published.accuracy) for c in own} == {(None, None)}
    assert all(
        c.train.max_steps is None
        for c in plan_sweep("sweeps/data-efficiency", ["train.epochs=1"]).values()
    )


@pytest.mark.parametrize("name", ["sweeps/mcnet-rivals", "sweeps/mcnet-rivals-narrow"])
def test_mcnets_rivals_are_all_trained_alike(name):
    first, *others = plan_sweep(name, ["data.name=cifar10", "seed=0"]).values()
    for config in others:
        assert (config.data, config.model.norm) == (first.data, "batch")
        for key in ("optimizer", "lr", "schedule", "weight_decay", "max_steps", "batch_size"):
            assert getattr(config.train, key) == getattr(first.train, key)


@pytest.mark.parametrize(
    ("argument", "message"), [("seed=0,x", "seed=x"), ("seed=1,1", "repeat"), ("seed", "KEY=")]
)
def test_a_bad_grid_starts_nothing(argument, message):
    assert message in refused("sweep", "demo", argument)
    assert not Path("runs").exists()


def test_a_sweeps_folder_follows_what_changes_its_results():
    plain, threads, half = (
        default_folder("demo", plan_sweep("demo", [setting]))
        for setting in ("seed=0", "runtime.threads=1", "runtime.precision=bfloat16")
    )
    assert plain == threads != half


def test_every_sweep_begun_by_the_first_release_finds_its_folder():
    """A new config key needs `later=True`, and a changed preset a copy in config/earlier/."""
    folders = json.loads((Path(__file__).parents[1] / "stored/sweep-folders.json").read_text())
    with as_in(earlier_releases()[-1]):
        for command, folder in folders.items():
            name, *grid = command.split()
            assert default_folder("x", plan_sweep(name, grid)).name == folder, command


def test_paths_in_a_sweep_file_are_made_absolute():
    Path("s.yaml").write_text("base: custom\nrows: {a: {data.root: r}}\ngrid: {data.path: [x, y]}")
    data = [config.data for config in plan_sweep("s.yaml", []).values()]
    assert [(d.root, d.path) for d in data] == [
        (str(Path.cwd() / "r"), str(Path.cwd() / n)) for n in "xy"
    ]


def test_workers_take_the_gpus_in_turn():
    assert [w["CUDA_VISIBLE_DEVICES"] for w in worker_environments(["2", "5"], None)] == ["2", "5"]
    assert [w["CUDA_VISIBLE_DEVICES"] for w in worker_environments(["2", "5"], 3)] == [
        "2",
        "5",
        "2",
    ]
    assert worker_environments([], None) == [{}]


@pytest.mark.slow
def test_a_sweep_goes_on_after_a_stop_and_past_a_failure(tmp_path, forked_runs):
    command = ["sweep", *TINY, "train.max_steps=100", "data.image_size=20,8", "--run-dir", "s"]
    process = spawn(*command)
    log = Path("s/image_size=20/metrics.jsonl")
    wait_until(lambda: log.exists() and log.stat().st_size, process)
    process.send_signal(signal.SIGTERM)
    assert "same command" in process.communicate()[1] and process.returncode == 143
    assert cli("report", "s").out.count("0 (+1 unfinished)") == 2

    result = cli(*command, status=1)
    assert "image_size=8: Images of 8x8 are too small" in result.err
    assert f"{100 * results(log.parent)['accuracy']:.2f}" in result.out
    assert "resuming after step" in (log.parent / "train.log").read_text()
    assert same_weights(log.parent, train(tmp_path / "whole", log.parent / "config.yaml"))
    assert "train.lr=0.002, not 0.5" in refused(*command, "train.lr=0.5")


@pytest.mark.slow
def test_ctrl_c_saves_the_forked_runs_and_they_end_as_they_would_alone(tmp_path, forked_runs):
    command = ["sweep", *TINY, "train.max_steps=100", "seed=0,1", "--jobs", 2, "--run-dir", "s"]
    process = spawn(*command, start_new_session=True)
    logs = [Path(f"s/seed={seed}/metrics.jsonl") for seed in (0, 1)]
    wait_until(lambda: all(log.exists() and log.stat().st_size for log in logs), process)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    said = process.communicate()[1]
    assert "same command" in said and "Traceback" not in said and process.returncode == 130
    assert all(log.with_name("checkpoints").joinpath("last.pt").exists() for log in logs)

    cli(*command)
    run = logs[1].parent
    assert "resuming after step" in (run / "train.log").read_text()
    assert same_weights(run, train(tmp_path / "whole", run / "config.yaml"))


def test_threads_are_shared_out_of_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3}, raising=False)
    assert worker_environments([], 2) == [{"OMP_NUM_THREADS": "2"}] * 2
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {3})
    torch.set_num_threads(2)
    assert "threads: 1" in cli("train", *TINY, "train.max_steps=1").err
