"""Lists a scene's labelled pixels as a catalog, so that their labels are read as any others are."""

from dataclasses import dataclass, field

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.bands.spec import SceneSpec
from capsctl.data.own.catalog import Catalog, Item
from capsctl.data.own.contents import digest_of
from capsctl.data.own.doubts import doubt
from capsctl.data.own.reading import apply_keys
from capsctl.data.own.targets import targets_for
from capsctl.data.scenes.files import LabelledScene, LabelMap
from capsctl.errors import UserError, counted


@dataclass(kw_only=True)
class PixelCatalog(Catalog):
    """A list of N pixels of one scene."""

    size: tuple[int, ...]  # of the scene
    places: np.ndarray = field(repr=False)  # [N], counted row by row
    values: np.ndarray = field(repr=False)  # [N], as the label map has them

    @property
    def has_files(self) -> bool:
        return False

    def place(self, name: str) -> str:
        return f"{self.source}:{name}"

    def _keep(self, rows: list[int]) -> None:
        super()._keep(rows)
        self.places, self.values = self.places[rows], self.values[rows]


def _unlabelled_value(config: DataConfig) -> float:
    """Give the value of pixels without a label. Among measurements, 0 is one like any other."""
    if config.scene.unlabelled is not None:
        return config.scene.unlabelled
    return np.nan if config.task == "regression" else 0


def _is_labelled(labels: LabelMap, config: DataConfig) -> np.ndarray:
    return ~np.isnan(labels.values) & (labels.values != _unlabelled_value(config))


def list_pixels(scene: LabelledScene, has_data: np.ndarray, config: DataConfig) -> PixelCatalog:
    """List the pixels that have both a label and data. Those of a test map are marked for it."""
    values, is_labelled = scene.labels.values, _is_labelled(scene.labels, config)
    is_test = np.zeros_like(is_labelled)
    if scene.test_labels is not None:
        is_test = _is_labelled(scene.test_labels, config)
        values = np.where(is_test, scene.test_labels.values, values)
        is_labelled |= is_test
    if missing := int((is_labelled & ~has_data).sum()):
        doubt(
            f"{counted(missing, 'labelled pixel is', 'labelled pixels are')} left out, as the "
            "scene has NaN or a no-data value there."
        )
    places = np.flatnonzero(is_labelled & has_data)
    if not len(places):
        raise UserError(f"{scene.labels.place} labels no pixel. See data.scene.unlabelled.")
    values = values.ravel()[places]
    values = values.astype(np.uint8) if values.dtype == bool else values

    # A list of names has one for each number from 0, unless it leaves out the unlabelled 0.
    names = scene.class_names
    if names and config.task != "regression" and len(names) == values.max() and values.min() > 0:
        names = ["unlabelled", *names]
    labels = targets_for(config).from_array(values, len(values), scene.labels.place, names)
    width = has_data.shape[1]
    items = [
        Item(f"pixel[{place // width},{place % width}]", row, "test" if tests else None)
        for place, row, tests in zip(
            places.tolist(), labels.rows, is_test.ravel()[places].tolist(), strict=True
        )
    ]
    catalog = PixelCatalog(
        scene.path,
        scene.path.parent,
        items,
        [_layout(scene, len(places), config)],
        class_names=list(labels.class_names),
        target_names=list(labels.target_names),
        size=has_data.shape,
        places=places,
        values=values,
    )
    apply_keys(catalog, config)
    return catalog


def _layout(scene: LabelledScene, count: int, config: DataConfig) -> str:
    """Say what was taken for the scene, and what for its labels."""
    height, width, bands = scene.cube.shape
    maps = scene.labels.place
    if scene.test_labels is not None:
        maps += f", and for testing in {scene.test_labels.place}"
    return (
        f"the scene {scene.path.name}, {height}x{width} with {counted(bands, 'band')}; "
        f"{count:,} labels in {maps}, where {_unlabelled_value(config):g} means none"
    )


def labels_digest(config: DataConfig) -> int:
    """Hash `data.scene.labels`, as a spec must not hold a path of this computer."""
    return digest_of(ascii(config.scene.labels).encode())


def scene_spec(catalog: PixelCatalog, config: DataConfig) -> SceneSpec:
    """Note each class's value in the label map. Merged classes take the lowest of theirs."""
    digest = labels_digest(config)
    if config.task == "regression":
        return SceneSpec(labels_digest=digest)
    lowest: dict[str, float] = {}
    for item, value in zip(catalog.items, catalog.values.tolist(), strict=True):
        lowest[item.labels[0]] = min(value, lowest.get(item.labels[0], value))
    values = tuple(lowest[name] for name in catalog.classes())
    return SceneSpec(values=values, unlabelled=_unlabelled_value(config), labels_digest=digest)
