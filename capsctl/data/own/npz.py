"""NPZ files: MedMNIST's `train_images`, Keras's `x_train`, or just `images` and `labels`."""

import math
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from capsctl.data.images import to_8_bits
from capsctl.data.own.catalog import SPLIT_NAMES, Catalog, Item, stamp_files
from capsctl.errors import UserError, some_of
from capsctl.files import check_unpacked_size, reading

_LAYOUTS: list[tuple[str | None, str, str, str]] = [  # split, then images, labels and groups
    (None, "images", "labels", "groups"),
    (None, "x", "y", "groups"),
    *((split, f"{w}_images", f"{w}_labels", f"{w}_groups") for w, split in SPLIT_NAMES.items()),
    *((split, f"x_{w}", f"y_{w}", f"groups_{w}") for w, split in SPLIT_NAMES.items()),
]


@dataclass
class ArrayCatalog(Catalog):
    """Images in arrays."""

    arrays: list[np.ndarray]  # [H,W,C] for each item
    value_range: tuple[float, float]
    class_names: list[str]

    def image(self, index: int) -> Image.Image:
        pixels = to_8_bits(self.arrays[index], self.value_range)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)

    def stamp(self) -> str:
        return stamp_files(str(self.folder), [self.source.name]) if self.source.is_file() else ""

    def class_order(self, labels: Iterable[str]) -> tuple[str, ...]:
        present = set(labels)
        named = tuple(name for name in dict.fromkeys(self.class_names) if name in present)
        return named or super().class_order(present)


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
    if array.dtype.kind not in "buif" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise UserError(f"{place} should hold finite numbers.")
    return array


def _as_text(array: np.ndarray, count: int, place: str) -> list[str]:
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "buif":
        if not ((array != 0).sum(1) == 1).all():
            raise UserError(
                f"{place} gives an image several labels or none. Each needs exactly one."
            )
        array = array.argmax(1)
    if array.size != count:
        raise UserError(f"{place} has {array.size:,} entries for {count:,} images.")
    if array.dtype.kind == "f":
        if not np.isfinite(array).all() or (array % 1).any():
            raise UserError(f"{place} should hold whole numbers or text.")
        array = array.astype(np.int64)
    values = array.ravel().tolist()
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]


def read_npz(path: Path) -> Catalog:
    return array_catalog(_read_arrays(path), path)


def array_catalog(content: dict[str, np.ndarray], path: Path) -> Catalog:
    """`path` is the file that the arrays came from, or only a name for messages."""
    listed = content.get("classes", content.get("class_names", np.empty(0)))
    class_names = _as_text(listed.ravel(), listed.size, f"{path}: the list of classes")
    by_number = {str(number): name for number, name in enumerate(class_names)}
    items: list[Item] = []
    stacks = []
    for split, images_key, labels_key, groups_key in _LAYOUTS:
        if images_key not in content:
            continue
        if labels_key not in content:
            raise UserError(f"{path} has '{images_key}' but no '{labels_key}'.")
        stacks.append(_as_images(content[images_key], f"{path}: '{images_key}'"))
        count = len(stacks[-1])
        labels = _as_text(content[labels_key], count, f"{path}: '{labels_key}'")
        if class_names and content[labels_key].dtype.kind not in "SU":
            if unknown := set(labels) - set(by_number):
                raise UserError(f"{path}: the list of classes has no number {some_of(unknown)}.")
            labels = [by_number[label] for label in labels]
        groups: list[str] | list[None] = [None] * count
        if groups_key in content:
            groups = _as_text(content[groups_key], count, f"{path}: '{groups_key}'")
        items += [Item(f"{images_key}[{i}]", labels[i], split, groups[i]) for i in range(count)]
    if not items:
        raise UserError(
            f"{path} has the arrays {some_of(content) or '(none)'}. It needs 'images' and "
            "'labels', 'train_images' and 'train_labels', or 'x_train' and 'y_train'."
        )
    value_range = (min(float(s.min()) for s in stacks), max(float(s.max()) for s in stacks))
    arrays = [image for stack in stacks for image in stack]
    return ArrayCatalog(path, path.parent, items, arrays, value_range, class_names)
