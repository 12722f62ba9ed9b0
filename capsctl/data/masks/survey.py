"""Planning a new run from its data: the classes, the channels, the slices and the crop."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import DataConfig
from capsctl.data.image_readers import Reader, Source
from capsctl.data.images import peek, stored_values
from capsctl.data.masks import volumes
from capsctl.data.masks.census import Census
from capsctl.data.masks.pairs import Pairs
from capsctl.data.masks.spec import MaskSpec, code_of, value_of
from capsctl.data.masks.values import read_mask, whole_numbers
from capsctl.data.own.doubts import doubt
from capsctl.data.spec import DataSpec, check_shift
from capsctl.data.value_range import find_range
from capsctl.errors import UserError
from capsctl.progress import track

_CASES_SURVEYED = 200
_LARGEST_CROP = 128
_CROP_STEP = 8
_MOST_CHANNELS = 4


class _Facts(NamedTuple):
    """What the header of one image or volume says."""

    height: int
    width: int
    bands: int
    deep: bool
    is_volume: bool


def new_spec(pairs: Pairs, config: DataConfig) -> DataSpec:
    """Work out all that a model must know but the range of values and the classes' shares."""
    catalog = pairs.catalog
    sources = [catalog.image(row) for row in _spread(range(len(catalog.items)))]
    axis = _slice_axis(sources, config)
    cases = _survey(sources, Reader(config.channel_axis), axis)
    masks = _mask_spec(pairs, config, axis)
    unit = "volume" if any(case.is_volume for case in cases) else "image"

    median = config.image_size or (
        statistics.median_low(case.height for case in cases),
        statistics.median_low(case.width for case in cases),
    )
    height, width = (_crop_side(side) for side in median)
    crop = config.crop or (height, width)
    check_shift("data.augment.shift", config.augment.shift, crop)
    channels = config.channels or _channels(cases)
    return DataSpec(
        task="masks",
        classes=_class_names(masks, config.masks.names or catalog.class_names),
        channels=channels,
        stored_size=crop,
        size=crop,
        mean=(0.0,) * channels,
        std=(1.0,) * channels,
        deep=any(case.deep for case in cases),
        value_range=config.value_range,
        masks=masks.model_copy(update={"slice_axis": axis, "unit": unit}),
    )


def _spread(rows: Sequence[int]) -> Sequence[int]:
    return rows[:: divide_rounding_up(len(rows), _CASES_SURVEYED) or 1]


def _crop_side(median: int) -> int:
    """Take a typical image's whole side if that is affordable, as nnU-Net does."""
    return min(_LARGEST_CROP, _CROP_STEP * divide_rounding_up(median, _CROP_STEP))


def _slice_axis(sources: list[Source], config: DataConfig) -> int:
    if config.masks.slice_axis is not None:
        return config.masks.slice_axis
    found = []
    for source in filter(volumes.is_nifti, sources):
        with suppress(UserError):  # it is listed with the others when all are decoded
            found.append(volumes.geometry_of(Path(str(source))))
    return volumes.choose_slice_axis(found) if found else 2


def _survey(sources: list[Source], reader: Reader, axis: int) -> list[_Facts]:
    cases, first_failure = [], None
    for source in sources:
        try:
            cases.append(_facts_of(source, reader, axis))
        except UserError as error:
            first_failure = first_failure or error
    if not cases:
        raise UserError(f"No image can be read. {first_failure}")
    return cases


def _facts_of(source: Source, reader: Reader, axis: int) -> _Facts:
    if not volumes.is_nifti(source):
        info = peek(source, reader)
        return _Facts(info.height, info.width, info.bands, info.deep, info.pages > 1)
    geometry = volumes.geometry_of(Path(str(source)))
    width, height = np.delete(geometry.voxels, axis).tolist()
    return _Facts(height, width, geometry.bands, True, True)


def _channels(cases: list[_Facts]) -> int:
    """A volume keeps all its channels, as MRI's sequences are. An image is grey or RGB."""
    bands = max(case.bands for case in cases)
    if all(case.is_volume for case in cases):
        if bands > _MOST_CHANNELS:
            raise UserError(f"The volumes have {bands} channels, and a model takes up to 4.")
        return bands
    if bands not in (1, 3):
        doubt(
            f"Some images have {bands} bands, and only the first {3 if bands > 3 else 1} are used."
        )
    return 3 if bands >= 3 else 1


def _mask_spec(pairs: Pairs, config: DataConfig, axis: int) -> MaskSpec:
    """Find the classes in the masks, less those that were given for validation or testing."""
    keys = config.masks
    if keys.threshold is not None:
        ignored = None if keys.ignore is None else code_of(keys.ignore)
        return MaskSpec(codes=(0, 255), ignored=ignored, threshold=keys.threshold)
    items, census, first_failure = pairs.catalog.items, Census(), None
    rows = [row for row, item in enumerate(items) if item.split in (None, "train")]
    with track("Reading masks", len(rows or items)) as advance:
        for row in rows or range(len(items)):
            try:
                mask, place = read_mask(pairs.mask(row), axis), pairs.places(row)[1]
                census.add(mask._replace(values=whole_numbers(mask.values, place)), place)
            except UserError as error:
                first_failure = first_failure or error
            advance(1)
    if not census.masks:
        raise UserError(f"No mask can be read. {first_failure}")
    return census.mask_spec(keys)


def _class_names(masks: MaskSpec, given: Sequence[str]) -> tuple[str, ...]:
    """Take the names that were given, or else call each class by its value."""
    values = [str(value_of(code)) for code in masks.codes]
    if not given:
        return ("background", "foreground") if len(values) == 2 else ("background", *values[1:])
    if len(given) != len(values):
        raise UserError(
            f"There are {len(given)} names of classes, and the masks have {len(values)} values: "
            f"{', '.join(values)}. Give data.masks.names one for each, the background first."
        )
    return tuple(given)


def with_value_range(
    spec: DataSpec, pairs: Pairs, training: Sequence[int], config: DataConfig
) -> DataSpec:
    """Add one black and white for all the cases, unless each is to be scaled by itself."""
    if spec.value_range or not spec.deep or config.standardize == "image":
        return spec
    assert spec.masks is not None
    reader, axis = Reader(config.channel_axis), spec.masks.slice_axis

    def arrays() -> Iterator[np.ndarray]:
        for source in map(pairs.catalog.image, _spread(training)):
            with suppress(UserError):
                if isinstance(source, Path) and volumes.is_volume(source, reader):
                    yield volumes.read_slices(source, axis, config.channel_axis)
                elif peek(source, reader).deep:
                    yield stored_values(source, reader)

    return spec.model_copy(update={"value_range": find_range(arrays())})
