"""`capsctl eval`: one run, an ensemble, or several runs side by side."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from capsctl.analysis.attacks import attack
from capsctl.analysis.reconstruction import ExplainedVariance
from capsctl.analysis.scramble import scramble_report
from capsctl.commands.captions import captions
from capsctl.commands.overlap import count_seen
from capsctl.config import flat_config, with_overrides
from capsctl.config.registry import DATASETS
from capsctl.data.batches import plain_batch
from capsctl.data.holdout import limited
from capsctl.data.named import load_named, named_spec
from capsctl.data.own.catalog import Catalog
from capsctl.data.own.loading import load_foreign, read_foreign
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset, Split
from capsctl.errors import RunError, UserError, some_of, suggest
from capsctl.figures.canvas import Figure, check_format, save_figure
from capsctl.figures.charts import attack_chart, confusion_chart
from capsctl.figures.pictures import image_rows
from capsctl.run.trained import TrainedRun, pick_split
from capsctl.tasks import Scored, task_for
from capsctl.tasks.scoring import Ensemble, Model, default_batch_size, score_split

log = logging.getLogger(__name__)

_WORDS = {
    "model.routing_iterations": "routing",
    "data.test_limit": "limit",
    "data.generated_test_size": "size",
    "data.digit_shift": "shift",
}


@dataclass(frozen=True)
class Options:
    data: str | Catalog | None = None  # other images, or another data set's name or path
    split: str = "test"
    limit: int | None = None
    batch_size: int | None = None
    attack: str | None = None
    epsilons: tuple[float, ...] = ()
    scramble_tiles: int | None = None


def evaluate_runs(runs: Sequence[TrainedRun], options: Options) -> dict[str, Any]:
    """One run's figures, or those of an ensemble of several."""
    first = runs[0]
    for other in runs[1:]:
        _check_ensemble(first, other, options)
        first.runtime.place(other.network)
    model: Model = Ensemble([run.network for run in runs]) if len(runs) > 1 else first.network
    batch_size = options.batch_size or min(default_batch_size(run.config) for run in runs)
    task = task_for(model.spec)
    title, dataset = _choose_data(first, options)

    def prepare(name: str) -> Split:
        split = limited(pick_split(dataset, name), options.limit, first.config.seed)
        return split.to(first.runtime.device, first.runtime.memory() / 4)

    split = prepare(options.split)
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
    report |= task.report(scored)
    if drawing is not None:
        report["explained_variance"] = drawing.share()
    if options.data is not None and options.split != "train" and dataset.assignments:
        everything = pick_split(dataset, options.split)
        names = [name for name, side in dataset.assignments.items() if side == options.split]
        report["training_images"] = max(
            count_seen(r, everything, names, options.split) for r in runs
        )
    if len(runs) == 1:
        report |= {"checkpoint": first.checkpoint.path.name, "step": first.checkpoint.step}
        _draw(first, report, split, scored, options)
    if options.split == "test" and "familiar" in dataset.splits:
        report["familiar"] = task.headline(score_split(model, prepare("familiar"), batch_size))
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
    return report


def evaluate(
    runs: Sequence[TrainedRun], options: Options, compare: bool = False, plot: Path | None = None
) -> list[dict[str, Any]]:
    """A report for each run if they are compared, or else a single one. Attacks are plotted."""
    if plot is not None:
        check_format(plot)
    groups = [[run] for run in runs] if compare else [list(runs)]
    reports = [evaluate_runs(group, options) for group in groups]
    if options.attack is not None:
        together = ("-compare" if compare else "-ensemble") * (compare or len(runs) > 1)
        name = f"{options.attack}{together}{_suffix(runs[0], reports[0], options)}.png"
        _save({plot or runs[0].figure_path(name): attack_chart(reports)})
    return reports


def _mismatch(one: DataSpec, other: DataSpec) -> str | None:
    if one.multi_label != other.multi_label:
        return "only one of them is multi-label"
    if one.classes != other.classes:
        return (
            f"the classes differ ({some_of(one.classes, 3)}; against {some_of(other.classes, 3)})"
        )
    shapes = ["x".join(map(str, (spec.channels, *spec.size))) for spec in (one, other)]
    if shapes[0] != shapes[1] or one.stored_size != other.stored_size:
        return f"the images differ ({shapes[0]} against {shapes[1]}, or their size before the crop)"
    return None


def _check_ensemble(first: TrainedRun, other: TrainedRun, options: Options) -> None:
    a, b = first.config.data, other.config.data
    problem = _mismatch(first.network.spec, other.network.spec)
    if not problem and (a.resize, a.background) != (b.resize, b.background):
        problem = "they prepare images differently (data.resize or data.background)"
    if not problem and first.network.spec.value_range != other.network.spec.value_range:
        problem = "they scale images differently (data.value_range)"
    if not problem and options.data is None:
        if (a.name, a.viewpoints) != (b.name, b.viewpoints):
            problem = f"they were trained on different data ({a.title} and {b.title})"
        elif (a.path or options.split == "val") and _members(first, options) != _members(
            other, options
        ):
            problem = f"their {options.split} images differ, so one may have trained on the other's"
    if problem:
        raise UserError(
            f"{first.name} and {other.name} cannot form an ensemble: {problem}. "
            "Use --compare to score them side by side."
        )


def _members(run: TrainedRun, options: Options) -> set[str] | set[int]:
    if run.dataset.assignments is not None:
        return {name for name, split in run.dataset.assignments.items() if split == options.split}
    return set(pick_split(run.dataset, options.split).rows.tolist())


def _choose_data(run: TrainedRun, options: Options) -> tuple[str, Dataset]:
    spec, config = run.network.spec, run.config
    if options.data is None:
        return config.data.title, run.dataset
    if isinstance(options.data, Catalog):
        return _foreign(run, options.data, options.split)
    if options.data in DATASETS:
        other = with_overrides(config, f"data.name={options.data}", "data.test_limit=null").data
        if problem := _mismatch(spec, named_spec(other)):
            raise UserError(f"{run.name} cannot be tested on {options.data}: {problem}.")
        return other.title, load_named(other, config.seed)
    path = Path(options.data)
    if not path.exists():
        raise UserError(
            f"--data {path} is no file, folder or data set. {suggest(str(path), DATASETS)}"
        )
    if config.data.path and path.resolve() == Path(config.data.path).resolve():
        return config.data.title, run.dataset  # with the run's own splits
    return _foreign(run, read_foreign(path, config.data), options.split)


def _foreign(run: TrainedRun, catalog: Catalog, name: str) -> tuple[str, Dataset]:
    for note in catalog.notes:
        log.info(f"Layout   {note}")
    split = load_foreign(catalog, run.config.data, run.network.spec, name)
    names = {catalog.items[row].name: name for row in split.rows.tolist()}
    return catalog.source.resolve().name, Dataset(run.network.spec, {name: split}, names)


def _suffix(run: TrainedRun, report: dict[str, Any], options: Options) -> str:
    """Says what was scored, so that no figure replaces one of other images or settings."""
    now, stored = flat_config(run.config), flat_config(run.checkpoint.config)
    data = re.sub(r"\W+", "-", report["data"])[:40] if options.data else None
    if (
        data is not None
        and re.fullmatch(r"(train|val|[a-z_]*\d+|)(-.*)?", data)
        and data not in DATASETS
    ):
        data = f"on-{data}"  # it would read as one of the parts below
    parts = [
        data,
        options.split != "test" and options.split,
        options.limit,
        run.config.tta != run.checkpoint.config.tta and f"views{run.config.tta.views}",
        *(
            f"{word}{now.get(key)}"
            for key, word in _WORDS.items()
            if now.get(key) != stored.get(key)
        ),
    ]
    return "".join(f"-{part}" for part in parts if part)


def _draw(
    run: TrainedRun, report: dict[str, Any], split: Split, scored: Scored, options: Options
) -> None:
    """The confusion matrix and the worst mistakes."""
    if run.folder is None:
        return
    spec, suffix = run.network.spec, _suffix(run, report, options)
    mistakes = None
    if len(worst := run.task.worst_mistakes(scored, 20)):
        above, below = captions(run.task, scored.scores[worst], scored.labels[worst])
        images = plain_batch(split, worst, spec.size).images
        mistakes = image_rows({"": images}, above, below, "The worst mistakes")
    confusion = (
        confusion_chart(report["confusion"], spec.classes) if "confusion" in report else None
    )
    figures = {"confusion": confusion, "mistakes": mistakes}
    _save({run.figure_path(f"{name}{suffix}.png"): figure for name, figure in figures.items()})


def _save(figures: dict[Path, Figure | None]) -> None:
    """None removes an outdated picture. A read-only run can still be evaluated."""
    try:
        for path, figure in figures.items():
            save_figure(figure, path) if figure else path.unlink(missing_ok=True)
    except (UserError, RunError, OSError) as error:
        log.warning(f"No figures were saved. {error}")
    else:
        names = " and ".join(path.name for path, figure in figures.items() if figure)
        if names:
            log.info(f"Wrote {names} in {path.parent}")
