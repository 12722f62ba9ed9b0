"""The few plain sentences that open a study's report."""

from capsctl.errors import counted
from capsctl.experiments.study.contenders import CAPSULES, CNN, LINEAR, PAIR, PRETRAINED
from capsctl.experiments.study.estimates import Estimate
from capsctl.experiments.study.findings import Comparison, Findings
from capsctl.experiments.study.wording import listed
from capsctl.metrics import Metric

NO_DIFFERENCE = "no measurable difference"
_TOO_SHORT = 0.15  # of a full training's steps


def leader(first: str, second: str, difference: Estimate, metric: Metric) -> str | None:
    """Name the one of two that is measurably better, if one is."""
    if not difference.excludes_zero:
        return None
    return first if metric.merit(difference.mean) > 0 else second


def verdict(first: str, second: str, difference: Estimate, metric: Metric) -> str:
    """Say in a few words what a difference shows."""
    if difference.deviation is None:
        return "one seed cannot tell"
    if difference.is_untested:
        return "no spread to test it by"
    better = leader(first, second, difference, metric)
    return NO_DIFFERENCE if better is None else f"in favour of {better}"


def answer(found: Findings) -> list[str]:
    """Give the paragraphs of the answer. The first is the verdict alone."""
    writer, metric = found.writer, found.metric
    main = next(c for c in found.comparisons if (c.first, c.second) == PAIR)
    opening = {
        None: f"There is {NO_DIFFERENCE} between capsules and the same network without them.",
        CAPSULES: "Capsules did better than the same network without them.",
        CNN: "Capsules did worse than the same network without them.",
    }[leader(*main, metric)]
    if main.difference.is_untested:
        opening = (
            "The difference between capsules and the same network without them could not be "
            "tested: the test set has too few groups, or gave the same answer in every part."
        )
    if found.plan.steps < _TOO_SHORT * found.planner.full_steps:
        opening += " But the trainings were too short to rely on this."
    scores = {name: writer.value(found.test(name).mean) for name in found.contenders}
    direction = "" if metric.higher_is_better else ", of which less is better,"
    details = (
        f"On {len(found.test_items):,} test samples and over {found.plan.seeds} seeds, the mean "
        f"{metric.title}{direction} was {scores[CAPSULES]} with capsules and {scores[CNN]} without "
        f"them (the CNN). The difference is {_with_interval(found, main.difference)}."
    )
    if main.difference.low is not None and not main.difference.excludes_zero:
        details += " A difference within that interval may exist, and this study could not see it."
    others = [_other(found, c) for c in found.comparisons if c is not main]
    paragraphs = [opening, details, " ".join(others), _claims(found), _best(found)]
    return [paragraph for paragraph in paragraphs if paragraph]


def _with_interval(found: Findings, difference: Estimate) -> str:
    text = found.writer.gap(difference.mean, "+")
    if difference.low is None:
        return text
    return f"{text} (95% interval {found.writer.ends(difference, '+')})"


def _other(found: Findings, comparison: Comparison) -> str:
    """Say how another contender did, beside the capsules that it is compared with."""
    first, second, _ = comparison
    subject = {
        LINEAR: "A linear model",
        PRETRAINED + CAPSULES: "On a pretrained backbone, capsules",
        PRETRAINED + CNN: "On that backbone, a plain head",
        PRETRAINED + LINEAR: "A linear model of its features",
    }.get(second, f"The added model, {second},")
    rival = "the capsules on it" if first != CAPSULES else "the capsule network"
    if second == PRETRAINED + CAPSULES:
        rival = "capsules trained from scratch"
    relation = {
        None: "not measurably better or worse than",
        first: "which is worse than",
        second: "which is better than",
    }[leader(*comparison, found.metric)]
    if comparison.difference.is_untested:
        relation = "which could not be tested against"
    return f"{subject} scored {found.writer.value(found.test(second).mean)}, {relation} {rival}."


def _claims(found: Findings) -> str:
    """Say who led under each disturbance, and with less data."""
    by_outcome: dict[str | None, list[str]] = {}
    untested = []
    for condition, difference in found.claims.items():
        if difference.is_untested:
            untested.append(f"{found.writer.gap(difference.mean, '+')} {condition}")
            continue
        better = leader(*PAIR, difference, found.metric)
        gap = f" (by {found.writer.gap(abs(difference.mean))})" if better else ""
        by_outcome.setdefault(better, []).append(condition + gap)
    beginnings = {
        CAPSULES: "Capsules did better than the CNN",
        CNN: "The CNN did better than capsules",
        None: f"There was {NO_DIFFERENCE} between capsules and the CNN",
    }
    sentences = [
        f"{text} {listed(by_outcome[k])}." for k, text in beginnings.items() if k in by_outcome
    ]
    if CAPSULES in by_outcome or CNN in by_outcome:
        sentences.append(
            "Such a difference includes any lead in ordinary conditions, so it does not show by "
            "itself which model was harmed less."
        )
    if untested:
        sentences.append(
            "With too few seeds or too little spread for a test, capsules' score less the CNN's "
            f"was {listed(untested)}."
        )
    return " ".join(sentences)


def _best(found: Findings) -> str:
    """Say which network was kept."""
    score = found.writer.value(found.tests_of_runs(found.chosen)[found.best_run])
    return (
        f"Validation chose {found.contenders[found.chosen].description} ({found.chosen}) before "
        f"any test. Its best run on validation is saved as best, and scores {score} on the test "
        "set."
    )


def caveats(found: Findings) -> list[str]:
    """List what a reader must know before believing the answer."""
    plan, full = found.plan, found.planner.full_steps
    said = [f"The study went on despite this warning: {doubt}" for doubt in found.data.doubts]
    if plan.steps < 0.9 * full:
        said.append(
            f"To fit the time, each training had {plan.steps:,} of the usual {full:,} steps. "
            "Longer ones may score higher, and may change the order."
        )
    if plan.trials < 3:
        trials = counted(plan.trials, "trial")
        said.append(f"With {trials} each, the settings are hardly tuned, which may favour a model.")
    if plan.seeds < 3:
        said.append("The machine slowed down, and left time for only two seeds.")
    cautions = found.results[found.chosen][found.best_run]["cautions"]
    return [*said, *found.record.left_out, *(f"Of the saved run: {text}" for text in cautions)]
