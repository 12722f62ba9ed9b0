"""What a look at a new run's images tells of their bands: how many there are, and their ranges."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import DataConfig
from capsctl.data.bands import scales
from capsctl.data.image_readers import BandReader
from capsctl.data.own.catalog import Catalog
from capsctl.data.own.doubts import doubt
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError

_IMAGES_MEASURED = 1000


def with_bands(spec: DataSpec, counts: Iterable[int], config: DataConfig) -> DataSpec:
    """Make a spec one of bands. `counts` are the numbers of bands in some of the images."""
    bands = scales.choose_bands(statistics.mode(counts), config)
    channels = len(bands.numbers)
    unmeasured = {"mean": (0.0,) * channels, "std": (1.0,) * channels}
    one_scale_for_all = {"value_range": None, "deep": False, "windowed": False}
    facts = {"bands": bands, "channels": channels, **unmeasured, **one_scale_for_all}
    return spec.model_copy(update=facts)


def with_measured_ranges(spec: DataSpec, training: Iterable[np.ndarray]) -> DataSpec:
    """Add each band's range from training values [...,C], unless `data.value_range` gave one."""
    assert spec.bands is not None
    if spec.bands.ranges:
        return spec
    bands = scales.with_ranges(spec.bands, training)
    if warning := scales.constant_bands_warning(bands):
        doubt(warning)
    return spec.model_copy(update={"bands": bands})


def with_band_ranges(
    spec: DataSpec, catalog: Catalog, training: Sequence[int], config: DataConfig
) -> DataSpec:
    """Add each band's range, from images all over these rows of the catalog."""
    assert spec.bands is not None
    bands, reader = spec.bands, BandReader.of(config, spec.bands.count)
    rows = training[:: divide_rounding_up(len(training), _IMAGES_MEASURED)]

    def read(row: int) -> np.ndarray:
        place = catalog.place(catalog.items[row].name)
        return scales.finite_bands(reader.cube(catalog.image(row)), bands, place)

    def readable() -> Iterator[np.ndarray]:
        has_any = False
        for row in rows:
            with suppress(UserError):  # it is listed with the others when all are decoded
                yield read(row)
                has_any = True
        if not has_any:
            read(rows[0])  # which raises the reason

    return with_measured_ranges(spec, readable())
