"""How much a study does, and how that is fitted to the time that it has.

The work is in rounds, and in each round every contender has one turn. So however the plan changes
on the way, all end with the same numbers of trials, seeds and steps.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

FRACTIONS = {"a tenth": 1 / 10, "a third": 1 / 3}  # of the training data
_FEWEST_STEPS = 10
_FEWEST_DISTURBED = 16
_LEAST_PERCENT = 25  # of the steps, in the trainings on less data
# These cannot shrink once begun, if the machine slows down, so they are fitted to less time.
_FIRM = ("steps", "trial_steps", "less_data_percent")
_FIRM_SHARE = 0.92
_SEEDS = 3  # fewer say too little of their spread


class Stage(StrEnum):
    """The stages of a study, in order. Every choice is made before the first test."""

    TRIALS = "trials"
    SEEDS = "seeds"
    TESTS = "tests"
    DISTURBED = "disturbed"
    LESS_DATA = "less data"


@dataclass(frozen=True)
class Plan:
    """Says how much of everything each contender gets."""

    trials: int
    trial_folds: int  # that each trial is validated on
    trial_steps: int
    seeds: int  # with folds, each has the next fold
    steps: int
    disturbed_seeds: int  # that are scored under rotation, shift and noise...
    disturbed_samples: int  # ...on so many test samples
    less_data_seeds: int  # that are trained again on each of `FRACTIONS`...
    less_data_percent: int = 100  # ...for this share of `steps`: all, unless time runs out

    @property
    def less_data_steps(self) -> int:
        return max(1, self.steps * self.less_data_percent // 100)

    def rounds(self, stage: Stage) -> int:
        return getattr(self, _ROUNDS[stage])


_ROUNDS = {
    Stage.TRIALS: "trials",
    Stage.SEEDS: "seeds",
    Stage.TESTS: "seeds",
    Stage.DISTURBED: "disturbed_seeds",
    Stage.LESS_DATA: "less_data_seeds",
}
# What can no longer change once a stage has begun.
_SETTLED_BY = {
    Stage.TRIALS: ("trial_folds", "trial_steps"),
    Stage.SEEDS: ("trials", "steps"),
    Stage.TESTS: ("seeds",),
    Stage.DISTURBED: ("disturbed_samples",),
    Stage.LESS_DATA: ("disturbed_seeds", "less_data_percent"),
}


@dataclass(frozen=True)
class Planner:
    """Makes the plans of one study."""

    full_steps: int  # the length of the preset's training, or of the user's
    folds: int
    test_samples: int
    fixed: Mapping[str, int]  # the fields of a plan that the user has set

    def usual(self) -> Plan:
        """Give the plan of a study that has no limit of time."""
        seeds = max(_SEEDS, self.folds)
        steps, samples = self.full_steps, min(500, self.test_samples)
        plan = Plan(1, self.folds, steps, seeds, steps, _SEEDS, samples, _SEEDS)
        return replace(plan, **self.fixed)

    def fitted(
        self,
        seconds_for: Callable[[Plan], float],
        seconds: float,
        earlier: Plan | None = None,
        begun: Mapping[Stage, int] | None = None,
        grace: float = math.inf,
    ) -> Plan:
        """Give the best plan whose remaining work, by `seconds_for`, takes at most `seconds`.

        It keeps to the `earlier` plan as far as that has `begun`, in rounds of each stage. What a
        report cannot do without may take `grace` seconds more.
        """
        begun = begun or {}
        settled = {name: getattr(earlier, name) for s in begun for name in _SETTLED_BY[s]}
        settled |= self.fixed
        few_steps = self._steps(0.02)
        few_samples = min(_FEWEST_DISTURBED, self.test_samples)
        least = Plan(1, 1, few_steps, 2, few_steps, 0, few_samples, 0, _LEAST_PERCENT)
        plan = replace(least, **{_ROUNDS[s]: max(n, least.rounds(s)) for s, n in begun.items()})
        plan = replace(plan, **settled)
        for wishes, limit in ((self._essentials(), seconds + grace), (self._wishes(), seconds)):
            for name, wanted in wishes:
                if name not in settled:
                    most = _FIRM_SHARE * limit if name in _FIRM else limit
                    plan = _raised(plan, name, wanted, seconds_for, most)
        return plan

    def _steps(self, share: float) -> int:
        return min(self.full_steps, max(_FEWEST_STEPS, round(share * self.full_steps)))

    def _essentials(self) -> list[tuple[str, int]]:
        """List what every part of the report needs, the most important first."""
        return [
            ("seeds", max(_SEEDS, self.folds)),
            ("disturbed_seeds", 1),
            ("less_data_seeds", 1),
            ("trials", 2),
            ("less_data_percent", 100),
        ]

    def _wishes(self) -> Iterator[tuple[str, int]]:
        """Yield what more time is spent on, the most important first."""
        for steps, trial_steps, trials, disturbed_samples in (
            (0.15, 0.05, 2, 32),
            (0.4, 0.15, 3, 64),
            (1, 0.4, 3, 200),
        ):
            yield "steps", self._steps(steps)
            yield "trial_steps", self._steps(trial_steps)
            yield "trials", trials
            yield "disturbed_samples", min(disturbed_samples, self.test_samples)
            yield from [("disturbed_seeds", _SEEDS), ("trial_folds", min(2, self.folds))]
        yield from [("less_data_seeds", _SEEDS), ("trial_folds", self.folds), ("trials", 5)]
        yield from [("seeds", 5), ("disturbed_samples", min(2000, self.test_samples))]
        yield from [("trials", 8), ("trial_steps", self.full_steps)]
        for trials, seeds in ((12, 5), (20, 10), (50, 20)):
            yield from [("trials", trials), ("seeds", seeds)]
            yield from [("disturbed_seeds", seeds), ("less_data_seeds", seeds)]


def _raised(
    plan: Plan, name: str, wanted: int, seconds_for: Callable[[Plan], float], most: float
) -> Plan:
    """Raise one field of a plan towards `wanted`, as far as it then takes at `most` so long."""
    if name.endswith("_seeds"):  # these repeat some of the seeds
        wanted = min(wanted, plan.seeds)
    if name == "trial_steps":
        wanted = min(wanted, plan.steps)
    low, high = getattr(plan, name), wanted
    while low < high:
        middle = (low + high + 1) // 2
        if seconds_for(replace(plan, **{name: middle})) <= most:
            low = middle
        else:
            high = middle - 1
    return replace(plan, **{name: low})
