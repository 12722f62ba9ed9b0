import socket
from pathlib import Path

import psutil
import pytest

from helpers import (
    PLAIN_DECODER,
    TINY,
    checkpoint,
    cli,
    metrics,
    relative_error,
    results,
    spawn,
    train,
    wait_until,
)

# 97 images in batches of 16 leave a last batch of one, so the second process then has nothing.
SETTINGS = [
    *TINY,
    *PLAIN_DECODER,
    "data.train_limit=97",
    "data.val_fraction=0.00775",
    "train.accumulate=2",
    "train.log_every=1",
]


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback
    started = []

    def start(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        ]
        started.append(spawn(*arguments, launcher=torchrun))
        return started[-1]

    yield start
    for process in started:
        process.terminate()


def assert_same_training(run, single):
    for ours, theirs in zip(metrics(run), metrics(single), strict=True):
        assert ours["step"] == theirs["step"] and ours["loss"] == pytest.approx(
            theirs["loss"], rel=1e-3
        )
        assert ours.get("val_images") == theirs.get("val_images")
    for name, weight in checkpoint(single)["weights"].items():
        assert relative_error(checkpoint(run)["weights"][name], weight) < 1e-3


@pytest.mark.slow
def test_two_processes_train_like_one(two_processes, tmp_path):
    process = two_processes("train", *SETTINGS, "train.epochs=2")
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    (run,) = Path("runs").iterdir()
    assert out.count("Accuracy") == errors.count("2 processes") == 1
    assert_same_training(run, train(tmp_path / "one", *SETTINGS, "train.epochs=2"))
    assert metrics(run)[-1]["val_images"] == 31 and results(run)["total"] == 20


@pytest.mark.slow
def test_a_plugin_reaches_every_process(two_processes, tmp_path):
    plugin = Path(__file__).parents[2] / "examples/kmeans-router/kmeans_router.py"
    settings = [*SETTINGS, "train.max_steps=3", "model.routing=kmeans", "--plugin", plugin]
    process = two_processes("train", *settings, "--run-dir", "run")
    assert "2 processes" in process.communicate(timeout=300)[1] and process.returncode == 0
    assert_same_training(Path("run"), train(tmp_path / "one", *settings))


@pytest.mark.slow
def test_a_dead_worker_ends_the_job_and_one_process_goes_on(two_processes, tmp_path):
    settings = [*SETTINGS, "train.schedule=constant", "train.checkpoint_every=5"]
    process = two_processes("train", *settings, "train.max_steps=1000000", "--run-dir", "run")
    wait_until(Path("run/checkpoints/last.pt").exists, process)
    next(w for w in psutil.Process(process.pid).children() if w.environ().get("RANK") == "1").kill()
    process.communicate(timeout=120)
    assert process.returncode != 0
    length = f"train.max_steps={metrics(Path('run'))[-1]['step'] + 5}"
    cli("train", "--resume", "run", length)
    assert_same_training(Path("run"), train(tmp_path / "one", *settings, length))
