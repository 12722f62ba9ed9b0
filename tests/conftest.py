import gc
import logging
import os
import sys
from functools import cache
from pathlib import Path

# Two workers share the cores, so no pool of threads may spin. These are read at the imports.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles capsctl again

import pytest
import torch
from hypothesis import HealthCheck, settings

from capsctl.config import plugins
from capsctl.config.registry import REGISTRIES
from capsctl.experiments.processes import Forked
from capsctl.runtime import devices

import formats
from helpers import PLAIN_DECODER, TINY, cli, digits, write_images

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

FULL_DATA = {name: os.environ.get(name) for name in ("CAPSCTL_DATA", "CAPSCTL_FASHION_MNIST")}
FULL_DATA = {name: path and Path(path).resolve() for name, path in FULL_DATA.items()}


def pytest_collection_finish():
    gc.freeze()  # the collector need not search the libraries again and again
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test reaches the network or the user's own cache."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CAPSCTL_DATA", raising=False)
        patch.delenv("CAPSCTL_PLUGINS", raising=False)
        patch.setenv("XDG_CACHE_HOME", str(home))
        patch.setenv("CAPSCTL_MIRROR", (home / "no-mirror").as_uri())
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def _fresh(tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("gpu"):
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
    else:  # the other tests state what is promised of the CPU
        # In PyTorch itself, which every part of capsctl must ask in the end.
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", cache(lambda: False))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    devices.problem_with.cache_clear()
    monkeypatch.setattr(plugins, "named", [])
    built_in = [(registry, dict(registry)) for registry in REGISTRIES.values()]
    yield
    for registry, entries in built_in:
        registry.clear()
        registry.update(entries)
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def forked_runs(monkeypatch):
    """A sweep in this process forks its runs as the program's does, which saves their imports."""
    if sys.platform == "linux":
        monkeypatch.setattr(
            "capsctl.experiments.sweep.start",
            lambda arguments, log, more: Forked(arguments, log, dict(os.environ) | more),
        )


@pytest.fixture
def full_data():
    def find(variable, inside):
        if not FULL_DATA[variable] or not list(FULL_DATA[variable].glob(inside)):
            pytest.skip(f"needs the full data set: ${variable} should hold {inside}")
        return FULL_DATA[variable]

    return find


@pytest.fixture(scope="session")
def format_root(tmp_path_factory):
    """Every named data set, small. CIFAR-10's checksums are those of the small files meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        yield formats.write_all(tmp_path_factory.mktemp("data"), patch)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A narrow CapsNet that has learned the packaged digits fairly well. Tests don't change it."""
    settings = [
        "data.train_limit=null",
        "data.test_limit=100",
        "train.max_steps=250",
        "train.lr=0.01",
        *PLAIN_DECODER,
    ]
    run = tmp_path_factory.mktemp("trained") / "run"
    cli("train", *TINY, *settings, "runtime.device=cpu", "--run-dir", run, figures=True)
    return run


@pytest.fixture
def digit_folder(tmp_path):
    return write_images(tmp_path / "digits", *digits("train", 100))


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("capsctl"), "propagate", True)
    return caplog
