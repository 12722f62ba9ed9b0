"""Times the `signals` preset on noise: runs of growing size, and a step beside its twin's.

    python benchmarks/signal_speed.py

Times are CPU seconds on one thread. A run reads an NPZ, trains for one epoch, validates and tests.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import capsctl
from capsctl.config import load_config
from capsctl.data.loading import load_dataset
from capsctl.models import Network
from capsctl.runtime.allocator import allow_tuning
from capsctl.runtime.devices import set_up
from capsctl.runtime.distributed import ProcessGroup
from capsctl.training.loop import Trainer

from timing import peak_memory

COUNTS = (500, 5_000, 50_000)
LENGTH, CLASSES = 256, 4
ROUNDS = 30


def write_noise(folder: Path, count: int) -> list[str]:
    """Save so many signals, and give the settings that read them."""
    signals = np.random.default_rng(0).standard_normal((count, LENGTH), np.float32)
    np.savez(folder / f"{count}.npz", signals=signals, labels=np.arange(count) % CLASSES)
    return [f"data.path={folder}/{count}.npz", "runtime.threads=1"]


def time_run(folder: Path, count: int) -> float:
    """Give the CPU seconds of a whole run of one epoch."""
    settings = [*write_noise(folder, count), "train.epochs=1", "train.min_steps=1"]
    start = time.process_time()
    capsctl.train(
        "signals", [*settings, "train.refit_steps=0"], run_dir=tempfile.mkdtemp(dir=folder)
    )
    return time.process_time() - start


def make_trainer(settings: list[str]) -> Trainer:
    """Build what `capsctl train signals` would step."""
    config = load_config("signals", settings)
    runtime, dataset = set_up(config.runtime), load_dataset(config.data, 0)
    network = Network(config, dataset.spec)
    runtime.place(network)
    trainer = Trainer(network, dataset, runtime, ProcessGroup())
    trainer.accelerate()
    return trainer


def time_steps(folder: Path) -> dict[str, float]:
    """Give each model's median CPU seconds for a step. They take turns, to share any noise."""
    data = write_noise(folder, COUNTS[0])
    models = {
        "capsules": [],
        "capsules without a decoder": ["loss.reconstruction_weight=0"],
        "twin": ["model.head=softmax"],
    }
    trainers = {name: make_trainer([*data, *settings]) for name, settings in models.items()}
    seconds: dict[str, list[float]] = {name: [] for name in trainers}
    for _ in range(ROUNDS):
        for name, trainer in trainers.items():
            start = time.process_time()
            trainer.run_step(*trainer.sampler(0))
            seconds[name].append(time.process_time() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}


def main() -> None:
    allow_tuning()  # as the command line does
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        time_run(folder, COUNTS[0])  # in which the libraries and the kernels are loaded
        for count in COUNTS:  # rising, as a process's peak memory never falls
            seconds = time_run(folder, count)
            print(f"{count:>7,} signals: {seconds:.1f} s, peak {peak_memory() / 1e6:,.0f} MB")
        for name, seconds in time_steps(folder).items():
            print(f"A step of the {name}: {1000 * seconds:.1f} ms")


if __name__ == "__main__":
    main()
