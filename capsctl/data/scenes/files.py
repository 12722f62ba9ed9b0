"""Finds and reads a scene [H,W,bands] and its label maps [H,W], as people keep them.

The map may lie in the scene's own file, or beside it, as `PaviaU_gt.mat` does beside `PaviaU.mat`.
"""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.image_readers import BandReader
from capsctl.data.masks.spec import COLOUR
from capsctl.data.masks.values import read_mask
from capsctl.data.own.catalog import words_of
from capsctl.data.own.label_cells import array_as_text
from capsctl.data.readers.arrays import ARRAY_SUFFIXES, is_array_file, read_named_arrays
from capsctl.data.readers.cubes import bands_last, name_of_cube
from capsctl.errors import UserError, some_of

_SCENE_SUFFIXES = (*ARRAY_SUFFIXES, ".tif", ".tiff")
_MAP_SUFFIXES = (*_SCENE_SUFFIXES, ".png", ".bmp")
_WORDS_OF_A_MAP = {"gt", "groundtruth", "truth", "label", "labels", "mask", "classes", "map"}

Arrays = Mapping[str, np.ndarray]


class LabelMap(NamedTuple):
    """The label of each pixel, as its file has it."""

    values: np.ndarray  # [H,W]
    place: str  # what messages call it


class LabelledScene(NamedTuple):
    """A scene's stored values, with what is known of its pixels."""

    path: Path
    cube: np.ndarray  # [H,W,bands]
    labels: LabelMap
    test_labels: LabelMap | None
    class_names: list[str]  # if the scene's file lists them


def _is_named_as_a_map(path: Path) -> bool:
    return not _WORDS_OF_A_MAP.isdisjoint(words_of(path.stem))


def _files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    return sorted(path for path in found if not path.name.startswith("."))


def scenes_in(path: Path) -> list[Path]:
    """List the scenes that a path means: the one file, or a folder's files but for their maps."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a scene as TIFF, NPY, NPZ, MAT or HDF5.")
    if not path.is_dir():
        return [path]
    scenes = [file for file in _files_in(path, _SCENE_SUFFIXES) if not _is_named_as_a_map(file)]
    if not scenes:
        raise UserError(
            f"{path} holds no scene as TIFF, NPY, NPZ, MAT or HDF5. For a folder of many images, "
            "use the preset custom with data.bands=all."
        )
    return scenes


def read_scene(path: Path, config: DataConfig, count: int | None = None) -> LabelledScene:
    """Read a scene and its maps. `count` is its number of bands, if a run has fixed that."""
    path, *others = scenes_in(path)
    if others:
        names = some_of(file.name for file in (path, *others))
        raise UserError(f"{path.parent} holds several scenes: {names}. Give the path of one.")
    if is_array_file(path):
        return scene_in_arrays(read_named_arrays(path), path, config, count)
    return _with_maps(BandReader.of(config, count).cube(path), {}, path, config, count)


def scene_in_arrays(
    arrays: Arrays, path: Path, config: DataConfig, count: int | None = None
) -> LabelledScene:
    """Pick a scene and its maps from named arrays. `path` is their file, or a name for messages."""
    name = name_of_cube(arrays, path, config.array)
    others = {other: array for other, array in arrays.items() if other != name}
    return _with_maps(arrays[name], others, path, config, count)


def _with_maps(
    array: np.ndarray, others: Arrays, path: Path, config: DataConfig, count: int | None
) -> LabelledScene:
    """Find the maps of a scene's `array`, whose size then tells which axis holds its bands."""
    keys = config.scene
    test_labels = _named_map(keys.test_labels, others, path) if keys.test_labels else None
    if keys.labels:
        labels = _named_map(keys.labels, others, path)
    else:
        labels = _only_map(others, path, test_labels)

    size, axis = labels.values.shape, config.channel_axis
    if not is_array_file(path) and path.exists():  # an image's reader has put its bands last
        axis, count = -1, None
    elif axis is None and (array.shape[:2] == size) != (array.shape[1:] == size):
        axis = -1 if array.shape[:2] == size else 0
    cube = bands_last(array, str(path), axis, count)
    for found in filter(None, (labels, test_labels)):
        if found.values.shape != cube.shape[:2]:
            raise UserError(
                f"The scene {path.name} is {cube.shape[0]}x{cube.shape[1]}, but the label map "
                f"{found.place} is {found.values.shape[0]}x{found.values.shape[1]}. Set "
                "data.scene.labels to its own map, or data.channel_axis to the axis of its bands."
            )
    listed = others.get("classes", others.get("class_names", np.empty(0)))
    names = array_as_text(listed, listed.size, "") if listed.dtype.kind in "SU" else []
    return LabelledScene(path, cube, labels, test_labels, names)


def _maps_among(arrays: Arrays) -> dict[str, np.ndarray]:
    """Keep the arrays of numbers that have two axes, not counting any of length one."""
    numbers = {
        name: array.squeeze() for name, array in arrays.items() if array.dtype.kind in "buif"
    }
    return {name: array for name, array in numbers.items() if array.ndim == 2}


def _named_map(name: str, others: Arrays, path: Path) -> LabelMap:
    """Read the map that a key names: an array in the scene's file, or a file of its own."""
    inside = _maps_among(others)
    if (key := name.lower().strip("/").replace("/", "_")) in inside:
        return LabelMap(inside[key], f"'{key}'")
    if (path.parent / name).is_file():
        return _read_map(path.parent / name)
    arrays = f" Its maps are {some_of(inside)}." if inside else ""
    raise UserError(f"The label map '{name}' is no file, and no array of {path}.{arrays}")


def _only_map(others: Arrays, path: Path, test_labels: LabelMap | None) -> LabelMap:
    """Find the one map in the scene's file, or else the file beside it that is named most alike."""
    taken = test_labels and test_labels.place
    found = [name for name in _maps_among(others) if f"'{name}'" != taken]
    if not found and path.is_file():
        beside = filter(_is_named_as_a_map, _files_in(path.parent, _MAP_SUFFIXES))
        likeness = {
            file.name: _shared_start(file.stem.lower(), path.stem.lower())
            for file in beside
            if file.name not in (path.name, taken)
        }
        found = [name for name, shared in likeness.items() if shared == max(likeness.values())]
    if len(found) != 1:
        problem = f"several label maps: {some_of(found)}" if found else "no label map"
        raise UserError(
            f"The scene {path} has {problem}. Set data.scene.labels to the map's file or array, "
            "and data.scene.test_labels to a map of the test pixels, if there is one."
        )
    return _named_map(found[0], others, path)


def _shared_start(first: str, second: str) -> int:
    """Count the letters with which two names begin alike."""
    pairs = zip(first, second, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _read_map(path: Path) -> LabelMap:
    """Read a file that holds one map: an array, a picture of numbers, or one with a palette."""
    if is_array_file(path):
        maps = list(_maps_among(read_named_arrays(path)).values())
    else:
        maps = list(read_mask(path, 0).values)
    if len(maps) != 1 or (maps[0] >= COLOUR).any():
        raise UserError(
            f"{path} should hold one label map [H,W], with a number for each pixel and no colours."
        )
    return LabelMap(maps[0], path.name)
