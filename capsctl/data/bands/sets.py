"""Many images with their labels in one NPZ, MAT or HDF5 file."""

from pathlib import Path

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.readers.arrays import read_named_arrays
from capsctl.data.readers.cubes import name_of_cube


def read_set(path: Path, config: DataConfig) -> dict[str, np.ndarray]:
    """Read a file's arrays, under the names and in the order of axes that an NPZ of images has."""
    arrays = read_named_arrays(path)
    has_usual_names = any(name.endswith("images") or name.split("_")[0] == "x" for name in arrays)
    if config.array or not has_usual_names:
        arrays["images"] = arrays.pop(name_of_cube(arrays, path, config.array))
    if "label" in arrays:
        arrays.setdefault("labels", arrays.pop("label"))
    if path.suffix.lower() == ".mat" and config.channel_axis is None:
        _move_count_to_front(arrays)
    return arrays


def _move_count_to_front(arrays: dict[str, np.ndarray]) -> None:
    """Turn MATLAB's usual [H,W,bands,N] into [N,H,W,bands], where a list of labels shows N."""
    counts = {len(array) for array in arrays.values() if array.ndim == 1}
    for name, array in arrays.items():
        if array.ndim == 4 and array.shape[3] in counts and array.shape[0] not in counts:
            arrays[name] = np.moveaxis(array, 3, 0)


def holds_several_images(path: Path, config: DataConfig) -> bool:
    """Tell a file with a set of images from a file that is one image."""
    arrays = read_named_arrays(path)
    if config.array and config.array.lower() in arrays:
        return arrays[config.array.lower()].ndim == 4
    return any(array.ndim == 4 for array in arrays.values())
