"""The figures of an evaluation."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from capsctl.analysis.attacks import attack
from capsctl.analysis.diagnostic import add_diagnostics
from capsctl.analysis.reconstruction import ExplainedVariance
from capsctl.analysis.scramble import scramble_report
from capsctl.commands.evaluate.clusters import cluster_report
from capsctl.commands.evaluate.data import Options, check_ensemble, choose_data, prepare
from capsctl.commands.overlap import count_seen
from capsctl.data.split import Split
from capsctl.errors import UserError
from capsctl.run.trained import TrainedRun, pick_split
from capsctl.tasks import Scored, Task, task_for
from capsctl.tasks.clustering import Clustering
from capsctl.tasks.scoring import Ensemble, Model, default_batch_size, score_split


class Evaluation(NamedTuple):
    report: dict[str, Any]  # what `eval --json` prints
    task: Task
    split: Split
    scored: Scored
    names: list[str]  # of the images

    @property
    def has_classes(self) -> bool:
        """Whether the images' true classes are known."""
        return "per_class" in self.report


def evaluate_runs(runs: Sequence[TrainedRun], options: Options) -> Evaluation:
    """One run's figures, or those of an ensemble of several."""
    first = runs[0]
    for other in runs[1:]:
        check_ensemble(first, other, options)
        first.runtime.place(other.network)
    model: Model = Ensemble([run.network for run in runs]) if len(runs) > 1 else first.network
    batch_size = options.batch_size or min(default_batch_size(run.config) for run in runs)
    task = task_for(model.spec)
    title, dataset = choose_data(first, options)
    split, items = prepare(first, dataset, options.split, options.limit)
    drawing = (
        ExplainedVariance(first.network) if len(runs) == 1 and first.network.can_draw else None
    )
    scored = score_split(model, split, batch_size, watch=drawing.add if drawing else None)
    if not scored.scores.isfinite().all():
        raise UserError(f"{first.name} gives scores that are not finite. Its training diverged.")
    report: dict[str, Any] = {
        "runs": [run.name for run in runs],
        "data": title,
        "split": options.split,
    }
    if aids := list(dict.fromkeys(aid for run in runs for aid in run.config.aids)):
        report["aids"] = aids
    names = [item.name for item in items]
    if len(runs) == 1:
        report |= {"checkpoint": first.checkpoint.path.name, "step": first.checkpoint.step}
    if isinstance(task, Clustering):
        labelled = dataset.spec.labelled and dataset.spec.input != "points"
        report |= cluster_report(first.network, task, split, batch_size, labelled)
        if not labelled:
            if options.attack or options.scramble_tiles:
                raise UserError("--attack and --scramble need images with labels.")
            return Evaluation(report, task, split, scored, names)
    report |= task.report(scored)
    add_diagnostics(report, task, scored, [item.group for item in items])
    if drawing is not None:
        report["explained_variance"] = drawing.share()
    if options.data is not None and options.split != "train" and dataset.assignments:
        everything = pick_split(dataset, options.split)
        files = [name for name, side in dataset.assignments.items() if side == options.split]
        report["training_images"] = max(
            count_seen(r, everything, files, options.split) for r in runs
        )
    if options.split == "test" and "familiar" in dataset.splits:
        familiar = prepare(first, dataset, "familiar", options.limit)[0]
        report["familiar"] = task.headline(score_split(model, familiar, batch_size))
    if options.attack is not None:
        points = []
        for epsilon in options.epsilons:
            alter = partial(attack, model.classify, task, method=options.attack, epsilon=epsilon)
            attacked = score_split(model, split, batch_size, f"Attacking at {epsilon:g}", alter)
            points.append({"epsilon": epsilon, **task.headline(attacked)})
        report["attack"] = {"method": options.attack, "results": points}
    if options.scramble_tiles is not None:
        report["scramble"] = scramble_report(
            model, split, scored, batch_size, options.scramble_tiles
        )
    return Evaluation(report, task, split, scored, names)
