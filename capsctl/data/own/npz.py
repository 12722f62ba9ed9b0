"""NPZ files: MedMNIST's `train_images`, Keras's `x_train`, or just `images` and `labels`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.bands.sets import read_set
from capsctl.data.own.catalog import SPLIT_NAMES, ArrayCatalog, Catalog, Item
from capsctl.data.own.doubts import doubt
from capsctl.data.own.flags import Labels
from capsctl.data.own.label_cells import array_as_text
from capsctl.data.own.targets import targets_for
from capsctl.data.readers.arrays import is_array_file
from capsctl.data.readers.arrays import read_arrays as read_arrays
from capsctl.data.readers.cubes import bands_last
from capsctl.errors import UserError, some_of


class _ArrayNames(NamedTuple):
    """What the arrays of one split are called."""

    split: str | None
    images: str
    labels: str
    groups: str


def _layouts(word: str) -> list[_ArrayNames]:
    """List the names that the arrays may have, if the samples are called `word`."""
    splits = SPLIT_NAMES.items()
    return [
        _ArrayNames(None, word, "labels", "groups"),
        _ArrayNames(None, "x", "y", "groups"),
        *(_ArrayNames(s, f"{w}_{word}", f"{w}_labels", f"{w}_groups") for w, s in splits),
        *(_ArrayNames(s, f"x_{w}", f"y_{w}", f"groups_{w}") for w, s in splits),
    ]


_OTHER_NAMES_OF_LABELS = ("targets", "values")


def holds_arrays(path: Path, config: DataConfig) -> bool:
    """Tell an NPZ, or with `data.bands` any file of arrays, by its suffix."""
    return is_array_file(path) if config.bands else path.suffix.lower() == ".npz"


def arrays_in(path: Path, config: DataConfig) -> dict[str, np.ndarray]:
    """Read such a file's arrays, by their names."""
    return read_set(path, config) if config.bands else read_arrays(path)


def read_npz(path: Path, config: DataConfig, labelled: bool = True) -> Catalog:
    return array_catalog(arrays_in(path, config), path, labelled, config)


def array_catalog(
    content: dict[str, np.ndarray],
    path: Path,
    labelled: bool = True,
    config: DataConfig | None = None,
    word: str = "images",
    arrange: Callable[[np.ndarray, str, DataConfig], np.ndarray] | None = None,
) -> Catalog:
    """List the images in named arrays. `path` is their file, or only a name for messages.

    Samples that are no images have their own `word`, and their own way to `arrange` their axes.
    """
    arrange = arrange or _as_images
    config = config or DataConfig()
    names_key = "classes" if "classes" in content else "class_names"
    listed = content.get(names_key, np.empty(0))
    names = array_as_text(listed, listed.size, f"{path}: the list of classes")
    catalog, used, notes = ArrayCatalog(path, path.parent, []), {names_key}, []
    catalog.may_have_alpha = not config.bands
    for keys in _layouts(word):
        if keys.images not in content:
            continue
        images = arrange(content[keys.images], f"{path}: '{keys.images}'", config)
        count, labels_key = len(images), _labels_key(keys, content)
        used |= {keys.images, labels_key, keys.groups}
        labels = Labels([()] * count)
        if labelled:
            if labels_key not in content:
                raise UserError(
                    f"{path} has '{keys.images}' but no '{labels_key}'. From Python, the data "
                    "should be (images, labels). Only model.name=scae learns without labels."
                )
            place = f"{path}: '{labels_key}'"
            labels = targets_for(config).from_array(content[labels_key], count, place, names)
            catalog.label_column = labels_key
        groups: list[str] | list[None] = [None] * count
        if keys.groups in content:
            groups = array_as_text(content[keys.groups], count, f"{path}: '{keys.groups}'")
        uncertain = labels.uncertain or [()] * count
        catalog.items += [
            Item(f"{keys.images}[{row}]", labels.rows[row], keys.split, groups[row], uncertain[row])
            for row in range(count)
        ]
        catalog.arrays += list(images)
        if catalog.target_names and catalog.target_names != list(labels.target_names):
            raise UserError(f"{path}: its splits have different numbers of targets an image.")
        catalog.class_names = list(labels.class_names)
        catalog.target_names = list(labels.target_names)
        if labels.note:
            notes.append(f"in '{labels_key}', {labels.note}")
    if not catalog.items:
        has_signals = any(name.endswith("signals") for name in content)
        advice = " For signals, use the preset `signals`." if has_signals else ""
        raise UserError(
            f"{path} has the arrays {some_of(content) or '(none)'}. It needs '{word}' and "
            f"'labels', 'train_{word}' and 'train_labels', or 'x_train' and 'y_train'.{advice}"
        )
    catalog.notes = [
        f"the arrays {some_of((name for name in content if name in used), 12)}",
        *notes,
    ]
    if labelled and (ignored := [name for name in content if name not in used]):
        doubt(
            f"{path.name}: the arrays {some_of(ignored)} are ignored. To keep patients or the like "
            f"in one split, call their array 'groups'; for splits, 'test_{word}' and so on."
        )
    return catalog


def _labels_key(keys: _ArrayNames, content: dict[str, np.ndarray]) -> str:
    """Return the name of a split's labels, which may have `targets` or `values` for `labels`."""
    names = [keys.labels, *(keys.labels.replace("labels", word) for word in _OTHER_NAMES_OF_LABELS)]
    return next((name for name in names if name in content), keys.labels)


def _as_images(array: np.ndarray, place: str, config: DataConfig) -> np.ndarray:
    """Arrange an array of images as [N,H,W,C]."""
    channel_axis = config.channel_axis
    if array.ndim > 4:
        raise UserError(
            f"{place} is an array of {list(array.shape)}, and should be [N,H,W], [N,H,W,C] or "
            "[N,C,H,W]: capsctl takes no video and no whole volumes as one sample."
        )
    if array.ndim == 2:
        raise UserError(
            f"{place} should be [N,H,W] or the like. For [N,L], use the preset `signals`."
        )
    if config.bands:
        return bands_last(array, place, channel_axis, is_set=True)
    is_told = array.ndim == 4 and channel_axis is not None
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and channel_axis is not None:
        if channel_axis % 4 == 0:
            raise UserError(f"{place}: axis 0 counts the images, so it is no data.channel_axis.")
        array = np.moveaxis(array, channel_axis, -1)
    elif array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or not array.size or not (is_told or array.shape[3] in (1, 3, 4)):
        raise UserError(
            f"{place} should be [N,H,W], [N,H,W,C] or [N,C,H,W] with 1, 3 or 4 channels. "
            "For another number, set data.bands=all, and data.channel_axis if that is unclear."
        )
    if array.dtype.kind not in "buif":
        raise UserError(f"{place} should hold numbers.")
    return array
