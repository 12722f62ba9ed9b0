"""From the `data` section to a data set of a scene's patches."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.bands import scales
from capsctl.data.bands.survey import with_bands, with_measured_ranges
from capsctl.data.holdout import within_limits
from capsctl.data.own import contents
from capsctl.data.own.catalog import SPLITS
from capsctl.data.own.doubts import doubt, keeping_doubts, silenced
from capsctl.data.own.labels import require_known_labels
from capsctl.data.own.loading import rows_in
from capsctl.data.own.splitting import assign_splits
from capsctl.data.own.targets import targets_for
from capsctl.data.scenes import areas
from capsctl.data.scenes.files import LabelledScene, read_scene, scene_in_arrays
from capsctl.data.scenes.patches import PatchSplit, Raster, pixels_with_data
from capsctl.data.scenes.pixels import PixelCatalog, labels_digest, list_pixels, scene_spec
from capsctl.data.spec import DataSpec, make_spec
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

_SPECTRA_AT_ONCE = 4096


class Surveyed(NamedTuple):
    """A new run's scene, before its pixels are split and its bands are measured."""

    cube: np.ndarray  # [H,W,bands]
    has_data: np.ndarray  # [H,W]
    catalog: PixelCatalog
    spec: DataSpec


def survey_scene(config: DataConfig) -> Surveyed:
    """Read and check a new run's scene, and work out its classes and its bands."""
    scene, doubts = read_scene(Path(str(config.path)), config), list[str]()
    count, side = scene.cube.shape[2], config.scene.patch
    has_data = pixels_with_data(scene.cube, scales.choose_bands(count, config), str(scene.path))
    with keeping_doubts(doubts):
        catalog = list_pixels(scene, has_data, config)
        require_known_labels(catalog)
        targets_for(config).check(catalog)
    catalog.doubts += doubts
    spec = with_bands(make_spec(config, catalog.classes(), 1, (side, side)), [count], config)
    assert spec.bands is not None
    bands = spec.bands.model_copy(update={"scene": scene_spec(catalog, config)})
    spec = spec.model_copy(update={"input": "scene", "bands": bands})
    return Surveyed(scene.cube, has_data, catalog, spec)


def load_scene(surveyed: Surveyed, config: DataConfig, seed: int) -> Dataset:
    """Split the pixels for a new run, and scale each band by its training pixels."""
    cube, has_data, catalog, spec = surveyed
    assert spec.bands is not None
    _group_by_block(catalog, config)
    with keeping_doubts(catalog.doubts):
        assignments = _assign_splits(catalog, config, seed)
        _check_splits(catalog, assignments, config)
        training, used = catalog.places[rows_in(catalog, assignments, "train")], spec.bands.places
        parts = np.array_split(training, len(training) // _SPECTRA_AT_ONCE + 1)
        spectra = (cube[np.unravel_index(part, catalog.size)][:, used] for part in parts)
        spec = with_measured_ranges(spec, spectra)
    assert spec.bands is not None
    raster = Raster.of(cube, spec.bands, has_data)
    splits = _make_splits(catalog, raster, spec, assignments, config, seed)
    seen: dict[str, Tensor] = {
        name: contents.digests_of(splits[name]) for name in ("train", "val") if name in splits
    }
    seen["held_out"] = torch.tensor([_held_out_digest(catalog, assignments)])
    spec = spec.model_copy(update={"doubts": tuple(catalog.doubts)})
    return Dataset(spec, splits, assignments, seen, items=catalog.items)


def reload_scene(
    config: DataConfig,
    seed: int,
    spec: DataSpec,
    saved: dict[str, str] | None,
    seen: dict[str, torch.Tensor],
) -> Dataset:
    """Load the scene of a run that has begun. Its `spec` and `saved` splits still hold."""
    assert spec.bands is not None
    with silenced():
        scene = read_scene(Path(str(config.path)), config, spec.bands.count)
        catalog, raster = _prepare(scene, config, spec)
        saved = saved or _assign_splits(catalog, config, seed)  # for a checkpoint on its own
    if "held_out" in seen and int(seen["held_out"]) != _held_out_digest(catalog, saved):
        log.warning("Held-out pixels' labels have changed since the run began, so its figures may.")
    splits = _make_splits(catalog, raster, spec, saved, config, seed)
    return Dataset(spec, splits, saved, seen, items=catalog.items)


def load_other_scene(
    data: Path | dict[str, np.ndarray], config: DataConfig, spec: DataSpec, split: str
) -> Dataset:
    """Take all the labelled pixels of another scene as one split, for a trained model."""
    assert spec.bands is not None and spec.bands.scene is not None
    # The run's own maps must not label another scene, but one that `--set` gave does.
    is_own_map = labels_digest(config) == spec.bands.scene.labels_digest
    maps = {"labels": None if is_own_map else config.scene.labels, "test_labels": None}
    config = config.model_copy(update={"scene": config.scene.model_copy(update=maps)})
    if isinstance(data, Path):
        scene = read_scene(data, config, spec.bands.count)
    else:
        scene = scene_in_arrays(data, Path("arrays"), config, spec.bands.count)
    doubts: list[str] = []
    with keeping_doubts(doubts):
        catalog, raster = _prepare(scene, config, spec)
        if warning := scales.clipping_warning(raster.levels.numpy()):
            doubt(warning)
    log.info(f"Layout   {catalog.notes[0]}")
    assignments = {item.name: split for item in catalog.items}
    whole = config.model_copy(update={"train_limit": None, "test_limit": None})
    splits = _make_splits(catalog, raster, spec, assignments, whole, 0)
    spec = spec.model_copy(update={"doubts": tuple(doubts)})
    return Dataset(spec, splits, assignments, items=catalog.items)


def _prepare(
    scene: LabelledScene, config: DataConfig, spec: DataSpec
) -> tuple[PixelCatalog, Raster]:
    """List and scale a scene's pixels, for a model whose bands are measured already."""
    assert spec.bands is not None
    has_data = pixels_with_data(scene.cube, spec.bands, str(scene.path))
    catalog = list_pixels(scene, has_data, config)
    _group_by_block(catalog, config)
    return catalog, Raster.of(scene.cube, spec.bands, has_data)


def _group_by_block(catalog: PixelCatalog, config: DataConfig) -> None:
    """Make each block a group, so that intervals allow for neighbours erring together."""
    if config.scene.split == "area":
        blocks = areas.Areas(catalog.places, catalog.size, config).blocks.tolist()
        names = {block: f"block {block}" for block in set(blocks)}
        pairs = zip(catalog.items, blocks, strict=True)
        catalog.items = [item._replace(group=names[block]) for item, block in pairs]


def _assign_splits(catalog: PixelCatalog, config: DataConfig, seed: int) -> dict[str, str]:
    """Cut the splits that no map gave, by area or at random."""
    if config.scene.split == "random":
        return assign_splits(catalog.items, config, seed)
    assignments = {item.name: "test" for item in catalog.items if item.split}
    rows = [row for row, item in enumerate(catalog.items) if not item.split]
    if not rows:
        raise UserError("data.scene.test_labels covers every labelled pixel, so none can train.")
    items = [catalog.items[row] for row in rows]
    blocks = areas.Areas(catalog.places[rows], catalog.size, config)
    numbers = blocks.split(targets_for(config).strata(items), seed, cuts_test=not assignments)
    names = (*SPLITS, contents.DROPPED)
    assignments |= {item.name: names[n] for item, n in zip(items, numbers, strict=True)}
    side = areas.block_side(catalog.size, config)
    lacks_fold = config.folds and areas.VAL not in numbers
    if "test" not in assignments.values() or lacks_fold:
        raise UserError(
            f"The labels lie in too few blocks of {side}x{side} pixels to hold any out and still "
            "train on every class. Lower data.scene.block and data.scene.patch."
        )
    catalog.notes.append(
        f"split by area, in blocks of {side}x{side}; {(numbers == areas.GAP).sum():,} pixels are "
        "left out, as their patches would reach into another split"
    )
    return assignments


def _check_splits(catalog: PixelCatalog, assignments: dict[str, str], config: DataConfig) -> None:
    """Warn of test patches that overlap training patches, and of classes that go untested."""
    rows = {split: rows_in(catalog, assignments, split) for split in SPLITS}
    tested, trained = catalog.places[rows["test"]], catalog.places[rows["train"]]
    if config.val_fraction and not rows["val"]:
        log.warning("There are too few blocks to hold any out for validation.")
    share = areas.overlapping_share(tested, trained, catalog.size, config.scene.patch)
    if config.scene.test_labels and share:
        doubt(
            f"{share:.0%} of the test patches overlap training patches, which inflates the score."
        )
    elif config.scene.split == "random" and not config.scene.test_labels:
        doubt(
            f"The pixels are split at random, so {share:.0%} of the test patches overlap training "
            "patches, and neighbours in one field lie on both sides. That inflates the score. For "
            "a fair one, set data.scene.split=area."
        )
    classes = {s: {catalog.items[row].labels[0] for row in rows[s]} for s in ("train", "test")}
    if catalog.target_names:
        return
    if unseen := [name for name in catalog.classes() if name not in classes["train"]]:
        raise UserError(
            f"No training pixel has the classes {some_of(unseen)}. Leave them out, as with "
            f""""data.label_map={{'{unseen[0]}': null}}"."""
        )
    if untested := [name for name in catalog.classes() if name not in classes["test"]]:
        doubt(f"No test pixel has the classes {some_of(untested, 12)}, so no figure covers them.")


def _held_out_digest(catalog: PixelCatalog, assignments: dict[str, str]) -> int:
    """Hash the validation and test pixels' places and labels."""
    items = (catalog.items[row] for row in rows_in(catalog, assignments, "val", "test"))
    return contents.digest_of(ascii([(item.name, item.labels) for item in items]).encode())


def _make_splits(
    catalog: PixelCatalog,
    raster: Raster,
    spec: DataSpec,
    assignments: dict[str, str],
    config: DataConfig,
    seed: int,
) -> dict[str, Split]:
    """Make each split that has pixels, within `data.train_limit` and `data.test_limit`."""
    places = torch.from_numpy(catalog.places)
    identities = torch.stack([torch.full_like(places, raster.digest()), places], dim=1)
    splits: dict[str, Split] = {}
    for name in SPLITS:
        if not (rows := rows_in(catalog, assignments, name)):
            continue
        plain = targets_for(config).make_split(catalog, identities, spec, rows)
        split = PatchSplit.around(plain, raster.levels, config.scene.patch)
        splits[name] = replace(split, is_training=name == "train")
    return within_limits(splits, config, seed)
