"""Closed terminals, moved folders, missing files and failed starts."""

import errno
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from capsctl import files
from capsctl.data.images import ImageFormat
from capsctl.errors import UserError
from capsctl.experiments import sweep
from capsctl.runtime import devices, distributed

from helpers import (
    TINY,
    at_call,
    checkpoint,
    cli,
    metrics,
    refused,
    results,
    same_weights,
    train,
    wait_until,
)

VALIDATED = [*TINY, "data.val_fraction=0.01", "train.validate_every=2", "train.max_steps=9"]
VALIDATED += ["train.checkpoint_every=4"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), *VALIDATED)


@pytest.mark.parametrize("kept", ["best.pt", "epoch-1.pt"])
def test_a_run_goes_on_from_a_checkpoint_of_any_name(whole, kept):
    run, best = (
        Path(shutil.copytree(whole, "run", ignore=shutil.ignore_patterns("*.pt"))),
        checkpoint(whole, "best"),
    )
    shutil.copy(whole / "checkpoints/best.pt", run / "checkpoints" / kept)
    assert (
        f"resuming after step {best['step']}"
        in cli("train", "--resume", run, "train.max_steps=10").err
    )
    assert (run / "checkpoints" / kept).exists() and results(run)["checkpoint"] == "best.pt"
    assert (run / "results-before-resume.json").read_text() == (whole / "results.json").read_text()


@pytest.mark.parametrize("loss", [Path.unlink, lambda path: path.write_bytes(b"torn")])
def test_a_run_without_a_whole_checkpoint_is_never_started_again(whole, loss):
    run = Path(shutil.copytree(whole, "run"))
    for path in (run / "checkpoints").iterdir():
        loss(path)
    refused("train", "--resume", run)
    assert results(run) == results(whole) and metrics(run) == metrics(whole)


def test_a_damaged_best_points_to_the_last_and_a_resume_makes_another(whole):
    run = Path(shutil.copytree(whole, "run"))
    (run / "checkpoints/best.pt").write_bytes(b"torn")
    assert "last.pt (step 9) is whole" in refused("eval", run)
    cli("train", "--resume", run, "train.max_steps=10")
    assert results(run)["step"] == 10 and (run / "checkpoints/best.damaged").exists()


@pytest.mark.parametrize(
    "move", [lambda: Path("run").rename("renamed"), lambda: shutil.rmtree("run")]
)
def test_a_folder_that_is_renamed_or_deleted_in_mid_run(whole, monkeypatch, move):
    at_call(monkeypatch, 4, lambda step: move())
    out = cli("train", *VALIDATED, "--run-dir", "run").out
    (run,) = Path().iterdir()
    assert f"{run}\nCurves" in out and same_weights(run, whole) and results(run)["steps"] == 9


def on_a_terminal(pipeline):
    """A shell command in a session of its own, and the terminal's other end."""
    ours, theirs = pty.openpty()
    capsctl = f"{sys.executable} -m capsctl train {' '.join(TINY)} train.max_steps=1000000"
    command = f"exec 0<>{os.ttyname(theirs)} >&0 2>&0; " + pipeline.format(
        f"{capsctl} --run-dir run"
    )
    process = subprocess.Popen(["bash", "-fc", command], start_new_session=True)
    log = Path("run/metrics.jsonl")
    try:
        wait_until(lambda: log.exists() and log.stat().st_size, process)
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    os.close(theirs)
    return process, ours


@pytest.mark.slow
def test_closing_the_terminal_saves():
    process, terminal = on_a_terminal("exec {}")
    os.close(terminal)
    assert (
        process.wait(60) == 129
        and checkpoint(Path("run"))["step"] >= metrics(Path("run"))[-1]["step"]
    )


@pytest.mark.slow
def test_a_closed_pipe_saves():
    process, terminal = on_a_terminal("{} 2>&1 | head -1; exit ${{PIPESTATUS[0]}}")
    assert (
        process.wait(60) == 141
        and checkpoint(Path("run"))["step"] >= metrics(Path("run"))[-1]["step"]
    )
    os.close(terminal)


@pytest.mark.slow
def test_ctrl_c_under_tee_still_says_how_to_go_on():
    process, terminal = on_a_terminal(
        "trap : INT; {} 2>&1 | tee log; echo status ${{PIPESTATUS[0]}}"
    )
    os.write(terminal, b"\x03")
    shown = b""
    while b"status" not in shown:
        shown += os.read(terminal, 4096)
    process.wait(60)
    os.close(terminal)
    assert b"--resume run" in shown and b"status 130" in shown


def test_nohup_is_respected(monkeypatch, whole):
    at_call(monkeypatch, 2, lambda step: signal.raise_signal(signal.SIGHUP))
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert same_weights(train(Path("run"), *VALIDATED), whole)
    finally:
        signal.signal(signal.SIGHUP, earlier)


@pytest.mark.slow
@pytest.mark.parametrize("branch", [False, True])
@pytest.mark.parametrize("failure", [MemoryError, SystemExit], ids=["failed", "killed"])
def test_a_start_that_took_no_step_does_not_block_the_retry(whole, monkeypatch, branch, failure):
    def fail(step):
        raise failure(1)

    command = [
        "train",
        *(["--resume", whole, "train.max_steps=10"] if branch else VALIDATED),
        "--run-dir",
        "run",
    ]
    at_call(monkeypatch, 1, fail)
    # Like a kill, an exit skips the cleaning up. The CLI then reports it as a plug-in's mistake.
    cli(*command, status=2 if failure is SystemExit else 1)
    cli(*command, "train.accumulate=2")
    assert "never overwritten" in refused(*command)


def test_a_config_written_by_hand_is_never_taken_for_a_failed_start():
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("extends: demo  # mine")
    assert "never overwritten" in refused("train", "mine/config.yaml", "--run-dir", "mine")


@pytest.mark.parametrize("filled", [True, False])
def test_a_read_only_cache_does_not_stop_training(digit_folder, monkeypatch, filled):
    def read_only(*arguments):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    if filled:
        cli("check-data", digit_folder)
        monkeypatch.setattr(ImageFormat, "pixels", None)
    monkeypatch.setattr("capsctl.data.own.cache.FileLock", read_only)
    errors = cli("train", *TINY, f"data.path={digit_folder}", "train.max_steps=1").err
    assert ("kept in memory" in errors) != filled


def test_a_config_that_cannot_fit_is_refused_before_any_image_is_decoded(digit_folder, monkeypatch):
    monkeypatch.setattr(ImageFormat, "pixels", None)
    large = ["data.image_size=224", "model.class_dim=4096"]
    assert "needs about" in refused("train", "capsnet/mnist", f"data.path={digit_folder}", *large)


# What other systems need, with stand-ins for their calls.


def test_on_windows_a_sweep_asks_its_runs_to_stop_and_names_one_that_died(monkeypatch):
    monkeypatch.setattr(signal, "CTRL_BREAK_EVENT", 1, raising=False)
    sent = []
    runs = [
        (name, SimpleNamespace(send_signal=sent.append, wait=lambda s=s: s))
        for name, s in (("a", 143), ("b", -9))
    ]
    assert sweep._stop_all(runs).startswith("b ended without a new checkpoint") and sent == [1, 1]


def test_without_nccl_gpus_talk_through_gloo(monkeypatch):
    def start(backend):
        raise LookupError(backend)

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(distributed.dist, "is_nccl_available", lambda: False)
    monkeypatch.setattr(distributed.dist, "init_process_group", start)
    with (
        pytest.raises(LookupError, match="gloo"),
        distributed.join_process_group(torch.device("cuda")),
    ):
        pass


def test_several_processes_never_take_mps(monkeypatch):
    monkeypatch.setattr(
        devices, "problem_with", lambda name: devices.ABSENT if "cuda" in name else None
    )
    assert devices.choose_device("auto").type == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="MPS"):
        devices.choose_device("mps")


def test_on_macos_a_write_reaches_the_disk_itself(monkeypatch):
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setitem(
            sys.modules,
            "fcntl",
            SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda fd, what: asked.append(what)),
        )
        files.write_text(Path("a"), "text")
    assert asked == [51, 51]  # the file, and its folder


def test_a_kill_between_the_final_best_and_last_checkpoints_loses_nothing():
    settings = *TINY, "data.val_fraction=0.01", "train.max_steps=3", "train.checkpoint_every=2"
    whole = train(Path("whole"), *settings)
    run = shutil.copytree(whole, Path("run"))
    (run / "results.json").unlink()
    (run / "checkpoints/previous.pt").replace(run / "checkpoints/last.pt")
    assert (checkpoint(run, "best")["step"], checkpoint(run)["step"]) == (3, 2)
    cli("train", "--resume", run)
    assert checkpoint(run)["step"] == 3 and same_weights(run, whole)
