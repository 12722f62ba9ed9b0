"""NPZ files: MedMNIST's `train_images`, Keras's `x_train`, or just `images` and `labels`."""

import logging
import math
import zipfile
from pathlib import Path

import numpy as np

from capsctl.data.own.catalog import SPLIT_NAMES, ArrayCatalog, Catalog, Item, composed
from capsctl.errors import UserError, some_of
from capsctl.files import check_unpacked_size, reading

log = logging.getLogger(__name__)

_LAYOUTS: list[tuple[str | None, str, str, str]] = [  # split, then images, labels and groups
    (None, "images", "labels", "groups"),
    (None, "x", "y", "groups"),
    *((split, f"{w}_images", f"{w}_labels", f"{w}_groups") for w, split in SPLIT_NAMES.items()),
    *((split, f"x_{w}", f"y_{w}", f"groups_{w}") for w, split in SPLIT_NAMES.items()),
]


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with reading(path, "an NPZ file"), zipfile.ZipFile(path) as archive:
        check_unpacked_size(archive, path)
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(file)
                if dtype.hasobject:
                    raise ValueError(
                        f"'{name}' holds pickled objects. Save numbers or text instead"
                    )
                if math.prod(shape) * dtype.itemsize > member.file_size:
                    raise ValueError(f"'{name}' is shorter than its header says")
                file.seek(0)
                arrays[name.lower()] = np.lib.format.read_array(file, allow_pickle=False)
    return arrays


def _as_images(array: np.ndarray, place: str) -> np.ndarray:
    """-> [N,H,W,C]."""
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[3] not in (1, 3, 4):
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4) or not array.size:
        raise UserError(
            f"{place} should be [N,H,W], [N,H,W,C] or [N,C,H,W] with 1, 3 or 4 channels."
        )
    if array.dtype.kind not in "buif":
        raise UserError(f"{place} should hold numbers.")
    return array


def _as_text(array: np.ndarray, count: int, place: str) -> list[str]:
    if array.size != count:
        raise UserError(f"{place} has {array.size:,} entries for {count:,} images.")
    if array.dtype.kind == "f":
        if not np.isfinite(array).all() or (array % 1).any():
            raise UserError(f"{place} should hold whole numbers or text.")
        array = array.astype(np.int64)
    values = array.ravel().tolist()
    return [
        composed(v.decode(errors="replace") if isinstance(v, bytes) else str(v)) for v in values
    ]


def _as_labels(array: np.ndarray, count: int, place: str) -> list[tuple[str, ...]]:
    """One for each image; or rows of 0 and 1; or rows of numbers or names, padded with -1 or ''."""
    if array.ndim != 2 or array.shape[1] == 1 or len(array) != count:
        return [(label,) for label in _as_text(array, count, place)]
    if array.dtype.kind in "buif" and (
        np.isin(array, (0, 1)).all() or ((array != 0).sum(1) == 1).all()
    ):
        return [tuple(map(str, row.nonzero()[0])) for row in array]
    rows = (_as_text(row, len(row), place) for row in array)
    return [tuple(dict.fromkeys(label for label in row if label not in ("-1", ""))) for row in rows]


def read_npz(path: Path, labelled: bool = True) -> Catalog:
    return array_catalog(_read_arrays(path), path, labelled)


def array_catalog(content: dict[str, np.ndarray], path: Path, labelled: bool = True) -> Catalog:
    """`path` is the file that the arrays came from, or only a name for messages."""
    names_key = "classes" if "classes" in content else "class_names"
    listed = content.get(names_key, np.empty(0))
    class_names = _as_text(listed.ravel(), listed.size, f"{path}: the list of classes")
    by_number = {str(number): name for number, name in enumerate(class_names)}
    catalog, used = ArrayCatalog(path, path.parent, [], class_names=class_names), {names_key}
    for split, images_key, labels_key, groups_key in _LAYOUTS:
        if images_key not in content:
            continue
        if labelled and labels_key not in content:
            raise UserError(f"{path} has '{images_key}' but no '{labels_key}'.")
        used |= {images_key, labels_key, groups_key}
        images = _as_images(content[images_key], f"{path}: '{images_key}'")
        count = len(images)
        labels: list[tuple[str, ...]] = [()] * count
        if labelled:
            labels = _as_labels(content[labels_key], count, f"{path}: '{labels_key}'")
        if labelled and class_names and content[labels_key].dtype.kind not in "SU":
            if unknown := {label for row in labels for label in row} - set(by_number):
                raise UserError(f"{path}: the list of classes has no number {some_of(unknown)}.")
            labels = [tuple(by_number[label] for label in row) for row in labels]
        groups: list[str] | list[None] = [None] * count
        if groups_key in content:
            groups = _as_text(content[groups_key], count, f"{path}: '{groups_key}'")
        catalog.items += [
            Item(f"{images_key}[{i}]", labels[i], split, groups[i]) for i in range(count)
        ]
        catalog.arrays += list(images)
    if not catalog.items:
        raise UserError(
            f"{path} has the arrays {some_of(content) or '(none)'}. It needs 'images' and "
            "'labels', 'train_images' and 'train_labels', or 'x_train' and 'y_train'."
        )
    catalog.notes = [f"the arrays {some_of((name for name in content if name in used), 12)}"]
    if labelled and (ignored := [name for name in content if name not in used]):
        log.warning(
            f"{path}: the arrays {some_of(ignored)} are ignored. To keep patients or the like on "
            "one side of a split, call their array 'groups'; for splits, 'test_images' and so on."
        )
    return catalog
