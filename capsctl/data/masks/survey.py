"""Planning a new run from its data: the classes, the channels, the slices and the crop."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import DataConfig
from capsctl.data.bands.survey import with_band_ranges, with_bands
from capsctl.data.image_readers import Reader, Source, new_reader
from capsctl.data.images import peek, stored_values
from capsctl.data.masks import volumes
from capsctl.data.masks.census import Census
from capsctl.data.masks.pairs import Pairs
from capsctl.data.masks.pixels import resize_classes
from capsctl.data.masks.spec import MaskSpec, code_of, value_of
from capsctl.data.masks.values import read_mask, to_classes, whole_numbers
from capsctl.data.own.doubts import doubt
from capsctl.data.spec import DataSpec, check_shift
from capsctl.data.value_range import find_range
from capsctl.errors import UserError
from capsctl.progress import track

_CASES_SURVEYED = 200
_MASKS_MEASURED = 24
_SMALLEST_CROP, _LARGEST_CROP = 48, 128
_OBJECTS_ACROSS_A_CROP = 4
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
    cases = _survey(sources, new_reader(config), axis)
    unit = "volume" if any(case.is_volume for case in cases) else "image"
    if config.bands and unit == "volume":
        raise UserError("data.bands is for flat images, and these are volumes. Leave it out.")
    masks = _mask_spec(pairs, config, axis).model_copy(update={"slice_axis": axis, "unit": unit})

    median = config.image_size or (
        statistics.median_low(case.height for case in cases),
        statistics.median_low(case.width for case in cases),
    )
    crop = config.crop or _crop(median, _object_size(pairs, masks, config.image_size))
    check_shift("data.augment.shift", config.augment.shift, crop)
    channels = 1 if config.bands else config.channels or _channels(cases)
    spec = DataSpec(
        task="masks",
        classes=_class_names(masks, config.masks.names or catalog.class_names),
        channels=channels,
        stored_size=crop,
        size=crop,
        mean=(0.0,) * channels,
        std=(1.0,) * channels,
        deep=any(case.deep for case in cases),
        value_range=config.value_range,
        masks=masks,
    )
    return with_bands(spec, (case.bands for case in cases), config) if config.bands else spec


def _spread(rows: Sequence[int], most: int = _CASES_SURVEYED) -> Sequence[int]:
    """Take at most so many of the rows, at even steps."""
    return rows[:: divide_rounding_up(len(rows), most) or 1]


def _open_rows(pairs: Pairs) -> Sequence[int]:
    """List the cases that were not given for validation or testing."""
    items = pairs.catalog.items
    return [r for r, item in enumerate(items) if item.split in (None, "train")] or range(len(items))


def _crop(median: tuple[int, int], object_size: float) -> tuple[int, int]:
    """Choose a crop that is a few objects wide, and no larger than a typical image."""
    wanted = min(max(_OBJECTS_ACROSS_A_CROP * object_size, _SMALLEST_CROP), _LARGEST_CROP)
    sides = (min(round(wanted), side) for side in median)
    height, width = (_CROP_STEP * divide_rounding_up(side, _CROP_STEP) for side in sides)
    return height, width


def _object_size(pairs: Pairs, masks: MaskSpec, size: tuple[int, int] | None) -> float:
    """Measure how wide the widest class's objects are: four times their area over their outline."""
    areas, outlines = np.zeros(256), np.zeros(256)
    for row in _spread(_open_rows(pairs), _MASKS_MEASURED):
        with suppress(UserError):
            classes = to_classes(read_mask(pairs.mask(row), masks.slice_axis), masks, "")
            for plane in resize_classes(classes, size or classes.shape[1:]):
                areas += np.bincount(plane.ravel(), minlength=256)
                for lines in (plane, plane.T):
                    is_edge = lines[1:] != lines[:-1]
                    beside = np.concatenate([lines[1:][is_edge], lines[:-1][is_edge]])
                    outlines += np.bincount(beside, minlength=256)
    return float((4 * areas / outlines.clip(min=1))[1 : len(masks.codes)].max())


def _slice_axis(sources: list[Source], config: DataConfig) -> int:
    """Give the axis along which volumes are cut: the user's, or one chosen from their shapes."""
    if config.masks.slice_axis is not None:
        return config.masks.slice_axis
    found = []
    for source in filter(volumes.is_nifti, sources):
        with suppress(UserError):  # it is listed with the others when all are decoded
            found.append(volumes.geometry_of(Path(str(source))))
    return volumes.choose_slice_axis(found) if found else 2


def _survey(sources: list[Source], reader: Reader, axis: int) -> list[_Facts]:
    """Read the headers of those files that can be read."""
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
    """Read the size and depth of an image, or of a volume's slices, from its header."""
    if not volumes.is_nifti(source):
        info = peek(source, reader)
        return _Facts(info.height, info.width, info.bands, info.deep, info.pages > 1)
    geometry = volumes.geometry_of(Path(str(source)))
    width, height = np.delete(geometry.voxels, axis).tolist()
    return _Facts(height, width, geometry.bands, True, True)


def _channels(cases: list[_Facts]) -> int:
    """Choose the channels: all of a volume's, such as MRI's sequences, or else grey or RGB."""
    bands = max(case.bands for case in cases)
    if all(case.is_volume for case in cases):
        if bands > _MOST_CHANNELS:
            raise UserError(f"The volumes have {bands} channels, and a model takes up to 4.")
        return bands
    if bands not in (1, 3):
        used = "first three are" if bands > 3 else "first is"
        doubt(
            f"Some images have {bands} bands, and only the {used} used. To read them all, set "
            "data.bands=all, or list some."
        )
    return 3 if bands >= 3 else 1


def _mask_spec(pairs: Pairs, config: DataConfig, axis: int) -> MaskSpec:
    """Find the classes in the masks, less those that were given for validation or testing."""
    keys = config.masks
    if keys.threshold is not None:
        ignored = None if keys.ignore is None else code_of(keys.ignore)
        return MaskSpec(codes=(0, 255), ignored=ignored, threshold=keys.threshold)
    rows, census, first_failure = _open_rows(pairs), Census(), None
    with track("Reading masks", len(rows)) as advance:
        for row in rows:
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
    if spec.bands:
        return with_band_ranges(spec, pairs.catalog, training, config)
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
