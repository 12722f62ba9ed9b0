"""A study's arithmetic: its plan under a clock that the test sets, and its intervals."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from capsctl.config import load_config
from capsctl.data.split import Dataset, Split
from capsctl.experiments.study import workflow
from capsctl.experiments.study.answer import verdict
from capsctl.experiments.study.estimates import blocks_of, estimate, jackknife
from capsctl.experiments.study.plan import Planner, Stage
from capsctl.experiments.study.record import Entrant, Final, Record
from capsctl.experiments.study.speeds import Speed
from capsctl.experiments.study.turns import share_of_each
from capsctl.metrics import ACCURACY
from capsctl.tasks import Scored, task_for

from helpers import spec_of

BUDGET = 20 * 60


def simulated_study(monkeypatch, step_seconds, slowness):
    """Run the real workflow, with turns that only move a clock. `slowness` is a function of it."""
    clock = SimpleNamespace(now=0.0)
    for name in ("monotonic", "process_time"):
        monkeypatch.setattr(workflow, name, lambda: clock.now)
    sizes = {"train": 2000, "val": 200, "test": 500}
    splits = {name: Split.of(torch.zeros(n, 1, 1, 1), torch.zeros(n)) for name, n in sizes.items()}
    dataset, config = Dataset(spec_of((28, 28)), splits), load_config("demo")
    record = Record(command="", data={}, minutes=BUDGET / 60)
    folder = SimpleNamespace(write_record=lambda record: None)
    data = SimpleNamespace(metric=ACCURACY)
    flow = workflow.Workflow(folder, record, data, Planner(500, 1, 500, {}), None, 0.0)
    steps = set()

    def enter(name, step):
        true = Speed(config, dataset, 0.3, step, step / 200, 0)
        entrant = record.entrants[name] = Entrant(finals=[Final(validation=0.5, facts={})])
        flow.speeds[name] = Speed(config, dataset, 0.3, 0.8 * step, step / 200, 0)  # timed amiss

        def take(stage, number, plan):
            steps.add((stage, plan.trial_steps if stage == Stage.TRIALS else plan.steps))
            for _ in range(10):
                clock.now += true.turn(stage, plan) * slowness(clock.now) / 10

        flow.turns[name] = SimpleNamespace(take=take)
        return entrant

    shares = {"capsules": 1, "cnn": 0.7, "linear": 0.05}
    entrants = [enter(name, share * step_seconds) for name, share in shares.items()]
    flow.run()
    for stage in (Stage.TRIALS, Stage.SEEDS, Stage.TESTS):
        assert {entrant.turns[stage] for entrant in entrants} == {record.plan.rounds(stage)}
    assert len(steps) == len({stage for stage, _ in steps})  # no stage changed its length
    return clock.now, record.plan


@pytest.mark.parametrize("step_seconds", [pytest.param(0.1, marks=pytest.mark.slow), 0.5])
@pytest.mark.parametrize(
    ("factor", "when"), [(1, 0), (1.2, 0.1), (2, 0.1), (1.5, 0.2), (1.5, 0.5), (0.6, 0.1)]
)
def test_a_study_holds_its_budget_when_the_machines_speed_changes(
    monkeypatch, step_seconds, factor, when
):
    def slowness(now):
        return factor if now > when * BUDGET else 1

    seconds, plan = simulated_study(monkeypatch, step_seconds, slowness)
    assert seconds == pytest.approx(BUDGET, rel=0.2)
    if factor <= 1.2:  # beyond that, the budget may cost a part of the report, which says so
        assert plan.seeds >= 3 and plan.trials >= 2
    if factor <= 1.5:
        assert plan.disturbed_seeds and plan.less_data_seeds
    if factor <= 1:
        assert plan.less_data_steps == plan.steps


def test_what_the_user_fixed_stays_and_no_time_still_gives_a_whole_report():
    plan = Planner(500, 5, 100, {"trials": 7, "steps": 500}).fitted(lambda plan: 1, seconds=0)
    assert (plan.trials, plan.steps, plan.seeds, plan.less_data_seeds) == (7, 500, 5, 1)


def test_less_data_keeps_the_classes_in_proportion():
    strata = torch.tensor([0] * 90 + [1] * 30 + [2] * 2)
    tenth, third = (share_of_each(strata, share, seed=0) for share in (1 / 10, 1 / 3))
    assert strata[tenth].bincount().tolist() == [9, 3, 1]
    assert set(tenth.tolist()) < set(third.tolist())


def test_a_difference_without_any_spread_is_not_called_none():
    always, never = np.ones((3, 11)), np.zeros((3, 11))
    assert verdict("a", "b", estimate(always - never), ACCURACY) == "no spread to test it by"
    assert verdict("a", "b", estimate(always - always), ACCURACY) == "no measurable difference"


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "of_seeds"), [(120, 0), (120, 0.8), (12, 0)])
def test_equally_good_models_are_seldom_told_apart(groups, of_seeds):
    """Each errs on its own groups at every seed, which a test over seeds alone takes for real."""
    random, task, trials = np.random.default_rng(0), task_for(spec_of((4, 4))), 100
    members = np.arange(120) % groups
    blocks = blocks_of([str(group) for group in members], most=12)

    def table(skill):
        ease = skill + random.normal(size=groups)[members]
        right = (
            ease + of_seeds * random.normal(size=(3, 1)) + 0.2 * random.normal(size=(3, 120)) > 0
        )
        scores = torch.tensor(np.stack([right, ~right], 2)).float()
        runs = [Scored(own, torch.zeros(120, 1, dtype=torch.long)) for own in scores]
        return jackknife(task, ACCURACY, runs, blocks)

    tables = [table(0.5) for _ in range(trials + 1)]
    wrong = sum(estimate(a - b).excludes_zero for a, b in pairwise(tables))
    assert wrong <= 0.1 * trials
    clear = table(4) - table(-0.7)
    alone, among_five = estimate(clear), estimate(clear, comparisons=5)
    assert 0 < among_five.low < alone.low and among_five.p_value == pytest.approx(5 * alone.p_value)
