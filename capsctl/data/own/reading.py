"""From `data.path` to a catalog: the source is read, and then the keys that describe it apply."""

import logging
from contextlib import suppress
from pathlib import Path

from capsctl.config.data import DataConfig, ListsConfig
from capsctl.data.not_taken import refuse_by_name
from capsctl.data.own.catalog import Catalog, UnfitKeyError
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.doubts import doubt, keeping_doubts, silenced
from capsctl.data.own.folders import list_folder, read_folders, read_unlabelled
from capsctl.data.own.labels import apply_label_map
from capsctl.data.own.lists import IN_NO_LIST, add_listed_images, apply_lists
from capsctl.data.own.npz import holds_arrays, read_npz
from capsctl.data.own.paths import EXCLUDED, apply_exclude, apply_pattern, pattern_gives
from capsctl.data.own.records import holds_images_in_parquet
from capsctl.data.own.table import read_table
from capsctl.data.own.targets import targets_for
from capsctl.errors import UserError

log = logging.getLogger(__name__)


def read_catalog(
    path: Path, config: DataConfig, labelled: bool = True, as_released: bool = False
) -> Catalog:
    """List the images of a folder, a table or an NPZ, with their labels, splits and groups.

    `as_released` reads tables as the runs of formats 1 and 2 did, so that those resume.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist. Point data.path at a folder, a table or an NPZ.")
    if config.is_unsupervised and labelled:
        return _with_labels_if_any(path, config, as_released)
    doubts: list[str] = []
    with keeping_doubts(doubts):
        if labelled and config.lists.given() and not pattern_gives(config.pattern, "label"):
            catalog, members = _read_with_lists(path, config, as_released)
        else:
            catalog, members = _read_source(path, config, labelled, as_released), {}
        apply_keys(catalog, config, labelled, members)
    catalog.doubts += doubts
    return catalog


def _read_source(path: Path, config: DataConfig, labelled: bool, as_released: bool) -> Catalog:
    """Read a folder, a table or an NPZ as it is, before the keys that describe it apply."""
    if path.is_dir() and not as_released and holds_images_in_parquet(path):
        return read_table(path, config, labelled)
    if path.is_dir():
        if labelled and not pattern_gives(config.pattern, "label"):
            return read_folders(path, config, as_released)
        return read_unlabelled(path, config)
    if holds_arrays(path, config):
        return read_npz(path, config, labelled)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, config, labelled, as_released)
    refuse_by_name(path, [path.name])
    raise UserError(
        f"{path} is not a folder, a table ({', '.join(TABLE_SUFFIXES)}) or an NPZ. "
        "If it is an archive, unpack it. For an NPY, MAT or HDF5 file, set data.bands=all."
    )


def _read_with_lists(
    path: Path, config: DataConfig, as_released: bool
) -> tuple[Catalog, dict[str, set[str]]]:
    """Read the source, and add what `data.lists` labels. Also return the splits that this gives."""
    if path.is_dir() and not _gives_labels(path, config):
        catalog = list_folder(path, config)
        catalog.leave_out([item.name for item in catalog.items], IN_NO_LIST)
        return catalog, add_listed_images(catalog, config, is_required=True)
    catalog = _read_source(path, config, True, as_released)
    if path.is_dir() and not catalog.tables:  # the class folders label all that they hold
        return catalog, {}
    return catalog, add_listed_images(catalog, config, is_required=False)


def _gives_labels(folder: Path, config: DataConfig) -> bool:
    """Say whether a folder labels its images without the help of `data.lists`."""
    with silenced(), suppress(UserError):
        return len({item.labels for item in read_folders(folder, config).items}) > 1
    return False


def apply_keys(
    catalog: Catalog,
    config: DataConfig,
    labelled: bool = True,
    members: dict[str, set[str]] | None = None,
) -> None:
    """Change a catalog by the keys that say what its files, labels and splits are.

    `members` are the images of each split whose list has been read already.
    """
    apply_exclude(catalog, config.exclude)
    if config.pattern:
        apply_pattern(catalog, config.pattern, labelled)
    if config.lists.given():
        apply_lists(catalog, config, members or {})
    if config.resplit:
        catalog.items = [item._replace(split=None) for item in catalog.items]
        catalog.notes.append("the given splits are pooled, and cut anew")
    targets = targets_for(config)
    targets.separate(catalog)
    if labelled:
        if config.label_map:
            apply_label_map(catalog, config.label_map)
        targets.tidy(catalog)
    if not catalog.items:
        raise UserError(f"{catalog.source} has no image left: {'; '.join(catalog.notes[1:])}.")


def _with_labels_if_any(path: Path, config: DataConfig, as_released: bool) -> Catalog:
    """Read data for clustering, which needs no labels, but scores with them if all have one."""
    catalog = read_catalog(path, config, labelled=False, as_released=as_released)
    catalog.items = [item._replace(labels=()) for item in catalog.items]
    if not (config.clusters and config.use_labels):
        return catalog
    with silenced(), suppress(UserError):
        labelled = read_catalog(path, without(config, "clusters"), as_released=as_released)
        has_all = config.label_map or len(labelled.items) == len(catalog.items)
        has_one_each = all(len(item.labels) == 1 for item in labelled.items)
        if has_all and has_one_each and len(labelled.classes()) > 1:
            labelled.notes.append("the labels are only for scoring")
            labelled.doubts = catalog.doubts
            return labelled
    catalog.notes.append("not every image has one label, so there will be no accuracy")
    return catalog


def without(config: DataConfig, key: str) -> DataConfig:
    """Return the config with one key, such as `sheet` or `columns.label`, unset."""
    section, _, name = key.rpartition(".")
    if section:
        return config.model_copy(update={section: config.columns.model_copy(update={name: None})})
    return config.model_copy(update={name: None})


def read_foreign(
    path: Path, config: DataConfig, labelled: bool = True, trained_with: DataConfig | None = None
) -> Catalog:
    """Read other data for a trained model, by those of the run's keys that fit it.

    `trained_with` is the run's stored config, which shows whether `--set` gave `data.image_dir`.
    """
    config = config.model_copy(update={"lists": ListsConfig(), "resplit": False})
    if not labelled:
        config = without(config, "pattern")
    if not path.name.lower().endswith((".xlsx", ".xlsm")):
        config = without(config, "sheet")
    if config.image_dir:
        config = _choose_image_dir(path, config, labelled, trained_with or config)
    catalog = _read_by_fitting_keys(path, config, labelled)
    if not labelled and (count := list(catalog.skipped.values()).count(EXCLUDED)):
        log.warning(f"The run's data.exclude leaves out {count:,} of the images of {path}.")
    return catalog


def _read_by_fitting_keys(path: Path, config: DataConfig, labelled: bool) -> Catalog:
    """Read the data, and drop each key that turns out not to fit it."""
    try:
        return read_catalog(path, config, labelled)
    except UserError as error:
        key = error.key if isinstance(error, UnfitKeyError) else "sheet"
        if without(config, key) == config:
            raise
    return _read_by_fitting_keys(path, without(config, key), labelled)


def _choose_image_dir(
    path: Path, config: DataConfig, labelled: bool, trained_with: DataConfig
) -> DataConfig:
    """Keep `data.image_dir` for another table, unless that table's images lie beside it."""

    def attempt(keys: DataConfig) -> Catalog | None:
        with silenced(), suppress(UserError):
            catalog = _read_by_fitting_keys(path, keys, labelled)
            return catalog if catalog.finds_its_images() else None
        return None

    beside = without(config, "image_dir")
    if config.image_dir != trained_with.image_dir:
        return config
    in_image_dir, nearby = attempt(config), attempt(beside)
    if in_image_dir is None or nearby is None:
        return beside if nearby else config
    here, there = (Path(c.place(c.items[0].name)).resolve() for c in (nearby, in_image_dir))
    run_data = Path(config.path or "").resolve()
    is_with_run_data = path.resolve().parent in (run_data, run_data.parent)
    if here == there or is_with_run_data:
        return config
    chosen, other = (here, there) if nearby.has_exact_paths else (there, here)
    doubt(
        f"{path.name} is taken to mean images such as {chosen}, and not {other}. To change that, "
        "--set data.image_dir to the folder that you mean."
    )
    return beside if nearby.has_exact_paths else config
