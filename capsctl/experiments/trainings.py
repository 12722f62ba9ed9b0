"""Many trainings in one process, which share their data and never see its test split."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from capsctl.arithmetic import divide_rounding_up
from capsctl.commands import fit
from capsctl.config import Config, with_overrides
from capsctl.data.batches import Batch
from capsctl.data.kinds.loaders import loader_for
from capsctl.data.split import Dataset
from capsctl.models import Network
from capsctl.models.backbones import Memory
from capsctl.run.checkpoint import Checkpoint, plain_tensors
from capsctl.run.folder import Run
from capsctl.runtime.devices import set_up
from capsctl.runtime.distributed import ProcessGroup
from capsctl.training.loop import Trainer
from capsctl.training.memory import fit_in_memory
from capsctl.training.recorder import Recorder, RunRecorder
from capsctl.training.schedule import total_steps

Figures = dict[str, float]  # a line of a training's log
Watch = Callable[[Figures, float], None]  # is given each line, and the share of the steps done

_MOST_DATASETS = 16  # kept loaded
_VALIDATIONS = 5  # in a training, if they are cheap enough
_TRAINED_FOR_EACH_VALIDATED = 4  # samples, at least


class Trained(NamedTuple):
    """A network with the weights that validated best, and that validation's figures."""

    network: Network
    validation: Figures


@contextmanager
def quietly() -> Iterator[None]:
    """Drop what each training says of its data and of itself, which would be said many times."""
    parts = ("commands", "data", "files", "run", "training")
    loggers = [logging.getLogger(f"capsctl.{part}") for part in parts]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def without_test(dataset: Dataset) -> Dataset:
    """Keep a data set's training and validation splits alone."""
    splits = {name: split for name, split in dataset.splits.items() if name in ("train", "val")}
    return replace(dataset, splits=splits)


def steps_of(config: Config, dataset: Dataset) -> int:
    """Count the steps that a config trains for on this data."""
    train = dataset.splits["train"]
    per_epoch = divide_rounding_up(len(train) * train.repeats, config.train.batch_size)
    return total_steps(config.train, per_epoch)


def count_validations(steps: int, config: Config, dataset: Dataset) -> int:
    """Count the validations in a training: a few, as far as they take little of its time."""
    if config.train.validate_every:
        return divide_rounding_up(steps, config.train.validate_every)
    validated = len(dataset.splits["val"]) * dataset.splits["train"].repeats
    affordable = steps * config.train.batch_size // (_TRAINED_FOR_EACH_VALIDATED * validated)
    return min(_VALIDATIONS, max(1, affordable))


def with_few_validations(config: Config, dataset: Dataset) -> Config:
    """Space those validations evenly, unless the config has an interval of its own."""
    if config.train.validate_every:
        return config
    steps = steps_of(config, dataset)
    every = divide_rounding_up(steps, count_validations(steps, config, dataset))
    return with_overrides(config, f"train.validate_every={every}")


class _InMemory(Recorder):
    """Keeps the validations and the best weights of a training that has no folder."""

    def __init__(self, trainer: Trainer, watch: Watch | None) -> None:
        self.trainer, self.watch = trainer, watch
        self.lines: list[Figures] = []
        self.network = trainer.evaluated_model
        self.best: tuple[Any, Any] | None = None  # its weights, and its spec with any thresholds

    def metrics(self, step: int, values: Figures) -> None:
        self.lines.append({"step": step, **values})
        if self.watch is not None:
            self.watch(values, step / self.trainer.total)

    def checkpoint(self, name: str, step: int, training: dict[str, Any]) -> None:
        if name == "best":
            self.best = plain_tensors(self.network.state_dict()), self.network.spec


class _WithoutPictures(RunRecorder):
    """Writes a run's folder without TensorBoard's pictures, which would take much of the time."""

    def diagnostics(self, step: int, batch: Batch) -> None:
        return None


class Trainings:
    """Trains one config after another. Each data set, and each frozen feature, is read once."""

    def __init__(self) -> None:
        self.features: Memory = {}
        self._datasets: dict[str, Dataset] = {}

    def dataset(self, config: Config) -> Dataset:
        """Give a config's whole data. The methods that train take the test split out of it."""
        data = config.data
        key = f"{data.seed_of_splits(config.seed)} {loader_for(data).deciding_settings()}"
        if key not in self._datasets:
            if len(self._datasets) == _MOST_DATASETS:
                self._datasets.popitem()  # the newest, so that the others last through a cycle
            self._datasets[key] = fit.load_data(config, None, lambda spec, images: None)
        return self._datasets[key]

    def trainer(self, config: Config, dataset: Dataset, start: Checkpoint | None = None) -> Trainer:
        """Make a trainer that is ready for its next step."""
        dataset, runtime = without_test(dataset), set_up(config.runtime)
        runtime, _ = fit_in_memory(config, dataset.spec, runtime, 1, len(dataset.splits["train"]))
        trainer = fit.make_trainer(config, dataset, start, runtime, ProcessGroup())
        trainer.stages.memory = self.features
        trainer.accelerate()
        return trainer

    def train(self, config: Config, dataset: Dataset, watch: Watch | None = None) -> Trained:
        """Train without writing anything."""
        trainer = self.trainer(config, dataset)
        recorder = _InMemory(trainer, watch)
        trainer.run(recorder)
        network = trainer.evaluated_model.eval()
        if recorder.best is not None:
            weights, network.spec = recorder.best
            network.load_state_dict(weights)
        return Trained(network, _chosen_validation(trainer, recorder.lines))

    def train_in(self, run: Run, config: Config) -> tuple[Figures, dict[str, Any]]:
        """Train in a run's folder, or go on there, but do not test.

        Gives the validation of its best checkpoint, and what `results.json` says of a training.
        """
        dataset = without_test(self.dataset(config))
        with run.locked():
            trainer = self.trainer(config, dataset, run.newest())
            fit.write_start(run, trainer, dataset)
            trainer.run(_WithoutPictures(run, trainer.evaluated_model, trainer.step))
        facts = fit.training_facts(trainer, dataset, trainer.processes)
        return _chosen_validation(trainer, run.metrics), facts


def _chosen_validation(trainer: Trainer, lines: list[Figures]) -> Figures:
    """Give the figures, without `val_` in their names, of the checkpoint that a run would keep."""
    selection = trainer.selection
    step = selection.best_step if selection.has_best else math.inf
    line = next((line for line in lines if line["step"] == step), selection.latest)
    return {name[4:]: value for name, value in line.items() if name.startswith("val_")}
