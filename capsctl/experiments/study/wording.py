"""Phrases that the terminal and the report share."""

from collections.abc import Iterable

from capsctl.data.kinds import kind_of
from capsctl.errors import counted
from capsctl.experiments.study.data import StudyData
from capsctl.experiments.study.plan import FRACTIONS, Plan, Planner


def listed(words: Iterable[object]) -> str:
    """Join words as in "a, b and c"."""
    *first, last = map(str, words)
    return f"{', '.join(first)} and {last}" if first else last


def duration(seconds: float) -> str:
    """Write a time in seconds or minutes, whichever reads best."""
    return counted(round(seconds), "second") if seconds < 100 else f"{seconds / 60:,.0f} minutes"


def length_with_less_data(plan: Plan) -> str:
    """Say how long the trainings on less data were."""
    if plan.less_data_steps == plan.steps:
        return "for as many steps"
    return f"for only {plan.less_data_steps:,} of the {plan.steps:,} steps, as time ran out"


def describe_plan(plan: Plan, planner: Planner, data: StudyData) -> list[str]:
    """Say in a line for each stage what it will do."""
    folds = f" on {plan.trial_folds} of the {data.folds} folds" if data.folds > 1 else ""
    short = (
        f" (a full training has {planner.full_steps:,})" if plan.steps < planner.full_steps else ""
    )
    lines = [
        f"{counted(plan.trials, 'trial')} each, of {plan.trial_steps:,} steps{folds}, judged by "
        f"validation {data.metric.title}",
        f"{plan.seeds} seeds of each one's best settings, of {plan.steps:,} steps{short}",
        "one test of each run, once all is chosen",
    ]
    if names := [how.name for how in kind_of(data.dataset.spec).disturbances()]:
        seeds, samples = counted(plan.disturbed_seeds, "seed"), f"{plan.disturbed_samples:,}"
        lines.append(f"capsules and cnn under {listed(names)}: {seeds}, {samples} test samples")
    seeds = counted(plan.less_data_seeds, "seed")
    return [*lines, f"capsules and cnn with {listed(FRACTIONS)} of the training data: {seeds}"]
