"""What a look at some of the images tells: their size, channels and range of values."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import DataConfig
from capsctl.data.bands.survey import with_bands
from capsctl.data.image_readers import NEWEST_READER, Reader, new_reader
from capsctl.data.images import ImageInfo, peek, stored_values
from capsctl.data.own.catalog import Catalog
from capsctl.data.own.doubts import doubt
from capsctl.data.spec import DataSpec, make_spec
from capsctl.data.value_range import Range, find_range
from capsctl.errors import UserError

_LONGEST_INFERRED_SIDE = 224
_IMAGES_SURVEYED = 1000
_IMAGES_FOR_THE_RANGE = 200
# How many times longer than wide an image must be to look like a signal. A line of print is long
# too, but it has 8 bits.
_SIGNAL_ELONGATION = 40
_DEEP_SIGNAL_ELONGATION = 8


def _spread(rows: Sequence[int], most: int) -> Sequence[int]:
    """Take at most so many of the rows, at even steps."""
    return rows[:: divide_rounding_up(len(rows), most) or 1]


def survey(
    catalog: Catalog,
    reader: Reader = NEWEST_READER,
    rows: Sequence[int] | None = None,
    most: int = _IMAGES_SURVEYED,
) -> dict[int, ImageInfo]:
    """Describe images from all over the catalog, or from all over these rows of it."""
    found, first_failure = {}, None
    for row in _spread(range(len(catalog.items)) if rows is None else rows, most):
        try:
            found[row] = peek(catalog.image(row), reader)
        except UserError as error:  # it is listed with the others when all are decoded
            first_failure = first_failure or error
    if not found:
        raise UserError(f"No image of {catalog.source} can be read. {first_failure}")
    return found


def own_spec(config: DataConfig, catalog: Catalog) -> DataSpec:
    """Begin a new run's spec with the classes, the channels and the median size."""
    surveyed = survey(catalog, new_reader(config))
    warn_of_dropped_parts(catalog, surveyed, config)
    images = surveyed.values()
    height = statistics.median_low(image.height for image in images)
    width = statistics.median_low(image.width for image in images)
    deep = any(image.deep for image in images)
    if config.input is None and not config.bands:
        _warn_of_signals(height, width, deep)

    zoom = min(1, _LONGEST_INFERRED_SIDE / max(height, width))
    size = config.image_size or (max(1, round(height * zoom)), max(1, round(width * zoom)))
    channels = config.channels or (3 if any(image.bands >= 3 for image in images) else 1)
    facts = {
        "multi_label": bool(config.multi_label),
        "deep": deep,
        "value_range": config.value_range,
        "windowed": config.value_range is None and any(image.window for image in images),
    }
    spec = make_spec(config, catalog.classes(), channels, size).model_copy(update=facts)
    return with_bands(spec, (image.bands for image in images), config) if config.bands else spec


def warn_of_dropped_parts(
    catalog: Catalog, surveyed: dict[int, ImageInfo], config: DataConfig
) -> None:
    """Say which pages and bands the loader leaves out, by the image that has the most."""
    row = max(surveyed, key=lambda row: surveyed[row].pages)
    if (pages := surveyed[row].pages) > 1:
        message = (
            f"Some images have several pages or frames, and only the first is used: "
            f"{catalog.items[row].name} loses {pages - 1:,} of its {pages:,}."
        )
        if config.channel_axis is None and ".tif" in catalog.items[row].name.lower():
            message += (
                " If a TIFF's pages are bands, data.bands=all reads them all. If it holds colours, "
                "set data.channel_axis=0 for its pages, or -1 for its array's last axis."
            )
        doubt(message)
    odd = [row for row, image in surveyed.items() if image.bands not in (1, 3)]
    if odd and not config.bands:
        row = max(odd, key=lambda row: surveyed[row].bands)
        image = surveyed[row]
        used = "first three are" if image.bands > 3 else "first is"
        message = (
            f"Some images have {image.bands:,} bands (channels, or pages of a channel each), and "
            f"only the {used} used: {catalog.items[row].name} is {image.height}x{image.width} with "
            f"{image.bands:,} bands. To read them all, set data.bands=all, or list some."
        )
        if config.channel_axis is None:
            message += " If another axis holds the channels, set data.channel_axis."
        doubt(message)


def _warn_of_signals(height: int, width: int, deep: bool) -> None:
    """Notice arrays such as [12 leads, 1000 samples], which resizing would blend into a smear."""
    elongation = max(height, width) / min(height, width)
    if elongation >= (_DEEP_SIGNAL_ELONGATION if deep else _SIGNAL_ELONGATION):
        doubt(
            f"The images are {height}x{width}, so they look like signals, such as an ECG's leads "
            "over time. capsctl resizes them as pictures, which blends their channels and samples. "
            "Use the preset `signals`, or if they are pictures, set data.input=images."
        )


def with_value_range(
    spec: DataSpec, catalog: Catalog, training: Sequence[int], reader: Reader = NEWEST_READER
) -> DataSpec:
    """Add black and white, from the training images that are not 8-bit, unless they were given."""
    if spec.value_range or not spec.deep:
        return spec
    deep = {row: image for row, image in survey(catalog, reader, training).items() if image.deep}
    if not deep:
        return spec

    def arrays() -> Iterator[np.ndarray]:
        for row in _spread(list(deep), _IMAGES_FOR_THE_RANGE):
            with suppress(UserError):
                yield stored_values(catalog.image(row), reader)

    value_range = _shared_window(list(deep.values())) or find_range(arrays())
    return spec.model_copy(update={"value_range": value_range})


def _shared_window(images: list[ImageInfo]) -> Range | None:
    """Give the linear window that all these images have, as that is what they are scaled by."""
    window = images[0].window
    if window and window.curve is None and all(image.window == window for image in images):
        return float(window.black), float(window.white)
    return None
