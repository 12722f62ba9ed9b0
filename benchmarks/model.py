"""Time one config in this process, on generated pixels, and print the figures as JSON.

python benchmarks/model.py capsnet/mnist runtime.kernels=reference
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

from capsctl.config import load_config
from capsctl.data.batches import plain_batch
from capsctl.data.loading import describe_data
from capsctl.data.split import Dataset, Split
from capsctl.models import Network
from capsctl.run.folder import Run
from capsctl.runtime.allocator import allow_tuning
from capsctl.runtime.devices import set_up
from capsctl.runtime.distributed import ProcessGroup
from capsctl.runtime.signals import handlers_allowed
from capsctl.training.loop import Trainer
from capsctl.training.recorder import RunRecorder

from limit import best_rate, operations
from timing import median_seconds, peak_memory


def make_trainer(preset: str, overrides: list[str], images: int) -> Trainer:
    config = load_config(preset, overrides)
    runtime = set_up(config.runtime)
    spec = describe_data(config.data).model_copy(update={"objects": 1})
    torch.manual_seed(0)
    pixels = torch.randint(256, (images, spec.channels, *spec.stored_size), dtype=torch.uint8)
    split = Split.of(pixels, torch.randint(len(spec.classes), (images,)))
    network = Network(config, spec)
    runtime.place(network)
    return Trainer(network, Dataset(spec, {"train": split}), runtime, ProcessGroup())


def time_evaluation(trainer: Trainer, size: int, repeats: int) -> float:
    network = trainer.network.eval()
    images = plain_batch(trainer.train, torch.arange(size), network.spec).images
    with torch.no_grad():
        return median_seconds(lambda: network(images), repeats, trainer.runtime.device)


def run_epochs(trainer: Trainer, epochs: int) -> float:
    """Run the real loop with its logs, less its checkpoints, and return an epoch's seconds."""
    trainer.total = trainer.step + epochs * trainer.sampler.steps_per_epoch
    trainer._save = lambda recorder, name: None
    trainer.health.warned = True  # random labels cannot be learned
    before = trainer.seconds
    with tempfile.TemporaryDirectory() as folder, handlers_allowed():  # as the command line runs it
        trainer.run(RunRecorder(Run(Path(folder)), trainer.network, 0))
    return (trainer.seconds - before) / epochs


def time_gpu_epoch(trainer: Trainer) -> dict[str, float]:
    """Give the mean of ten epochs, after one in which the libraries load and tune their kernels."""
    run_epochs(trainer, 1)
    return {"epoch": run_epochs(trainer, 10)}


def time_cpu_epoch(trainer: Trainer) -> dict[str, float]:
    """Give an epoch's seconds, and the share of them that is spent outside the model."""
    inner, inside = trainer.run_step, 0.0

    def timed(indices: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        nonlocal inside
        start = time.perf_counter()
        sums = inner(indices, keys)
        inside += time.perf_counter() - start
        return sums

    trainer.run_step = timed
    seconds = run_epochs(trainer, 1)
    # The step makes its own batch, so that part is timed alone and moved across.
    step, batch = trainer.training_step, trainer.sampler(0)
    batching = trainer.total * median_seconds(lambda: step.make_batch(step.feed(*batch)), 50)
    return {"epoch": seconds, "overhead": 1 - (inside - batching) / seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--evaluate", action="store_true", help="also time evaluation")
    parser.add_argument("--epoch", type=int, help="also run an epoch of this many images")
    parser.add_argument("--limit", action="store_true", help="also find the share of the limit")
    args = parser.parse_args()

    allow_tuning()  # as the command line does; the reference path leaves the allocator alone
    trainer = make_trainer(args.preset, args.overrides, args.epoch or 256)
    faster = trainer.accelerate()
    batch, device = trainer.sampler(0), trainer.runtime.device
    figures = {
        "step": median_seconds(lambda: trainer.run_step(*batch), args.repeats, device),
        "techniques": faster.techniques,
        "variants": faster.timings.seconds,
        "memory": peak_memory(device),
        "hardware": trainer.runtime.hardware(),
    }
    if args.limit:
        figures |= {"rate": best_rate(), "operations": operations(lambda: trainer.run_step(*batch))}
        figures["share"] = figures["operations"] / figures["step"] / figures["rate"]
    if args.epoch:
        figures |= time_gpu_epoch(trainer) if device.type == "cuda" else time_cpu_epoch(trainer)
    if args.evaluate:
        figures["evaluation"] = time_evaluation(trainer, 128, 2 * args.repeats)
        figures["single"] = time_evaluation(trainer, 1, 200)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
