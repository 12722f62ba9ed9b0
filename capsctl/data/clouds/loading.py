"""From the `data` section to a data set of point clouds, of P points in D dimensions."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig, ListsConfig
from capsctl.config.registry import DATASETS
from capsctl.data.clouds.files import read_shape
from capsctl.data.clouds.listing import list_arrays, list_shapes, source_of
from capsctl.data.clouds.sampling import Cloud
from capsctl.data.holdout import within_limits
from capsctl.data.in_memory import InMemory, as_arrays
from capsctl.data.kinds.clouds import STORED_MULTIPLE, TurnedClouds
from capsctl.data.own.catalog import SPLITS, Catalog
from capsctl.data.own.contents import digest_of
from capsctl.data.own.doubts import doubt, keeping_doubts, silenced
from capsctl.data.own.loading import match_saved_splits, rows_in
from capsctl.data.own.reading import apply_keys
from capsctl.data.own.split_checks import check_groups_in_splits
from capsctl.data.own.splitting import assign_splits
from capsctl.data.own.targets import targets_for
from capsctl.data.spec import DataSpec, make_spec
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError, counted, some_of
from capsctl.progress import track

log = logging.getLogger(__name__)

_MOST_PROBLEMS_LISTED = 20


def read_clouds(config: DataConfig) -> Catalog:
    """List the shapes that a config names, and apply the keys that describe them."""
    doubts: list[str] = []
    with keeping_doubts(doubts):
        if config.path is None:
            arrays = DATASETS[str(config.name)].code()(config)
            catalog = list_arrays(arrays, Path(str(config.name)), config)
        else:
            catalog = list_shapes(Path(config.path), config)
        _apply_keys(catalog, config)
    catalog.doubts += doubts
    return catalog


def _apply_keys(catalog: Catalog, config: DataConfig) -> None:
    """Apply `data.exclude` and its like. The labels are kept only if every shape has one."""
    apply_keys(catalog, config, labelled=bool(config.pattern or config.label_map))
    if not catalog.classes():
        return
    if lacking := [item.name for item in catalog.items if len(item.labels) != 1]:
        doubt(f"The labels are not used, as these shapes have none: {some_of(lacking, 3)}.")
        catalog.items = [item._replace(labels=()) for item in catalog.items]


def describe_clouds(config: DataConfig, catalog: Catalog) -> DataSpec:
    """Give the classes, and the dimensions of the first shape that can be read."""
    problems = []
    for row, item in enumerate(catalog.items):
        try:
            with silenced():
                shape = read_shape(source_of(catalog, row), catalog.place(item.name))
        except UserError as error:
            problems.append(str(error))
            continue
        classes = catalog.classes() if len(catalog.classes()) > 1 else ()
        spec = make_spec(config, classes, shape.points.shape[1], (1, config.points))
        return spec.model_copy(update={"input": "clouds"})
    raise UserError(f"No shape of {catalog.source} can be read. {some_of(problems, 1)}")


def load_clouds(catalog: Catalog, config: DataConfig, seed: int) -> Dataset:
    """Read and split the shapes of a new run."""
    spec = describe_clouds(config, catalog)
    with keeping_doubts(catalog.doubts):
        clouds = _decode(catalog, config, spec)
        assignments = assign_splits(catalog.items, config, seed)
        members = {s: [i for i in catalog.items if assignments[i.name] == s] for s in SPLITS}
        check_groups_in_splits(members, config)
        _warn_of_copies(catalog, clouds, assignments)
    spec = spec.model_copy(update={"doubts": tuple(catalog.doubts)})
    splits = _make_splits(catalog, clouds, spec, assignments, config, seed)
    return Dataset(spec, splits, assignments, items=catalog.items)


def reload_clouds(
    config: DataConfig, seed: int, spec: DataSpec, saved: dict[str, str] | None
) -> Dataset:
    """Read the shapes of a run that has begun, into the splits that it `saved`."""
    with silenced():
        catalog = read_clouds(config)
    clouds = _decode(catalog, config, spec)
    saved = saved or assign_splits(catalog.items, config, seed)
    assignments = match_saved_splits([item.name for item in catalog.items], saved)
    splits = _make_splits(catalog, clouds, spec, assignments, config, seed)
    return Dataset(spec, splits, saved, items=catalog.items)


def load_other_clouds(
    data: Path | InMemory, config: DataConfig, spec: DataSpec, split: str
) -> Dataset:
    """Read one split of other shapes for a trained model, or all of them if they have none."""
    unset = {"lists": ListsConfig(), "resplit": False}
    if isinstance(data, InMemory):
        config = config.model_copy(update=unset | {"pattern": None, "exclude": None})
        catalog = list_arrays(as_arrays(data.content), Path("arrays"), config)
        _apply_keys(catalog, config)
    else:
        catalog = read_clouds(config.model_copy(update=unset | {"path": str(data)}))
    if any(item.split for item in catalog.items):
        catalog.leave_out([i.name for i in catalog.items if (i.split or "train") != split], "")
    if not catalog.items:
        raise UserError(f"{catalog.source} has no {split} shapes. Choose another --split.")
    if spec.labelled and (unknown := sorted(set(catalog.classes()) - set(spec.classes))):
        log.warning(f"The labels are not used, as the run knows no class {some_of(unknown, 3)}.")
        spec = spec.model_copy(update={"labelled": False})
    facts = {"labelled": spec.labelled and bool(catalog.classes()), "doubts": tuple(catalog.doubts)}
    spec = spec.model_copy(update=facts)
    clouds = _decode(catalog, config, spec)
    found = _make_split(catalog, clouds, spec, list(range(len(clouds))), config)
    names = {item.name: split for item in catalog.items}
    return Dataset(spec, {split: found}, names, items=catalog.items)


def stored_cloud(points: np.ndarray, name: str, spec: DataSpec) -> Cloud:
    """Centre and scale the sampled points [count,D] of a shape, if they suit the model."""
    if points.shape[1] != spec.channels:
        raise UserError(
            f"{name} is in {points.shape[1]}-D, and the run's shapes are in {spec.channels}-D."
        )
    if not np.ptp(points, axis=0).any():
        raise UserError(f"{name} has no shape: nearly all its points lie in one place.")
    return Cloud.of(points)


def _decode(catalog: Catalog, config: DataConfig, spec: DataSpec) -> Tensor:
    """Read every shape into [N,D,1,points]. `data.skip_unreadable` drops the broken ones."""
    count, clouds, problems = STORED_MULTIPLE * spec.size[1], [], {}
    with track("Reading shapes", len(catalog.items)) as advance:
        for row, item in enumerate(catalog.items):
            name = catalog.place(item.name)
            try:
                points = read_shape(source_of(catalog, row), name).sample(count)
                clouds.append(stored_cloud(points, name, spec).points)
            except UserError as error:
                problems[item.name] = str(error)
            advance(1)
    listing = "\n  ".join(list(problems.values())[:_MOST_PROBLEMS_LISTED])
    if not clouds:
        raise UserError(f"No shape of {catalog.source} can be used:\n  {listing}")
    if problems and not config.skip_unreadable:
        raise UserError(
            f"{len(problems):,} of the shapes cannot be read. Mend or remove them, or set "
            f"data.skip_unreadable=true:\n  {listing}"
        )
    if problems:
        log.warning(f"Skipping {counted(len(problems), 'unreadable shape')}:\n  {listing}")
        catalog.leave_out(problems, "")
        catalog.skipped |= problems
    return torch.from_numpy(np.stack(clouds))[:, :, None]


def _warn_of_copies(catalog: Catalog, clouds: Tensor, assignments: dict[str, str]) -> None:
    """Warn of test shapes that are training shapes too, point for point."""
    digests = [digest_of(cloud.tobytes()) for cloud in clouds.numpy()]
    trained = {digests[row] for row in rows_in(catalog, assignments, "train")}
    tested = rows_in(catalog, assignments, "test")
    if copies := [catalog.items[row].name for row in tested if digests[row] in trained]:
        doubt(
            f"{len(copies):,} of the {len(tested):,} test shapes are copies of training shapes, so "
            f"the scores may be too good: {some_of(copies, 3)}."
        )


def _make_split(
    catalog: Catalog, clouds: Tensor, spec: DataSpec, rows: list[int], config: DataConfig
) -> Split:
    split = targets_for(config).make_split(catalog, clouds, spec, rows)
    return replace(split, scene=TurnedClouds(spec.size[1]))


def _make_splits(
    catalog: Catalog,
    clouds: Tensor,
    spec: DataSpec,
    assignments: dict[str, str],
    config: DataConfig,
    seed: int,
) -> dict[str, Split]:
    """Make each split that has shapes, within `data.train_limit` and `data.test_limit`."""
    splits = {
        name: _make_split(catalog, clouds, spec, rows, config)
        for name in SPLITS
        if (rows := rows_in(catalog, assignments, name))
    }
    return within_limits(splits, config, seed)
