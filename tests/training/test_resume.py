import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from helpers import (
    SMALL_MODELS,
    TINY,
    at_call,
    checkpoint,
    cli,
    metrics,
    refused,
    results,
    same_weights,
    spawn,
    train,
    wait_until,
)


def history(run):
    return [{k: v for k, v in line.items() if k != "images_per_second"} for line in metrics(run)]


def logged_steps(run):
    events = [
        e
        for path in (run / "tensorboard").iterdir()
        for e in LegacyEventFileLoader(str(path)).Load()
    ]
    return [
        event.step for event in events for value in event.summary.value if value.tag == "train/loss"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        [*SMALL_MODELS["cnn"], "data.name=multimnist"],  # dropout and generated data
        [*SMALL_MODELS["fast"], "data.augment.rotate=10", "data.balance=sampling"],  # batch norm
        [*SMALL_MODELS["em"], "train.accumulate=2"],  # a loss that follows the schedule
        [*SMALL_MODELS["capsnet"], "runtime.kernels=tuned"],
        ["train.optimizer=muon", "train.average_decay=0.9", *SMALL_MODELS["fast"]],
    ],
    ids=lambda settings: settings[0],
)
def test_a_run_stopped_in_mid_epoch_ends_bit_for_bit_the_same(
    settings, tmp_path, monkeypatch, format_root
):
    arguments = [
        "demo",
        *settings,
        f"data.root={format_root}",
        "data.train_limit=45",
        "data.test_limit=2",
    ]
    arguments += [
        "data.val_fraction=0.01",
        "train.epochs=3",
        "train.batch_size=8",
        "train.log_every=5",
    ]
    whole = train(tmp_path / "whole", *arguments)
    at_call(monkeypatch, 8, lambda step: signal.raise_signal(signal.SIGINT))
    stopped = cli("train", *arguments, "--run-dir", "a b", status=130)
    assert "capsctl train --resume 'a b'" in stopped.err and checkpoint(Path("a b"))["step"] == 8
    resumed = Path(shutil.move("a b", "moved"))
    cli("train", "--resume", resumed)
    assert same_weights(whole, resumed) and history(whole) == history(resumed)
    assert logged_steps(resumed) == [line["step"] for line in metrics(whole)]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_real_signal_saves_and_a_live_run_is_locked(number, status):
    process = spawn("train", *TINY, "train.max_steps=1000000", "--run-dir", "run")
    try:
        wait_until(
            lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size,
            process,
        )
        assert "Another process" in refused("train", "--resume", "run")
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == status and "Traceback" not in errors
    assert f"saved at step {checkpoint(Path('run'))['step']}" in errors and "--resume run" in errors


def test_a_second_ctrl_c_stops_at_once_and_harms_nothing(monkeypatch):
    at_call(monkeypatch, 7, lambda step: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    settings = ["train.max_steps=9", "train.checkpoint_every=4", "train.log_every=1"]
    assert "at once" in cli("train", *TINY, *settings, "--run-dir", "run", status=130).err
    assert checkpoint(Path("run"))["step"] == 4
    cli("train", "--resume", "run")
    assert (
        logged_steps(Path("run"))
        == [line["step"] for line in metrics(Path("run"))]
        == list(range(1, 10))
    )


@pytest.mark.slow
def test_kills_at_random_moments():
    script = Path(__file__).parents[2] / "scripts/kill_and_resume.py"
    done = subprocess.run([sys.executable, script, "--kills", "4"], capture_output=True, text=True)
    assert done.returncode == 0 and "4 of 4" in done.stdout, done.stdout + done.stderr


@pytest.fixture
def short_run(tmp_path):
    return train(tmp_path / "run", *TINY, "train.max_steps=6", "train.checkpoint_every=4")


@pytest.mark.parametrize(
    "damage", [lambda b: b[:1000], lambda b: b[:30000] + b"1234" + b[30004:], lambda b: b""]
)
def test_a_damaged_last_checkpoint_gives_way_to_the_one_before(short_run, damage):
    whole, last = shutil.copytree(short_run, "whole"), short_run / "checkpoints/last.pt"
    last.write_bytes(damage(last.read_bytes()))
    assert "previous.pt (step 4)" in cli("train", "--resume", short_run).err
    assert same_weights(Path(whole), short_run) and history(Path(whole)) == history(short_run)
    assert checkpoint(short_run, "previous")["step"] == 4


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(short_run, monkeypatch):
    before, fsync = (short_run / "checkpoints/last.pt").read_bytes(), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > len(before) // 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    errors = cli("train", "--resume", short_run, "train.max_steps=9", status=1).err
    assert "last.pt: No space left on device" in errors
    assert (short_run / "checkpoints/last.pt").read_bytes() == before
    assert sorted(path.name for path in (short_run / "checkpoints").iterdir()) == [
        "last.pt",
        "previous.pt",
    ]


def test_more_epochs_apply_and_the_stretch_is_announced(short_run):
    assert (
        "stretched"
        in cli("train", "--resume", short_run, "train.epochs=2", "runtime.kernels=reference").err
    )
    assert (
        results(short_run)["steps"] == 14 and "epochs: 2" in (short_run / "config.yaml").read_text()
    )
    assert "already finished" in cli("train", "--resume", short_run).err


def test_a_change_of_architecture_or_data_is_refused_and_changes_nothing(short_run):
    before = {path: path.read_bytes() for path in short_run.rglob("*") if path.is_file()}
    for change, message in [
        ("model.filters=4", "architecture"),
        ("model.name=cnn", "architecture"),
        ("data.train_limit=50", "data"),
        ("seed=1", "data"),
        ("train.batch_size=2", "place in the epoch"),
        ("train.max_steps=2", "already at step 6"),
        ("runtime.device=cuda", "no device"),
    ]:
        assert message in refused("train", "--resume", short_run, change)
    assert before == {path: path.read_bytes() for path in short_run.rglob("*") if path.is_file()}


def test_a_run_from_a_gpu_machine_works_on_a_laptop(short_run):
    content = checkpoint(short_run)
    content["config"]["runtime"] |= {"device": "cuda:3", "precision": "float16"}
    content["config"]["data"]["root"] = "/no/such/folder"
    torch.save(content, short_run / "checkpoints/last.pt")
    (short_run / "config.yaml").unlink()
    assert cli("eval", short_run, "--json").json["confusion"] == results(short_run)["confusion"]
    assert "no cuda:3" in cli("train", "--resume", short_run, "train.max_steps=7").err


def test_a_checkpoint_alone_evaluates_and_goes_on_in_a_new_folder(short_run):
    shutil.copy(short_run / "checkpoints/previous.pt", "alone.pt")
    assert cli("eval", "alone.pt", "--json").json["step"] == 4
    cli("train", "--resume", "alone.pt", "--run-dir", "new")
    assert same_weights(short_run, Path("new"))


def test_a_loss_that_is_not_finite_stops_the_run_and_reaches_no_checkpoint(monkeypatch):
    at_call(monkeypatch, 6, lambda step: step.network.encoder.conv1.bias.data.fill_(torch.nan))
    errors = cli("train", *TINY, "train.checkpoint_every=1", "--run-dir", "run", status=1).err
    assert "not finite at step 6" in errors and "train.lr" in errors
    saved = checkpoint(Path("run"))
    assert saved["step"] == 5 and all(t.isfinite().all() for t in saved["weights"].values())


def test_running_out_of_memory_says_what_to_lower(monkeypatch):
    at_call(monkeypatch, 1, lambda step: torch.empty(2**60, dtype=torch.uint8))
    assert "Lower train.batch_size" in cli("train", *TINY, status=1).err


def test_a_model_that_is_not_learning_gets_a_warning(tmp_path):
    assert "collapsed" in cli("train", *TINY, "train.max_steps=30", "train.lr=1e-9").err
    cnn = ["demo", *TINY[4:], *SMALL_MODELS["cnn"], "train.max_steps=60"]
    assert "no better than chance" in cli("train", *cnn, "train.lr=1e-9").err
    assert "Warning" not in cli("train", *cnn, "train.lr=0.01").err


def test_resuming_a_finished_run_leaves_its_record_alone(short_run):
    before = (short_run / "config.yaml").read_text(), results(short_run)
    assert "Accuracy" in cli("train", "--resume", short_run, "train.lr=0.1").out
    assert ((short_run / "config.yaml").read_text(), results(short_run)) == before


def test_a_branch_that_dies_at_once_still_has_its_parents_weights(short_run, monkeypatch):
    at_call(monkeypatch, 1, lambda step: 1 / 0)
    cli("train", "--resume", short_run, "train.max_steps=8", "--run-dir", "branch", status=1)
    assert "resuming after step 6" in cli("train", "--resume", "branch").err


def test_someones_own_checkpoints_folder_is_no_run(short_run):
    shutil.copytree(short_run / "checkpoints", "project/checkpoints")
    Path("project/config.yaml").write_text("mine")
    cli("train", "--resume", "project/checkpoints/last.pt", "train.max_steps=7")
    assert sorted(path.name for path in Path("project").iterdir()) == ["checkpoints", "config.yaml"]


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["train.max_steps=9"]], ids=["finished", "unfinished"])
def test_overrides_reach_the_checkpoint_that_later_commands_open(digit_folder, tmp_path, more):
    settings = ["data.val_fraction=0.2", "train.max_steps=8", "train.validate_every=1"]
    run = train(tmp_path / "run", *TINY, f"data.path={digit_folder}", *settings, "train.lr=1e-30")
    shutil.move(digit_folder, "moved")
    cli("train", "--resume", run, "data.path=moved", "tta.flip=true", *more)
    assert checkpoint(run, "best")["step"] == 1 and results(run)["config"]["tta"]["flip"]
    for source in (run, *(run / "checkpoints").iterdir()):
        assert cli("eval", source, "--json").json["aids"] == results(run)["aids"]
