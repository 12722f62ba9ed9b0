"""Data that a program holds, turned into the arrays of an NPZ file."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from capsctl.config.data import DataConfig, ListsConfig
from capsctl.data.images import ImageFormat
from capsctl.data.own.catalog import SPLIT_NAMES, Catalog
from capsctl.data.own.label_cells import array_as_classes
from capsctl.data.own.npz import array_catalog
from capsctl.data.own.numbers import plain_number
from capsctl.data.own.reading import apply_keys
from capsctl.data.own.targets import targets_for
from capsctl.errors import UserError, counted, some_of, suggest

_FORMS = "(images, labels), a torch Dataset of such pairs, or a dict of either for each split"


class InMemory(NamedTuple):
    """Data in one of `_FORMS`, for a trained model to be tested on."""

    content: Any


def as_arrays(
    data: Any, word: str = "images", stack: Callable[[Any], np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """Name the arrays of data in one of `_FORMS`. For clustering, the labels may be left out.

    A Dataset's `classes`, or a dict's, name the labels' numbers. Samples that are no images have
    their own `word`, and their own way to `stack` them.
    """
    parts = dict(data) if isinstance(data, Mapping) else {"": data}
    arrays, classes = {}, parts.pop("classes", None)
    for name, part in parts.items():
        if name and name not in SPLIT_NAMES:
            raise UserError(f"The data has a split '{name}'. {suggest(str(name), SPLIT_NAMES)}")
        images, labels = _images_and_labels(part)
        prefix = f"{name}_" if name else ""
        arrays[prefix + word] = (stack or _stacked)(images)
        if labels is not None:
            arrays[f"{prefix}labels"] = _label_array(labels, f"The {name or 'data'}'s labels")
        while isinstance(part, torch.utils.data.Subset):
            part = part.dataset
        if classes is None:
            classes = getattr(part, "classes", None)
    if classes is not None:
        arrays["classes"] = np.array(classes, str)
    return arrays


def _images_and_labels(part: Any) -> tuple[Any, Any]:
    """Take one split apart. Its labels are None if it has none."""
    if isinstance(part, np.ndarray | torch.Tensor):
        return part, None
    if isinstance(part, tuple) and len(part) == 1:
        return part[0], None
    if isinstance(part, tuple | list) and len(part) == 2:
        return part[0], part[1]
    if isinstance(part, torch.utils.data.IterableDataset):
        samples = list(part)
    elif hasattr(part, "__getitem__") and hasattr(part, "__len__") and not isinstance(part, str):
        samples = [part[index] for index in range(len(part))]
    else:
        raise UserError(f"The data should be {_FORMS}, not {type(part).__name__}.")
    samples = [sample if isinstance(sample, tuple | list) else (sample,) for sample in samples]
    is_image = (isinstance(s[0], np.ndarray | torch.Tensor | Image.Image) for s in samples if s)
    if samples and all(len(sample) >= 2 for sample in samples):
        return [sample[0] for sample in samples], [sample[1] for sample in samples]
    if samples and all(len(sample) == 1 for sample in samples) and all(is_image):
        return [sample[0] for sample in samples], None
    raise UserError("The Dataset should give (image, label) pairs, and at least one.")


def _as_array(value: Any) -> np.ndarray:
    """Convert a PIL image, a tensor, or whatever NumPy takes."""
    if isinstance(value, Image.Image) and not value.mode.startswith(("I", "F")):
        channels = 1 if value.mode in ("1", "L", "LA") else 3
        return ImageFormat(channels, value.size[::-1]).pixels(value).transpose(1, 2, 0)
    if isinstance(value, torch.Tensor):
        is_unknown_to_numpy = value.is_floating_point() and value.element_size() < 4  # bfloat16
        if is_unknown_to_numpy and value.dtype != torch.float16:
            value = value.float()
        return value.detach().cpu().numpy()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise UserError(f"The data holds a {type(value).__name__} that makes no array.") from error


def _label_array(labels: Any, title: str) -> np.ndarray:
    """Stack the labels. Lists of different lengths become one row for each image."""
    if isinstance(labels, str) or not np.iterable(labels):
        raise UserError(f"{title} should have an entry for each image, not be {labels!r:.40}.")
    if hasattr(labels, "to_numpy"):  # a DataFrame would give its columns' names
        labels = labels.to_numpy()
    rows = [_as_array(label) for label in labels]
    rows = [_as_array(row.tolist()) if row.dtype.hasobject else row for row in rows]
    has_text = any(row.dtype.kind in "SU" for row in rows)
    if missing := [n for n, row in enumerate(rows) if _is_missing(row, has_text)]:
        raise UserError(
            f"{title} are missing for {counted(len(missing), 'image')}, in the rows "
            f"{some_of(missing, 10)}. "
            "Leave those images out. With data.multi_label, an image without labels has []."
        )
    is_ragged = len({row.shape for row in rows}) > 1 or any(isinstance(s, set) for s in labels)
    array = _from_lists([row.ravel() for row in rows], has_text) if is_ragged else np.array(rows)
    return array.astype(str) if array.dtype.hasobject else array


def _is_missing(row: np.ndarray, among_text: bool) -> bool:
    """Say whether a label is None, or the NaN that pandas puts among text."""
    if row.dtype.hasobject:
        return any(value is None or str(value) == "<NA>" for value in row.ravel())
    return among_text and row.dtype.kind == "f" and bool(np.isnan(row).any())


def _from_lists(rows: list[np.ndarray], has_text: bool) -> np.ndarray:
    """Turn each image's list of classes into a multi-hot row, or for names a row padded with ''."""
    if has_text:
        width = max(2, *map(len, rows))
        return np.array([[*map(str, row), *[""] * (width - len(row))] for row in rows])
    numbers = np.concatenate(rows).astype(float)
    if not ((numbers >= 0) & (numbers < 100_000) & (numbers == numbers.round())).all():
        raise UserError(
            "Lists of labels of different lengths should hold names, or classes' numbers from 0. "
            "For regression, every image needs the same number of values."
        )
    multi_hot = np.zeros((len(rows), max(2, int(numbers.max(initial=0)) + 1)), np.uint8)
    for marks, row in zip(multi_hot, rows, strict=True):
        marks[row.astype(int)] = 1
    return multi_hot


def _stacked(images: Any) -> np.ndarray:
    """Stack images into one array. PIL images of several sizes are resized to their median."""
    if isinstance(images, np.ndarray | torch.Tensor) and images.dtype != object:
        return _as_array(images)
    if not np.iterable(images):
        raise UserError(f"The images should be an array or a list, not {type(images).__name__}.")
    arrays = [_as_array(image) for image in images]
    if any(array.dtype.kind not in "buif" for array in arrays):
        raise UserError("Images should be arrays of numbers or PIL images. For files, give a path.")
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    if not arrays or not all(isinstance(image, Image.Image) for image in images):
        raise UserError("Arrays of images need one shape. Resize them, or give PIL images.")
    height, width = (statistics.median_low(a.shape[axis] for a in arrays) for axis in (0, 1))
    common = ImageFormat(max(np.atleast_3d(a).shape[2] for a in arrays), (height, width))
    return np.stack([common.pixels(image).transpose(1, 2, 0) for image in images])


def as_catalog(data: Any, classes: Sequence[str], config: DataConfig | None = None) -> Catalog:
    """List data for a trained model, whose `classes` name the labels' numbers if nothing else does.

    `config` is the run's, which says how labels are read.
    """
    about_files = {"pattern": None, "exclude": None, "lists": ListsConfig(), "resplit": False}
    config = (config or DataConfig()).model_copy(update=about_files)
    arrays = arrays_to_test(as_arrays(data), classes, config)
    has_labels = any(name.endswith("labels") for name in arrays)
    labelled = has_labels or targets_for(config).learns_from_labels
    catalog = array_catalog(arrays, Path("arrays"), labelled, config)
    apply_keys(catalog, config, labelled)
    return catalog


def arrays_to_test(
    arrays: dict[str, np.ndarray], classes: Sequence[str], config: DataConfig
) -> dict[str, np.ndarray]:
    """Add a trained model's `classes` to the arrays, unless their labels are its names already."""
    labels = [array for name, array in arrays.items() if name.endswith("labels")]
    known = {*classes, *map(plain_number, config.label_map or ())}
    names = {name for array in labels for name in array_as_classes(array, array.size, "labels")}
    if not (names <= known and all(array.ndim == 1 for array in labels)):
        arrays.setdefault("classes", np.array(classes))
    return arrays
