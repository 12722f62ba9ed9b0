"""How long a study's work takes: first from a few timed steps, and then from the work itself."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic

import torch
from torch import Tensor

from capsctl.config import Config
from capsctl.data.kinds import kind_of
from capsctl.data.split import Dataset, Split
from capsctl.experiments.study.plan import FRACTIONS, Plan, Stage
from capsctl.experiments.trainings import Trainings, count_validations
from capsctl.runtime.signals import StopRequest
from capsctl.training.validation import validate

_MOST_TIMED_CALLS = 8
_ENOUGH_SECONDS = 0.5  # of timed calls
_WEIGHT_OF_NEWS = 0.6  # of the latest turn, in a contender's pace


@dataclass
class Speed:
    """What one contender's work costs, in seconds."""

    config: Config
    dataset: Dataset
    setup: float  # of building or opening a network
    step: float
    sample: float  # of scoring one
    feature: float  # of passing one sample through a frozen backbone, which is done only once
    pace: float = 1  # how many times longer than all that its latest turns have taken

    @cached_property
    def _disturbed_copies(self) -> int:
        """Count the times that a disturbed test scores each sample."""
        return sum(len(how.amounts) for how in kind_of(self.dataset.spec).disturbances())

    def turn(self, stage: Stage, plan: Plan) -> float:
        """Estimate one turn in a stage."""
        val, test = (len(self.dataset.splits[name]) for name in ("val", "test"))

        def training(steps: int) -> float:
            validations = count_validations(steps, self.config, self.dataset)
            return self.setup + steps * self.step + validations * val * self.sample

        def scoring(samples: int) -> float:
            return self.setup + samples * self.sample * self.config.tta.views

        seconds = {
            Stage.TRIALS: lambda: plan.trial_folds * training(plan.trial_steps),
            Stage.SEEDS: lambda: training(plan.steps) + self.setup,  # which also saves
            Stage.TESTS: lambda: scoring(val + test) + self.setup,
            Stage.DISTURBED: lambda: scoring(self._disturbed_copies * plan.disturbed_samples),
            Stage.LESS_DATA: lambda: (
                len(FRACTIONS) * (training(plan.less_data_steps) + scoring(test))
            ),
        }
        return self.pace * seconds[stage]()

    def observe(self, expected: float, taken: float, usual: float) -> None:
        """Correct the pace by a turn. One that is shorter than a `usual` training counts less."""
        weight = _WEIGHT_OF_NEWS * min(1, max(expected, taken) / usual) ** 0.5
        self.pace *= 1 + weight * (taken / expected - 1)


def measure_speed(trainings: Trainings, config: Config, dataset: Dataset) -> Speed:
    """Time a few steps and a few validated samples, of a network that is then thrown away."""
    train, val, batch = dataset.splits["train"], dataset.splits["val"], config.train.batch_size
    few_val = _some_of(val, max(3, batch // train.repeats))
    few = replace(dataset, splits={"train": _some_of(train, batch), "val": few_val})
    trainings.trainer(config, few)  # the first one also imports, and may download
    started = monotonic()
    trainer = trainings.trainer(config, few)
    setup = monotonic() - started

    def take_step() -> None:
        trainer.run_step(*trainer.sampler(0)).cpu()  # the copy waits for a GPU

    def score_samples() -> None:
        assert trainer.val is not None
        validate(trainer.evaluated_model.eval(), trainer.val, trainer.processes)

    step = _typical_seconds(take_step)
    started = monotonic()
    trainer.stages.read_features([few_val], StopRequest())
    feature = (monotonic() - started) / len(few_val)
    sample = _typical_seconds(score_samples) / len(few_val)
    return Speed(config, dataset, setup, step, sample, feature)


def _some_of(split: Split, count: int) -> Split:
    """Take at most `count` samples from all over a split."""
    return split.select(evenly_spaced(len(split), count))


def evenly_spaced(total: int, count: int) -> Tensor:
    """Give at most `count` evenly spaced numbers below `total`."""
    count = min(count, total)
    return torch.arange(count) * total // count


def _typical_seconds(call: Callable[[], None]) -> float:
    """Time a few calls, after a first one that may compile kernels."""
    call()
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < _MOST_TIMED_CALLS and sum(seconds) < _ENOUGH_SECONDS):
        started = monotonic()
        call()
        seconds.append(monotonic() - started)
    return statistics.mean(seconds)
