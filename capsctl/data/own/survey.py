"""What a look at some of the images tells: their size, channels and range of values."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.images import Glance, peek, stored_values
from capsctl.data.own.catalog import Catalog
from capsctl.data.spec import DataSpec, make_spec
from capsctl.data.value_range import find_range
from capsctl.errors import UserError

log = logging.getLogger(__name__)

_LONGEST_INFERRED_SIDE = 224
_IMAGES_SURVEYED = 1000
_IMAGES_FOR_THE_RANGE = 200


def _spread(rows: Sequence[int], most: int) -> Sequence[int]:
    return rows[:: -(-len(rows) // most) or 1]


def survey(catalog: Catalog, rows: Sequence[int] | None = None) -> dict[int, Glance]:
    """Of images from all over the set."""
    found, failure = {}, None
    for row in _spread(range(len(catalog.items)) if rows is None else rows, _IMAGES_SURVEYED):
        try:
            found[row] = peek(catalog.image(row))
        except UserError as error:  # listed with the others when all are decoded
            failure = failure or error
    if not found:
        raise UserError(f"No image of {catalog.source} can be read. {failure}")
    return found


def own_spec(config: DataConfig, catalog: Catalog) -> DataSpec:
    """The classes, the channels and the median size."""
    seen = survey(catalog).values()
    height, width = (statistics.median_low(glance[axis] for glance in seen) for axis in (0, 1))
    zoom = min(1, _LONGEST_INFERRED_SIDE / max(height, width))
    size = config.image_size or (max(1, round(height * zoom)), max(1, round(width * zoom)))
    bands = max(glance.bands for glance in seen)
    if bands not in (1, 3):
        used = "three are" if bands > 3 else "is"
        log.warning(f"Some images have {bands} bands. Only the first {used} used.")
    spec = make_spec(config, catalog.classes(), config.channels or (3 if bands > 2 else 1), size)
    facts = {"multi_label": bool(config.multi_label), "deep": any(glance.deep for glance in seen)}
    return spec.model_copy(update=facts | {"value_range": config.value_range})


def with_value_range(spec: DataSpec, catalog: Catalog, training: Sequence[int]) -> DataSpec:
    """From the training images that are not 8-bit, unless the user gave it."""
    if spec.value_range or not spec.deep:
        return spec

    def arrays(rows: Sequence[int]) -> Iterator[np.ndarray]:
        for row in rows:
            with suppress(UserError):
                yield stored_values(catalog.image(row))

    deep = [row for row, glance in survey(catalog, training).items() if glance.deep]
    if not deep:
        return spec
    found = find_range(arrays(_spread(deep, _IMAGES_FOR_THE_RANGE)))
    return spec.model_copy(update={"value_range": found})
