"""Data that a program holds, as the arrays of an NPZ file."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from capsctl.data.images import ImageFormat
from capsctl.data.own.catalog import SPLIT_NAMES, Catalog
from capsctl.data.own.npz import array_catalog
from capsctl.errors import UserError, suggest

_FORMS = "(images, labels), a torch Dataset of such pairs, or a dict of either for each split"


def as_arrays(data: Any) -> dict[str, np.ndarray]:
    """`data` is one of `_FORMS`. A Dataset's `classes`, or a dict's, name the labels' numbers."""
    parts = dict(data) if isinstance(data, Mapping) else {"": data}
    arrays, classes = {}, parts.pop("classes", None)
    for name, part in parts.items():
        if name and name not in SPLIT_NAMES:
            raise UserError(f"The data has a split '{name}'. {suggest(str(name), SPLIT_NAMES)}")
        images, labels = _pair(part)
        prefix = f"{name}_" if name else ""
        arrays[f"{prefix}images"], arrays[f"{prefix}labels"] = _stacked(images), _labels(labels)
        while isinstance(part, torch.utils.data.Subset):
            part = part.dataset
        classes = getattr(part, "classes", None) if classes is None else classes
    return arrays if classes is None else arrays | {"classes": np.array(classes, str)}


def _pair(part: Any) -> tuple[Any, Any]:
    if isinstance(part, tuple | list) and len(part) == 2:
        return part[0], part[1]
    if not hasattr(part, "__getitem__") or isinstance(part, np.ndarray | torch.Tensor):
        raise UserError(f"The data should be {_FORMS}, not {type(part).__name__}.")
    is_stream = isinstance(part, torch.utils.data.IterableDataset)
    samples = list(part) if is_stream else [part[index] for index in range(len(part))]
    if not samples or not all(isinstance(s, tuple | list) and len(s) >= 2 for s in samples):
        raise UserError("The Dataset should give (image, label) pairs, and at least one.")
    return [sample[0] for sample in samples], [sample[1] for sample in samples]


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Image.Image) and not value.mode.startswith(("I", "F")):
        channels = 1 if value.mode in ("1", "L", "LA") else 3
        return ImageFormat(channels, value.size[::-1]).pixels(value).transpose(1, 2, 0)
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def _labels(labels: Any) -> np.ndarray:
    array = np.array([_array(label) for label in labels])
    return array.astype(str) if array.dtype.hasobject else array


def _stacked(images: Any) -> np.ndarray:
    if isinstance(images, np.ndarray | torch.Tensor):
        return _array(images)
    arrays = [_array(image) for image in images]
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    if not arrays or not all(isinstance(image, Image.Image) for image in images):
        raise UserError("Arrays of images need one shape. Resize them, or give PIL images.")
    height, width = (statistics.median_low(a.shape[axis] for a in arrays) for axis in (0, 1))
    common = ImageFormat(max(np.atleast_3d(a).shape[2] for a in arrays), (height, width))
    return np.stack([common.pixels(image).transpose(1, 2, 0) for image in images])


def as_catalog(data: Any, classes: Sequence[str]) -> Catalog:
    """For a trained model, whose `classes` name the labels' numbers if nothing else does."""
    arrays = as_arrays(data)
    labels = [array for name, array in arrays.items() if name.endswith("labels")]
    if not all(array.ndim == 1 and set(map(str, array)) <= set(classes) for array in labels):
        arrays.setdefault("classes", np.array(classes))
    return array_catalog(arrays, Path("arrays"))
