"""What a finished study has found, worked out from the scores in its folder."""

import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from capsctl.commands.views import view_for
from capsctl.config import Config
from capsctl.data.kinds import kind_of
from capsctl.data.own.catalog import Item
from capsctl.data.own.subgroups import subgroup_columns, subgroups
from capsctl.data.split import Dataset
from capsctl.experiments.search import Search, Trial
from capsctl.experiments.study.contenders import CAPSULES, CNN, PAIR, Contender
from capsctl.experiments.study.data import StudyData
from capsctl.experiments.study.estimates import Estimate, blocks_of, estimate, jackknife
from capsctl.experiments.study.numbers import Writer
from capsctl.experiments.study.plan import FRACTIONS, Planner, Stage
from capsctl.experiments.study.record import Record, StudyFolder
from capsctl.experiments.study.turns import disturbed_samples
from capsctl.experiments.trainings import Trainings
from capsctl.tasks import Scored, task_for

_MOST_COLUMNS = 8  # whose subgroups are scored
_BLOCKS_IN_A_SUBGROUP = 15


class Comparison(NamedTuple):
    """The first contender's test score less the second's."""

    first: str
    second: str
    difference: Estimate


class Curve(NamedTuple):
    """The scores of capsules and the CNN as one condition gets harder."""

    name: str
    unit: str
    amounts: list[float]
    scores: dict[str, list[Estimate]]  # of each of the two, at each amount


class Subgroup(NamedTuple):
    """Each contender's score on the samples that share a value in one column."""

    column: str
    value: str
    samples: int
    scores: dict[str, Estimate]


class Findings:
    """Gives each figure of the report. Nothing here runs a network."""

    def __init__(
        self,
        folder: StudyFolder,
        record: Record,
        data: StudyData,
        contenders: Sequence[Contender],
        planner: Planner,
        trainings: Trainings,
    ) -> None:
        assert record.plan is not None and record.chosen is not None
        self.folder, self.record, self.data = folder, record, data
        self.planner, self.trainings = planner, trainings
        self.plan, (self.chosen, self.best_run) = record.plan, record.chosen
        self.contenders = {c.name: c for c in contenders if c.name in record.entrants}
        self.metric, self.task = data.metric, task_for(data.dataset.spec)
        self.test_items = _items(data.dataset, "test")
        self._blocks = blocks_of([item.group for item in self.test_items])
        self.block_count = len(self._blocks.unique())
        self.view = view_for(self.task.name, data.dataset.spec.input)
        self.input = kind_of(data.dataset.spec).describe()
        self.writer = Writer(self.metric, self.validation(CAPSULES))

    def config(self, name: str) -> Config:
        """Give the config of a contender's first run."""
        return self.folder.run(name, 0).config

    def validation(self, name: str) -> float:
        """Give a contender's mean validation score."""
        return statistics.mean(final.validation for final in self.record.entrants[name].finals)

    def trials(self, name: str) -> list[Trial]:
        space = self.contenders[name].space
        return Search(self.folder.search, name, space, self.metric, [], 0).trials

    @cached_property
    def results(self) -> dict[str, list[dict[str, Any]]]:
        """Read the `results.json` of each contender's runs."""
        numbers = range(self.plan.seeds)
        return {
            name: [self.folder.run(name, n).results for n in numbers] for name in self.contenders
        }

    def _scores(self, name: str, stage: Stage, what: str, seeds: int) -> list[Scored]:
        return [self.folder.read_scores(name, number, stage, what) for number in range(seeds)]

    @cached_property
    def _tests(self) -> dict[str, np.ndarray]:
        """Give each contender's `jackknife` of the test set."""
        return {
            name: jackknife(self.task, self.metric, self._test_scores(name), self._blocks)
            for name in self.contenders
        }

    def _test_scores(self, name: str) -> list[Scored]:
        return self._scores(name, Stage.TESTS, "test", self.plan.seeds)

    def test(self, name: str) -> Estimate:
        """Give a contender's mean test score."""
        return estimate(self._tests[name])

    def tests_of_runs(self, name: str) -> list[float]:
        return self._tests[name][:, 0].tolist()

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Compare the capsule models with their rivals, seed by seed and sample by sample."""
        pairs = [(c.rival, c.name) for c in self.contenders.values() if c.rival in self.contenders]
        return [
            Comparison(str(a), b, estimate(self._tests[str(a)] - self._tests[b], len(pairs)))
            for a, b in pairs
        ]

    # The claims that are made for capsules.

    @cached_property
    def _under_disturbances(self) -> list[tuple[Curve, np.ndarray]]:
        """Give each disturbance's curve, and capsules' lead as a mean over its amounts."""
        seeds, found = self.plan.disturbed_seeds, []
        chosen = disturbed_samples(len(self.test_items), self.plan)
        blocks = blocks_of([self.test_items[at].group for at in chosen.tolist()])

        def table(runs: list[Scored]) -> np.ndarray:
            return jackknife(self.task, self.metric, runs, blocks)

        if seeds == 0:
            return []
        plain = {
            name: table([_only(run, chosen) for run in self._test_scores(name)[:seeds]])
            for name in PAIR
        }
        for how in kind_of(self.data.dataset.spec).disturbances():
            keys = [f"{how.name} {amount:g}" for amount in how.amounts]
            tables = {
                name: [table(self._scores(name, Stage.DISTURBED, key, seeds)) for key in keys]
                for name in PAIR
            }
            scores = {name: list(map(estimate, [plain[name], *tables[name]])) for name in PAIR}
            lead = np.mean(tables[CAPSULES], 0) - np.mean(tables[CNN], 0)
            found.append((Curve(how.name, how.unit, [0, *how.amounts], scores), lead))
        return found

    @cached_property
    def _with_less_data(self) -> dict[str, dict[str, np.ndarray]]:
        """Give the `jackknife` of each of the two, for each fraction of the training data."""
        seeds = self.plan.less_data_seeds

        def table(name: str, fraction: str) -> np.ndarray:
            runs = self._scores(name, Stage.LESS_DATA, fraction, seeds)
            return jackknife(self.task, self.metric, runs, self._blocks)

        return {f: {name: table(name, f) for name in PAIR} for f in FRACTIONS} if seeds else {}

    @property
    def disturbances(self) -> list[Curve]:
        return [curve for curve, _ in self._under_disturbances]

    @property
    def less_data(self) -> Curve | None:
        """Give the scores by the share of the training data, which ends with all of it."""
        if not self._with_less_data:
            return None
        scores = {}
        for name in PAIR:
            whole = self._tests[name][: self.plan.less_data_seeds]
            scores[name] = [
                estimate(t) for t in (*(f[name] for f in self._with_less_data.values()), whole)
            ]
        shares = [round(100 * fraction) for fraction in FRACTIONS.values()]
        return Curve("less data", "% of the training samples", [*shares, 100], scores)

    @cached_property
    def claims(self) -> dict[str, Estimate]:
        """Give capsules' score less the CNN's in each condition, such as "under noise"."""
        leads = {f"under {curve.name}": lead for curve, lead in self._under_disturbances}
        for fraction, tables in self._with_less_data.items():
            leads[f"with {fraction} of the data"] = tables[CAPSULES] - tables[CNN]
        return {condition: estimate(lead, len(leads)) for condition, lead in leads.items()}

    # Folds and subgroups.

    @cached_property
    def out_of_fold(self) -> tuple[list[Item], dict[str, Scored]] | None:
        """Give every sample outside the test set, as scored by the run that held it out."""
        folds = self.data.folds
        if not 1 < folds <= self.plan.seeds:
            return None
        configs = [self.folder.run(CAPSULES, fold).config for fold in range(folds)]
        items = [item for c in configs for item in _items(self.trainings.dataset(c), "val")]
        pooled = {}
        for name in self.contenders:
            scores, targets = zip(*self._scores(name, Stage.TESTS, "val", folds), strict=True)
            pooled[name] = Scored(torch.cat(scores), torch.cat(targets))
        return items, pooled

    def subgroups_in_test(self) -> list[Subgroup]:
        runs = {name: self._test_scores(name) for name in self.contenders}
        return self._subgroups(self.test_items, runs)

    def subgroups_out_of_fold(self) -> list[Subgroup]:
        if self.out_of_fold is None:
            return []
        items, pooled = self.out_of_fold
        return self._subgroups(items, {name: [scored] for name, scored in pooled.items()})

    def _subgroups(self, items: list[Item], runs: dict[str, list[Scored]]) -> list[Subgroup]:
        """Score the subgroups of every column that has a few values, such as a site or a sex."""
        found = []
        # Among all the samples, or the few patients of a test set would pass for subgroups.
        for column in subgroup_columns(self.data.dataset.items)[:_MOST_COLUMNS]:
            for value, places in subgroups(items, column).items():
                blocks = blocks_of([items[at].group for at in places], _BLOCKS_IN_A_SUBGROUP)
                scores = {}
                for name, own in runs.items():
                    parts = [_only(run, torch.tensor(places)) for run in own]
                    scores[name] = estimate(jackknife(self.task, self.metric, parts, blocks))
                found.append(Subgroup(column, value, len(places), scores))
        return found


def _items(dataset: Dataset, split: str) -> list[Item]:
    return [dataset.items[row] for row in dataset.splits[split].rows.tolist()]


def _only(scored: Scored, places: torch.Tensor) -> Scored:
    return Scored(scored.scores[places], scored.targets[places])
