"""Computes the figures of an evaluation."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from capsctl.analysis.attacks import attack
from capsctl.analysis.scramble import scramble_report
from capsctl.commands.evaluate.data import Options, check_ensemble, choose_data, prepare
from capsctl.commands.evaluate.subgroups import score_subgroups
from capsctl.commands.overlap import count_seen
from capsctl.data.kinds import kind_of
from capsctl.data.own.catalog import Item
from capsctl.data.own.subgroups import subgroups
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError
from capsctl.models.ensemble import Ensemble, Model
from capsctl.run.trained import TrainedRun, pick_split
from capsctl.tasks import Scored, Task, require_classes, task_for
from capsctl.tasks.evaluator import Groups
from capsctl.tasks.scoring import default_batch_size, feed, score_split


class Evaluation(NamedTuple):
    """A report, with what its pictures and tables are made from."""

    report: dict[str, Any]  # what `eval --json` prints
    task: Task
    split: Split
    scored: Scored
    names: list[str]  # of the images
    has_targets: bool  # whether each image's right answer is known
    model: Model
    groups: Groups = ()
    items: Sequence[Item] = ()  # what the user's data says of each image


def evaluate_runs(runs: Sequence[TrainedRun], options: Options) -> Evaluation:
    """Score one run, or an ensemble of several."""
    first, model = runs[0], _model_of(runs, options)
    batch_size = options.batch_size or min(default_batch_size(run.config) for run in runs)
    task = task_for(model.spec)
    title, dataset = choose_data(first, options)
    split, items = prepare(first, dataset, options.split, options.limit)
    evaluator = task.evaluator(model, dataset.spec.labelled)
    if options.attack or options.scramble_tiles:
        if not evaluator.has_targets:
            raise UserError("--attack and --scramble need images with labels.")
        require_classes(task, "--attack and --scramble count wrong classes")
        kind_of(model.spec).require_pixels("--attack and --scramble change")
    if options.by is not None and not evaluator.has_targets:
        raise UserError("--by compares scores, and needs samples whose right answers are known.")
    members = {} if options.by is None else subgroups(items, options.by)

    feed(evaluator, split, model.spec, batch_size)
    scored = evaluator.scored
    if not scored.scores.isfinite().all():
        raise UserError(f"{first.name} gives scores that are not finite. Its training diverged.")
    groups = [item.group for item in items]
    figures = evaluator.compute(groups)
    report = _heading(runs, title, options.split, task, figures) | figures
    report["warnings"] = list(dataset.spec.doubts)
    names = [item.name for item in items]
    has_targets = evaluator.has_targets
    found = Evaluation(report, task, split, scored, names, has_targets, model, groups, items)
    if not has_targets:
        return found

    if members:
        report["by"] = options.by
        report["subgroups"] = score_subgroups(evaluator, task.headline, members, groups)
    if options.data is not None and options.split != "train" and dataset.assignments:
        report["training_images"] = _count_trained_on(runs, dataset, options.split)
    if options.split == "test" and "familiar" in dataset.splits:
        familiar = prepare(first, dataset, "familiar", options.limit)[0]
        classes = require_classes(task, "Familiar images are scored by their classes")
        report["familiar"] = classes.accuracy_figures(score_split(model, familiar, batch_size))
    if options.attack or options.scramble_tiles:
        report |= _robustness(model, found, options, batch_size)
    return found


def _model_of(runs: Sequence[TrainedRun], options: Options) -> Model:
    """Give the one run's network, or an ensemble on the first run's device."""
    first = runs[0]
    for other in runs[1:]:
        check_ensemble(first, other, options)
        first.runtime.place(other.network)
    return Ensemble([run.network for run in runs]) if len(runs) > 1 else first.network


def _heading(
    runs: Sequence[TrainedRun], data: str, split: str, task: Task, figures: dict[str, Any]
) -> dict[str, Any]:
    """Say what was scored, on what, and which of the figures is the headline."""
    heading: dict[str, Any] = {"runs": [run.name for run in runs], "data": data, "split": split}
    if aids := list(dict.fromkeys(aid for run in runs for aid in run.config.aids)):
        heading["aids"] = aids
    if len(runs) == 1:
        heading |= {"checkpoint": runs[0].checkpoint.path.name, "step": runs[0].checkpoint.step}
    metric = task.headline
    return heading | {
        "task": task.name,
        "input": task.spec.input,
        "metric": {
            "name": metric.name,
            "value": figures[metric.name],
            "higher_is_better": metric.higher_is_better,
        },
    }


def _count_trained_on(runs: Sequence[TrainedRun], dataset: Dataset, name: str) -> int:
    """Count the images of another data set's split that one of the runs trained on."""
    split = pick_split(dataset, name)
    files = [file for file, side in (dataset.assignments or {}).items() if side == name]
    return max(count_seen(run, split, files, name) for run in runs)


def _robustness(
    model: Model, found: Evaluation, options: Options, batch_size: int
) -> dict[str, Any]:
    """Score the images again under an attack, or with their tiles shuffled, or both."""
    task = require_classes(found.task, "--attack and --scramble count wrong classes")
    figures: dict[str, Any] = {}
    if options.attack is not None:
        points = []
        for epsilon in options.epsilons:
            alter = partial(attack, model.classify, task, method=options.attack, epsilon=epsilon)
            scored = score_split(model, found.split, batch_size, f"Attacking at {epsilon:g}", alter)
            points.append({"epsilon": epsilon, **task.accuracy_figures(scored, found.groups)})
        figures["attack"] = {"method": options.attack, "results": points}
    if options.scramble_tiles is not None:
        figures["scramble"] = scramble_report(
            model, task, found.split, found.scored, batch_size, options.scramble_tiles, found.groups
        )
    return figures
