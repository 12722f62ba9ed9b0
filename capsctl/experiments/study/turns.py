"""The work of a study: what a contender does in one turn of each stage."""

import statistics
import timeit
from dataclasses import replace

import torch
from torch import Tensor

from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import evaluate_runs
from capsctl.commands.final_test import complete, results_of
from capsctl.commands.robustness import score_disturbed
from capsctl.commands.summary import count_flops
from capsctl.config import Config
from capsctl.config.search import Settings, opening_trials
from capsctl.data.draws import shuffled
from capsctl.data.kinds import kind_of
from capsctl.data.loading import with_statistics
from capsctl.data.split import Dataset
from capsctl.errors import RunError
from capsctl.experiments.search import Report, Search
from capsctl.experiments.study.contenders import Contender
from capsctl.experiments.study.data import StudyData
from capsctl.experiments.study.plan import FRACTIONS, Plan, Stage
from capsctl.experiments.study.record import Entrant, Final, StudyFolder
from capsctl.experiments.trainings import Trainings, with_few_validations
from capsctl.run.trained import TrainedRun, open_run
from capsctl.tasks import task_for
from capsctl.tasks.scoring import default_batch_size, feed

_TRIAL_SEEDS = 1000  # are so far from the final ones, so that a lucky trial is not repeated
_TIMED_CALLS = 21


class NoTrialError(RunError):
    """None of a contender's trials could be trained to its end."""


class Turns:
    """Does one contender's work. Each turn has a `number` from 0, and may safely be repeated."""

    def __init__(
        self,
        contender: Contender,
        entrant: Entrant,
        data: StudyData,
        folder: StudyFolder,
        trainings: Trainings,
    ) -> None:
        self.contender, self.entrant, self.data = contender, entrant, data
        self.folder, self.trainings = folder, trainings
        config, space = contender.config({}), contender.space
        opening = opening_trials(config, space)
        self.search = Search(
            folder.search, contender.name, space, data.metric, opening, config.seed
        )

    def take(self, stage: Stage, number: int, plan: Plan) -> float | None:
        """Take a turn, and give its validation score if it has one."""
        work = {
            Stage.TRIALS: self._try_settings,
            Stage.SEEDS: self._train,
            Stage.TESTS: self._test,
            Stage.DISTURBED: self._test_disturbed,
            Stage.LESS_DATA: self._train_on_less_data,
        }
        return work[stage](number, plan)

    def _config(self, settings: Settings, steps: int, number: int) -> Config:
        """Give the config of a training. Its `number` decides the seed and any fold."""
        seed, fold = (self.data.config.seed + number) % 2**32, number % self.data.folds
        overrides = [f"seed={seed}", f"data.fold={fold}", f"train.max_steps={steps}"]
        config = self.contender.config(settings, overrides)
        return with_few_validations(config, self.trainings.dataset(config))

    def _try_settings(self, number: int, plan: Plan) -> float | None:
        """Run one trial. None is pruned, so that all contenders get the same training."""

        def score(settings: Settings, report: Report) -> float:
            scores = []
            for fold in range(plan.trial_folds):
                config = self._config(
                    settings, plan.trial_steps, _TRIAL_SEEDS * self.data.folds + fold
                )
                trained = self.trainings.train(config, self.trainings.dataset(config))
                scores.append(trained.validation[self.data.metric.name])
            return statistics.mean(scores)

        trial = self.search.run_trial(score, most=number + 1)
        return trial and trial.score

    def _train(self, number: int, plan: Plan) -> float:
        """Train the best trial's settings with one more seed, in a run's folder."""
        if (best := self.search.best) is None:
            raise NoTrialError(f"None of its trials worked. {self.search.trials[0].problem}")
        self.entrant.settings = best.settings
        config = self._config(best.settings, plan.steps, number)
        run = self.folder.run(self.contender.name, number)
        validation, facts = self.trainings.train_in(run, config)
        final = Final(validation=validation[self.data.metric.name], facts=facts)
        self.entrant.finals[number:] = [final]
        run.checkpoint_file("previous").unlink(missing_ok=True)
        return final.validation

    def _open(self, number: int, plan: Plan) -> TrainedRun:
        """Open a finished training on this process's device, with the data that is at hand."""
        config = self._config(self.entrant.settings, plan.steps, number)
        run, device = self.folder.run(self.contender.name, number), config.runtime.device
        dataset = self.trainings.dataset(config)
        trained = open_run(run.path, [f"runtime.device={device}"], dataset=dataset)
        complete(trained, plan.steps, self.trainings.features)
        return trained

    def _test(self, number: int, plan: Plan) -> None:
        """Score a run on the test set, which makes it a finished run like any other."""
        trained, run = self._open(number, plan), self.folder.run(self.contender.name, number)
        test, validation = (evaluate_runs([trained], Options(split=s)) for s in ("test", "val"))
        scores = {"test": test.scored, "val": validation.scored}
        self.folder.write_scores(self.contender.name, number, Stage.TESTS, scores)
        facts = self.entrant.finals[number].facts
        run.write_results(results_of(run, trained, test, validation) | facts)
        if number == 0:
            self.entrant.flops = count_flops(trained.config, trained.network.spec)
            self.entrant.latency = _latency(trained)

    def _test_disturbed(self, number: int, plan: Plan) -> None:
        """Score a run on some of the test samples under each amount of each disturbance."""
        trained = self._open(number, plan)
        network, test = trained.network, trained.split("test")
        split = test.select(disturbed_samples(len(test), plan).to(test.keys.device))
        scores = {
            f"{how.name} {amount:g}": score_disturbed(network, split, how, amount)
            for how in kind_of(network.spec).disturbances()
            for amount in how.amounts
        }
        self.folder.write_scores(self.contender.name, number, Stage.DISTURBED, scores)

    def _train_on_less_data(self, number: int, plan: Plan) -> None:
        """Train a seed again on each fraction of its training samples, and test it."""
        config, scores = self._config(self.entrant.settings, plan.less_data_steps, number), {}
        dataset = self.trainings.dataset(config)
        for name, fraction in FRACTIONS.items():
            smaller = _with_less_data(dataset, fraction, config.seed)
            network = self.trainings.train(config, smaller).network
            evaluator = network.task.evaluator(network)
            test = dataset.splits["test"].to(next(network.parameters()).device, 0)
            feed(evaluator, test, network.spec, default_batch_size(config))
            scores[name] = evaluator.scored
        self.folder.write_scores(self.contender.name, number, Stage.LESS_DATA, scores)


def disturbed_samples(total: int, plan: Plan) -> Tensor:
    """Choose the test samples that are disturbed. They are the same for every run."""
    return shuffled(total, "disturbed")[: plan.disturbed_samples].sort().values


def share_of_each(strata: Tensor, fraction: float, seed: int) -> Tensor:
    """Choose a fraction of each stratum, and at least one. A larger fraction holds a smaller."""
    order = shuffled(len(strata), "less data", seed)
    members = [order[strata[order] == stratum] for stratum in strata.unique()]
    return torch.cat([own[: max(1, round(fraction * len(own)))] for own in members]).sort().values


def _with_less_data(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Keep a fraction of the training samples, and measure their statistics anew."""
    train = dataset.splits["train"]
    train = train.select(share_of_each(train.strata, fraction, seed))
    smaller = with_statistics(replace(dataset, splits=dataset.splits | {"train": train}))
    return replace(smaller, spec=task_for(smaller.spec).fitted_to(train))


@torch.no_grad()
def _latency(trained: TrainedRun) -> float:
    """Measure the median seconds in which a network answers one sample."""
    network = trained.network
    if network.staged_backbone is not None:
        network.staged_backbone.unfreeze()  # or it would look the features up
    sample = kind_of(network.spec).example(1, trained.runtime.device)
    timer = timeit.Timer(lambda: network.classify(sample).scores.cpu())  # which waits for a GPU
    timer.timeit(1)
    return statistics.median(timer.repeat(_TIMED_CALLS, 1))
