"""Lists the shapes in a folder or in arrays, with their splits and any labels."""

from itertools import takewhile
from pathlib import Path

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.clouds.files import SUFFIXES, is_one_shape, read_npy
from capsctl.data.image_files import all_files, count_by_suffix
from capsctl.data.own.catalog import SPLIT_NAMES, ArrayCatalog, Catalog, Item, composed
from capsctl.data.own.doubts import doubt
from capsctl.data.own.label_cells import array_as_text
from capsctl.data.own.npz import read_arrays
from capsctl.data.own.targets import targets_for
from capsctl.errors import UserError, some_of

# What the arrays of shapes, labels and groups may be called, less the word for their split.
_ROLES = {
    **dict.fromkeys(["points", "clouds", "voxels", "images", "data", "x"], "shapes"),
    **dict.fromkeys(["labels", "label", "targets", "y"], "labels"),
    "groups": "groups",
}


def list_shapes(path: Path, config: DataConfig) -> Catalog:
    """List what a folder, an NPZ, an NPY or a single shape's file holds."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a folder of shapes, an NPZ or an NPY.")
    if path.is_dir():
        return _list_folder(path)
    if path.suffix.lower() == ".npz":
        return list_arrays(read_arrays(path), path, config)
    if path.suffix.lower() == ".npy" and not is_one_shape(array := read_npy(path)):
        return list_arrays({"points": array}, path, config)
    return Catalog(path, path.parent, [Item(path.name, ())])


def source_of(catalog: Catalog, row: int) -> Path | np.ndarray:
    """Give the file or the array that holds one of a catalog's shapes."""
    if isinstance(catalog, ArrayCatalog):
        return catalog.arrays[row]
    return catalog.folder / catalog.items[row].name


def _list_folder(folder: Path) -> Catalog:
    """Take splits and classes from the folders, as in train/chair/1.off or chair/train/1.off."""
    files = list(all_files(folder))
    names = [name for name in files if name.lower().endswith(SUFFIXES)]
    others = sorted(set(files) - set(names))
    if not names:
        holds = f", only {count_by_suffix(others)}" if others else ""
        raise UserError(f"{folder} holds no shapes{holds}. Theirs end in {', '.join(SUFFIXES)}.")

    places = [name.split("/")[:-1] for name in names]
    splits = [next(filter(None, (SPLIT_NAMES.get(f.lower()) for f in p)), None) for p in places]
    if len(set(splits) - {None}) > 1:
        places = [[f for f in place if f.lower() not in SPLIT_NAMES] for place in places]
    else:  # a lone folder called "train" may be a class, as among vehicles
        splits = [None] * len(names)
    levels = zip(*places, strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))  # of mere wrappers
    labels = [tuple(map(composed, place[depth : depth + 1])) for place in places]

    catalog = Catalog(folder, folder, list(map(Item, names, labels, splits)))
    catalog.skipped = dict.fromkeys(others, "it is no shape")
    catalog.notes.append(count_by_suffix(names))
    if any(splits):
        catalog.notes.append("folders give the splits")
    if others:
        catalog.notes.append(f"skipped {count_by_suffix(others)}")
    return catalog


def list_arrays(content: dict[str, np.ndarray], path: Path, config: DataConfig) -> Catalog:
    """List the shapes in arrays with names such as `points`, `train_points` or `x_train`."""
    keys: dict[str | None, dict[str, str]] = {}  # each split's arrays, by their roles
    for key in content:
        words = key.split("_")
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
        if role := _ROLES.get("_".join(word for word in words if word not in SPLIT_NAMES)):
            keys.setdefault(split, {}).setdefault(role, key)
    if len(content) == 1 and not keys:  # such as the `arr_0` of `np.savez(file, clouds)`
        keys = {None: {"shapes": next(iter(content))}}
    keys = {split: roles for split, roles in keys.items() if "shapes" in roles}
    if not keys:
        raise UserError(
            f"{path} has the arrays {some_of(content) or '(none)'}. It needs 'points', or "
            "'train_points' and 'test_points'. 'labels' are optional."
        )

    listed = content.get("classes", content.get("class_names", np.empty(0)))
    classes = array_as_text(listed, listed.size, f"{path}: the list of classes")
    catalog = ArrayCatalog(path, path.parent, [], class_names=classes)
    for split, roles in keys.items():
        _add_arrays(catalog, content, roles, split, config)
    used = [key for roles in keys.values() for key in roles.values()]
    catalog.notes.append(f"the arrays {some_of(used, 12)}")
    if ignored := sorted(set(content) - {*used, "classes", "class_names"}):
        doubt(f"{path.name}: the arrays {some_of(ignored)} are ignored.")
    return catalog


def _add_arrays(
    catalog: ArrayCatalog,
    content: dict[str, np.ndarray],
    roles: dict[str, str],
    split: str | None,
    config: DataConfig,
) -> None:
    """Add one split's shapes to the catalog. `roles` name its arrays."""
    key, path = roles["shapes"], catalog.source
    shapes = [content[key]] if is_one_shape(content[key]) else list(content[key])
    count = len(shapes)
    labels: list[tuple[str, ...]] = [()] * count
    groups: list[str] | list[None] = [None] * count
    if name := roles.get("labels"):
        place, classes = f"{path}: '{name}'", catalog.class_names
        labels = targets_for(config).from_array(content[name], count, place, classes).rows
    if name := roles.get("groups"):
        groups = array_as_text(content[name], count, f"{path}: '{name}'")
    catalog.items += [Item(f"{key}[{n}]", labels[n], split, groups[n]) for n in range(count)]
    catalog.arrays += shapes
