"""Which images an evaluation scores, and whether several runs can share them."""

import logging
from dataclasses import dataclass
from pathlib import Path

from capsctl.config import with_overrides
from capsctl.config.registry import DATASETS
from capsctl.data.holdout import limited_indices
from capsctl.data.in_memory import InMemory, as_catalog
from capsctl.data.kinds import kind_of
from capsctl.data.kinds.loaders import loader_for
from capsctl.data.named import load_named, named_spec
from capsctl.data.own.catalog import Catalog, Item
from capsctl.data.own.loading import load_foreign
from capsctl.data.own.reading import read_foreign
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError, some_of, suggest
from capsctl.run.trained import TrainedRun, pick_split
from capsctl.tasks import task_for

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """Holds the options of `capsctl eval`."""

    data: str | InMemory | None = None  # other images, or another data set's name or path
    split: str = "test"
    limit: int | None = None
    batch_size: int | None = None
    attack: str | None = None
    epsilons: tuple[float, ...] = ()
    scramble_tiles: int | None = None
    out: Path | None = None  # the folder for figures, if not the run's own
    predictions: Path | None = None
    by: str | None = None  # what sorts the samples into subgroups


def prepare(
    run: TrainedRun, dataset: Dataset, name: str, limit: int | None
) -> tuple[Split, list[Item]]:
    """Give a split on the run's device, cut down to `limit`, and the name of each of its images."""
    split = pick_split(dataset, name)
    chosen = limited_indices(split, limit, run.config.seed)
    if dataset.items:
        items = [dataset.items[row] for row in split.rows[chosen].tolist()]
    elif name != "test" and split.images is dataset.splits["train"].images:
        # Validation images that were cut from the training set keep their places in it.
        items = [Item(f"train[{row}]", ()) for row in split.rows[chosen].tolist()]
    else:
        items = [Item(f"{name}[{index}]", ()) for index in chosen.tolist()]
    return split.select(chosen).to(run.runtime.device, run.runtime.memory() / 4), items


def _mismatch(one: DataSpec, other: DataSpec) -> str | None:
    """Say why a model of one spec cannot be scored on data of the other, if it cannot."""
    tasks = [task_for(spec).name for spec in (one, other)]
    if tasks[0] != tasks[1]:
        return f"their tasks differ ({tasks[0]} against {tasks[1]})"
    if one.classes != other.classes:
        return (
            f"the classes differ ({some_of(one.classes, 3)}; against {some_of(other.classes, 3)})"
        )
    shapes = ["x".join(map(str, (spec.channels, *spec.size))) for spec in (one, other)]
    if shapes[0] != shapes[1] or one.stored_size != other.stored_size:
        return f"the images differ ({shapes[0]} against {shapes[1]}, or their size before the crop)"
    return None


def check_ensemble(first: TrainedRun, other: TrainedRun, options: Options) -> None:
    """Refuse two runs whose scores cannot be averaged over the same images."""
    if problem := _why_no_ensemble(first, other, options):
        raise UserError(
            f"{first.name} and {other.name} cannot form an ensemble: {problem}. "
            "Use --compare to score them side by side."
        )


def _why_no_ensemble(first: TrainedRun, other: TrainedRun, options: Options) -> str | None:
    """Give the first reason against an ensemble of two runs, if there is one."""
    if problem := first.task.why_no_ensemble or other.task.why_no_ensemble:
        return problem
    if problem := _mismatch(first.network.spec, other.network.spec):
        return problem
    ours, theirs = first.config.data, other.config.data
    if (ours.resize, ours.background) != (theirs.resize, theirs.background):
        return "they prepare images differently (data.resize or data.background)"
    if first.network.spec.value_range != other.network.spec.value_range:
        return "they scale images differently (data.value_range)"
    if first.network.spec.bands != other.network.spec.bands:
        return "they read other bands, or scale them differently (data.value_range gives one scale)"
    if options.data is not None:
        return None
    if (ours.name, ours.viewpoints) != (theirs.name, theirs.viewpoints):
        return f"they were trained on different data ({ours.title} and {theirs.title})"
    is_cut_by_seed = ours.path or options.split == "val"
    if is_cut_by_seed and _members(first, options) != _members(other, options):
        return f"their {options.split} images differ, so one may have trained on the other's"
    return None


def _members(run: TrainedRun, options: Options) -> set[str] | set[int]:
    """Identify the images of the scored split, by their names or their places."""
    if run.dataset.assignments is not None:
        return {name for name, split in run.dataset.assignments.items() if split == options.split}
    return set(pick_split(run.dataset, options.split).rows.tolist())


def choose_data(run: TrainedRun, options: Options) -> tuple[str, Dataset]:
    """Give the data to score, with its title: the run's own, or what `--data` names."""
    spec, config = run.network.spec, run.config
    if options.data is None:
        return config.data.title, run.dataset
    kind_of(spec).require_files()
    loader = loader_for(config.data)
    if isinstance(options.data, InMemory):
        if dataset := loader.load_other(options.data, spec, options.split):
            return "arrays", dataset
        if dataset := run.task.load_other(options.data, config.data, options.split):
            return "arrays", dataset
        catalog = as_catalog(options.data.content, spec.classes, config.data)
        return _foreign(run, catalog, options.split)
    path = Path(options.data)
    is_own_path = config.data.path and path.resolve() == Path(config.data.path).resolve()
    if not is_own_path:
        dataset = run.task.load_other(options.data, config.data, options.split)
        if dataset is not None:  # the task reads its own data, as masks do
            return path.resolve().name, dataset
    if options.data in DATASETS:
        other = with_overrides(config, f"data.name={options.data}", "data.test_limit=null").data
        if problem := _mismatch(spec, named_spec(other)):
            raise UserError(f"{run.name} cannot be tested on {options.data}: {problem}.")
        return other.title, load_named(other, config.seed)
    if not path.exists():
        raise UserError(
            f"--data {path} is no file, folder or data set. {suggest(str(path), DATASETS)}"
        )
    if is_own_path:
        return config.data.title, run.dataset  # with the run's own splits
    if dataset := loader.load_other(path, spec, options.split):
        return path.resolve().name, dataset
    catalog = read_foreign(path, config.data, trained_with=run.checkpoint.config.data)
    return _foreign(run, catalog, options.split)


def _foreign(run: TrainedRun, catalog: Catalog, name: str) -> tuple[str, Dataset]:
    """Load the user's other images as the run loaded its own, and give them with their title."""
    for note in catalog.notes:
        log.info(f"Layout   {note}")
    split = load_foreign(catalog, run.config.data, run.network.spec, name)
    names = {catalog.items[row].name: name for row in split.rows.tolist()}
    has_labels = run.task.needs_targets or bool(catalog.classes())
    facts = {"labelled": run.network.spec.labelled and has_labels, "doubts": tuple(catalog.doubts)}
    spec = run.network.spec.model_copy(update=facts)
    dataset = Dataset(spec, {name: split}, names, items=catalog.items)
    return catalog.source.resolve().name, dataset
