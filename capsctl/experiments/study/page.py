"""Puts a study's report together, section by section."""

from collections.abc import Sequence
from typing import Any

from capsctl.commands.evaluate.data import prepare
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.views import view_of
from capsctl.config import flat_config
from capsctl.errors import counted
from capsctl.experiments.study import tables
from capsctl.experiments.study.answer import answer, caveats, verdict
from capsctl.experiments.study.estimates import Estimate
from capsctl.experiments.study.findings import Curve, Findings
from capsctl.experiments.study.methods import how_split, methods
from capsctl.experiments.study.plan import Stage
from capsctl.experiments.study.wording import length_with_less_data
from capsctl.figures import comparisons
from capsctl.figures.canvas import Figure
from capsctl.figures.document import Block, Picture, Sections, Text, write_page
from capsctl.figures.html import TITLES
from capsctl.run.trained import open_run


def write_report(found: Findings) -> dict[str, Any]:
    """Write `report.html` with its tables and charts, and give what `--json` prints."""
    warnings = [Text("warning", caveat) for caveat in caveats(found)]
    sections: Sections = {
        "The answer": [*answer(found), *warnings],
        "The data": _data(found),
        "Results": _results(found),
        "By class and subgroup": _classes_and_subgroups(found),
        "The worst mistakes": _best_run(found),
        "Disturbances and less data": _conditions(found),
        "Methods": methods(found),
    }
    title, folder = f"Do capsules beat a CNN on {found.data.config.data.title}?", found.folder
    write_page(folder.report, title, sections, folder.tables, folder.figures)
    return _summary(found)


def _picture(found: Findings, figure: Figure, name: str, caption: str) -> Picture:
    return Picture.saved(figure, caption, name, found.folder.figures)


def _point(found: Findings, score: Estimate) -> comparisons.Point:
    return comparisons.Point(score.mean, *found.writer.possible(score))


def _data(found: Findings) -> list[Block]:
    """Say what was read, how it was split, and every warning."""
    checked, sizes = found.record.data, found.record.data["sizes"]
    ends = dict.fromkeys("x".join(map(str, sizes[end])) for end in ("smallest", "largest"))
    layout = "; ".join(note.rstrip(".") for note in checked["layout"])
    text = f"Read from {found.data.config.data.title}: {layout}. The samples' size is "
    text += f"{' to '.join(ends)}, and the networks see {found.input}."
    if checked["skipped"]:
        skipped = counted(checked["skipped"], "file or sample was", "files or samples were")
        text += f" {skipped} left out."
    blocks: list[Block] = [text, " ".join([how_split(found), *found.data.notes])]
    blocks.append(tables.data_table(found))
    blocks += [Text("warning", warning) for warning in checked["warnings"]]
    if not checked["warnings"]:
        blocks.append("The checks for leaks, copies and unclear labels gave no warning.")
    if (preview := found.folder.preview).exists():
        blocks.append(Picture("Some training samples.", preview.read_bytes(), [preview.name]))
    return blocks


def _results(found: Findings) -> list[Block]:
    """Give the main table, the differences, and how the search and the trainings went."""
    names, seeds = found.contenders, range(found.plan.seeds)
    runs = {name: found.tests_of_runs(name) for name in names}
    means = {name: _point(found, found.test(name)) for name in names}
    trials = {
        name: [(t.number, t.score) for t in found.trials(name) if t.score is not None]
        for name in names
    }
    logs = {name: [found.folder.run(name, seed).metrics for seed in seeds] for name in names}
    return [
        tables.results_table(found),
        _picture(
            found,
            comparisons.scores_chart(runs, means, found.metric),
            "scores",
            "Each dot is one seed, the line is their mean, and the band is its 95% interval. Two "
            "bands can overlap even if the models differ, so judge by the paired differences.",
        ),
        tables.differences_table(found),
        tables.other_metrics_table(found),
        _picture(
            found,
            comparisons.search_chart(trials, logs, found.metric),
            "training",
            "Every trial, and every final training. Models with and without capsules have "
            "different losses, so only the shapes of those curves compare.",
        ),
    ]


def _classes_and_subgroups(found: Findings) -> list[Block]:
    """Break the scores down, on the test set and, with folds, on all the other samples."""
    title = found.metric.title
    caption = (
        "The test set, as means over all of a model's runs. In brackets is a single run's 95% "
        "interval, averaged likewise."
    )
    blocks: list[Block] = [tables.classes_table("classes", caption, found.results)]
    if groups := found.subgroups_in_test():
        caption = (
            f"Test {title} in each subgroup, over all runs, with 95% intervals that are not "
            "corrected for their number. A subgroup without one is too small or has no mistake."
        )
        blocks.append(tables.subgroups_table(found, "subgroups", caption, groups))
    else:
        blocks.append(
            "The data names no subgroups. A table's columns with a few values, such as a site or a "
            "sex, would each be scored here."
        )
    if found.out_of_fold is None:
        return blocks

    items, pooled = found.out_of_fold
    groups_of_items = [item.group for item in items]
    reports = {
        name: [found.task.report(scored, groups_of_items)] for name, scored in pooled.items()
    }
    text = (
        f"Each of these {len(items):,} samples is scored by the run that held it out. They are "
        "more than the test set has, but they also chose the settings, so these figures are a "
        "little too good."
    )
    if found.task.spec.multi_label:
        text += " Every label has a threshold of 0.5 here, and not its run's own."
    blocks += [Text("heading", "Pooled over the folds"), text]
    caption = "Validation samples of all folds, with 95% intervals."
    blocks.append(tables.classes_table("classes-out-of-fold", caption, reports))
    if groups := found.subgroups_out_of_fold():
        caption = f"Out-of-fold {title} in each subgroup."
        blocks.append(tables.subgroups_table(found, "subgroups-out-of-fold", caption, groups))
    return blocks


def _best_run(found: Findings) -> list[Block]:
    """Draw the saved run's mistakes and charts, from the scores that its test gave."""
    best = found.folder.best
    dataset = found.trainings.dataset(best.config)
    run = open_run(best.path, [f"runtime.device={found.data.config.runtime.device}"], None, dataset)
    split, items = prepare(run, dataset, "test", None)
    scored = found.folder.read_scores(found.chosen, found.best_run, Stage.TESTS, "test")
    names, groups = [item.name for item in items], [item.group for item in items]
    test = Evaluation(
        best.results, run.task, split, scored, names, True, run.network, groups, items
    )

    blocks: list[Block] = [f"These are of the saved run of {found.chosen}, on the test set."]
    charts = view_of(run).charts()
    for name in sorted(charts, key=lambda name: name not in ("mistakes", "overlays")):
        if figure := charts[name](test):
            blocks.append(_picture(found, figure, name, f"{TITLES.get(name, name.capitalize())}."))
        elif name == "mistakes":
            blocks.append("It made no mistake.")
    return blocks


def _conditions(found: Findings) -> list[Block]:
    """Put capsules and the CNN side by side under disturbances, and with less training data."""
    plan = found.plan

    def chart(curves: Sequence[Curve], name: str, seeds: int, caption: str) -> Picture:
        panels = []
        for curve in curves:
            points = {n: [_point(found, s) for s in scores] for n, scores in curve.scores.items()}
            panels.append(comparisons.Panel(curve.name, curve.unit, curve.amounts, points))
        bands = f"Means over {seeds} seeds, in 95% intervals." if seeds > 1 else "One seed each."
        figure = comparisons.conditions_chart(panels, found.metric)
        return _picture(found, figure, name, f"{caption} {bands}")

    blocks: list[Block] = [
        "Capsules are often said to cope better than a CNN with changes that training did not "
        "show, and to need less data. This tests both claims."
    ]
    curves = list(found.disturbances)
    if curves:
        caption = (
            f"On {plan.disturbed_samples:,} test samples. {found.task.note_on_disturbances or ''}"
        )
        blocks.append(chart(curves, "disturbances", plan.disturbed_seeds, caption.strip()))
    if less_data := found.less_data:
        caption = f"Trained again on fewer samples, {length_with_less_data(plan)}."
        blocks.append(chart([less_data], "less-data", plan.less_data_seeds, caption))
        curves.append(less_data)
    if 0 in (plan.disturbed_seeds, plan.less_data_seeds):
        blocks.append(
            Text("warning", "The machine slowed down, and left no time for a part of this.")
        )
    if curves:
        blocks += [tables.claims_table(found), tables.curves_table(found, curves)]
    return blocks


def _summary(found: Findings) -> dict[str, Any]:
    """Give the study's result for programs."""
    metric, models = found.metric, []
    for name, contender in found.contenders.items():
        values, test = flat_config(found.config(name)), found.test(name)
        models.append(
            {
                "name": name,
                "settings": {key: values[key] for key in contender.space if key in values},
                "validation": found.validation(name),
                "test": test.mean,
                "test_std": test.deviation,
                "parameters": found.results[name][0]["parameters"],
            }
        )
    differences = [
        {
            "first": first,
            "second": second,
            "difference": change.mean,
            "interval_95": None if change.low is None else [change.low, change.high],
            "p_value": change.p_value,
            "verdict": verdict(first, second, change, metric),
        }
        for first, second, change in found.comparisons
    ]
    return {
        "task": found.task.name,
        "metric": {"name": metric.name, "higher_is_better": metric.higher_is_better},
        "models": models,
        "chosen": found.chosen,
        "differences": differences,
        "plan": vars(found.plan),
        "answer": answer(found),
        "warnings": caveats(found),
    }
