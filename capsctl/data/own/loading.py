"""From a catalog of the user's images to a data set: checked, split and decoded."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from capsctl.config.data import ColumnsConfig, DataConfig
from capsctl.data.bands.scales import clipping_warning
from capsctl.data.bands.survey import with_band_ranges
from capsctl.data.holdout import within_limits
from capsctl.data.image_readers import reader_of
from capsctl.data.images import ImageFormat
from capsctl.data.own import contents
from capsctl.data.own.cache import Decoded, decode
from capsctl.data.own.catalog import SPLITS, Catalog, composed
from capsctl.data.own.doubts import doubt, keeping_doubts, silenced
from capsctl.data.own.duplicates import handle_duplicates
from capsctl.data.own.labels import require_known_labels, split_joined
from capsctl.data.own.leaks import warn_of_leaks
from capsctl.data.own.non_samples import check_samples, refuse_class_of_masks
from capsctl.data.own.reading import read_catalog
from capsctl.data.own.split_checks import check_groups_in_splits
from capsctl.data.own.splitting import assign_splits
from capsctl.data.own.survey import own_spec, survey, warn_of_dropped_parts, with_value_range
from capsctl.data.own.targets import targets_for
from capsctl.data.own.unused import account_for_files
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError, counted, some_of

log = logging.getLogger(__name__)

_BLANK_LEVELS = 20  # of 255, from an image's darkest pixel to its brightest
_MOST_PROBLEMS_LISTED = 50


def new_spec(config: DataConfig, catalog: Catalog) -> DataSpec:
    """Check the catalog of a new run, and work out its classes and its images' shape."""
    with keeping_doubts(catalog.doubts):
        unused = account_for_files(catalog, config)
        refuse_class_of_masks(catalog, unused, config)
        require_known_labels(catalog)
        targets_for(config).check(catalog)
        return own_spec(config, catalog)


def load_own(
    catalog: Catalog, config: DataConfig, seed: int, spec: DataSpec | None = None
) -> Dataset:
    """Split and decode the images for a new run. `spec` is `new_spec`'s, if the caller has it."""
    spec = spec or new_spec(config, catalog)
    with keeping_doubts(catalog.doubts):
        assignments = assign_splits(catalog.items, config, seed)
        training = rows_in(catalog, assignments, "train")
        spec = with_value_range(spec, catalog, training, reader_of(config, spec))
        if spec.bands:
            spec = with_band_ranges(spec, catalog, training, config)
        decoded = _decode(catalog, config, spec)
        if decoded.problems:
            readable = [i for row, i in enumerate(catalog.items) if row not in decoded.problems]
            assignments = assign_splits(readable, config, seed)
        _warn_if_blank(catalog, decoded, spec)
        check_samples(catalog, decoded.images, config)
        warn_of_leaks(catalog, assignments, config)
        duplicates = handle_duplicates(catalog, decoded, assignments, config, spec)
        _check_splits(catalog, assignments, config)
    splits = make_splits(catalog, decoded.images, spec, assignments, config, seed)
    held_out = rows_in(catalog, assignments, "val", "test")
    seen = contents.record_contents(catalog, decoded.digests, splits, held_out)
    spec = spec.model_copy(update={"doubts": tuple(catalog.doubts)})
    return Dataset(spec, splits, assignments, seen, duplicates, catalog.items)


def reload_own(
    config: DataConfig,
    seed: int,
    spec: DataSpec,
    saved: dict[str, str] | None,
    seen: dict[str, Tensor],
) -> Dataset:
    """Load the data of a run that has begun. Its `spec` and `saved` splits hold, whatever is new.

    `seen` is what `contents.record_contents` gave when the run began.
    """
    path = Path(str(config.path))
    if spec.reader == 1 and saved and path.is_file():  # a doubt about these must not refuse it
        config = config.model_copy(update={"columns": ColumnsConfig(split="none", group="none")})
    with silenced():
        catalog = read_catalog(path, config, as_released=spec.reader < 3)
    decoded = _decode(catalog, config, spec)
    readable = [item for row, item in enumerate(catalog.items) if row not in decoded.problems]
    if saved is None:  # a checkpoint on its own
        saved = assign_splits(readable, config, seed)
        if config.duplicates == "drop":
            with silenced():
                handle_duplicates(catalog, decoded, saved, config, spec)
    assignments = match_saved_splits([item.name for item in readable], saved)
    if "held_out" in seen:
        held_out = rows_in(catalog, assignments, "val", "test")
        contents.warn_of_changes(catalog, decoded.digests, held_out, seen["held_out"])
    splits = make_splits(catalog, decoded.images, spec, assignments, config, seed)
    return Dataset(spec, splits, saved, seen, items=catalog.items)


def match_saved_splits(names: list[str], saved: dict[str, str]) -> dict[str, str]:
    """Give each image the split that the run saved for it, and warn of images gone or added."""
    by_spelling = {composed(name): split for name, split in saved.items()}
    assignments = {
        name: split
        for name in names
        if (split := saved.get(name) or by_spelling.get(composed(name)))
    }
    if gone := sorted(set(by_spelling) - set(map(composed, assignments))):
        log.warning(f"These images of the run are gone: {some_of(gone)}.")
    if new := [name for name in names if name not in assignments]:
        log.warning(f"These images are newer than the run, and left out: {some_of(new)}.")
    return assignments


def load_foreign(catalog: Catalog, config: DataConfig, spec: DataSpec, split: str) -> Split:
    """Decode one split of other images for a trained model, or all of them if they have none."""
    if spec.objects > 1:
        split_joined(catalog, config.label_separator)
    decoded = _decode(catalog, config, spec)
    has_splits = any(item.split for item in catalog.items)
    rows = [
        row
        for row, item in enumerate(catalog.items)
        if row not in decoded.problems and (not has_splits or (item.split or "train") == split)
    ]
    if not rows:
        raise UserError(f"{catalog.source} has no {split} images. Choose another --split.")
    with keeping_doubts(catalog.doubts):
        warn_of_dropped_parts(catalog, survey(catalog, reader_of(config, spec), most=50), config)
        _warn_if_blank(catalog, decoded, spec)
        return targets_for(config).make_split(catalog, decoded.images, spec, rows)


def rows_in(catalog: Catalog, assignments: dict[str, str], *splits: str) -> list[int]:
    """Return the catalog's rows of the images that are in any of these splits."""
    return [row for row, item in enumerate(catalog.items) if assignments.get(item.name) in splits]


def _decode(catalog: Catalog, config: DataConfig, spec: DataSpec) -> Decoded:
    """Decode every image, and refuse the unreadable ones unless `data.skip_unreadable` is set."""
    decoded = decode(catalog, ImageFormat.of(config, spec))
    problems = list(decoded.problems.values())
    if not problems:
        return decoded
    listing = "\n  ".join(problems[:_MOST_PROBLEMS_LISTED])
    if len(problems) > _MOST_PROBLEMS_LISTED:
        listing += f"\n  and {len(problems) - _MOST_PROBLEMS_LISTED:,} more"
    if not config.skip_unreadable:
        raise UserError(
            f"{len(problems):,} of the images cannot be read. Mend or remove them, or set "
            f"data.skip_unreadable=true:\n  {listing}"
        )
    log.warning(f"Skipping {counted(len(problems), 'unreadable image')}:\n  {listing}")
    catalog.skipped |= {catalog.items[row].name: why for row, why in decoded.problems.items()}
    return decoded


def _warn_if_blank(catalog: Catalog, decoded: Decoded, spec: DataSpec) -> None:
    """Warn of images that come out in nearly one shade, as a wrong range of values makes them."""
    if spec.bands:  # they keep their whole depth, so only clipping can flatten them
        if warning := clipping_warning(decoded.images.numpy()):
            doubt(warning)
        return
    spans = torch.cat(
        [part.amax((1, 2, 3)) - part.amin((1, 2, 3)) for part in decoded.images.split(1024)]
    )
    rows = [
        r for r in (spans < _BLANK_LEVELS).nonzero()[:, 0].tolist() if r not in decoded.problems
    ]
    # An image of nothing is a fair example of no label.
    if blank := [catalog.items[row].name for row in rows if catalog.items[row].labels]:
        low, high = spec.value_range or (0, 255)
        doubt(
            f"{len(blank):,} of {len(spans):,} images come out nearly blank: {some_of(blank, 3)}. "
            f"Black to white is {low:g} to {high:g}; if that is wrong, set data.value_range. "
            "Transparency is laid on data.background."
        )


def _check_splits(catalog: Catalog, assignments: dict[str, str], config: DataConfig) -> None:
    """Check what each split holds of the labels and of the groups."""
    members = {
        split: [catalog.items[row] for row in rows_in(catalog, assignments, split)]
        for split in SPLITS
    }
    targets_for(config).check_splits(catalog, members)
    check_groups_in_splits(members, config)


def make_splits(
    catalog: Catalog,
    images: Tensor,
    spec: DataSpec,
    assignments: dict[str, str],
    config: DataConfig,
    seed: int,
) -> dict[str, Split]:
    """Make each split that has images, within `data.train_limit` and `data.test_limit`."""
    splits, targets = {}, targets_for(config)
    for name in SPLITS:
        rows = rows_in(catalog, assignments, name)
        rows.sort(key=lambda row: targets.sorting_key(catalog.items[row]))
        if rows:
            splits[name] = targets.make_split(catalog, images, spec, rows)
    return within_limits(splits, config, seed)
