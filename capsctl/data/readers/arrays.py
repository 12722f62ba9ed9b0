"""Files of named arrays: NPY, NPZ, MATLAB's MAT, and HDF5. Nothing in them is ever unpickled."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from capsctl import limits
from capsctl.files import check_unpacked_size, reading, require

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".he5")


def is_array_file(path: object) -> bool:
    """Tell the path of a file of arrays by its suffix."""
    return isinstance(path, Path) and path.suffix.lower() in ARRAY_SUFFIXES


def read_named_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read every array of a file, by its name in lower case. An NPY's one array has its file's."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_arrays(path)
    if suffix == ".npy":
        with reading(path, "an NPY file"):
            # Mapping it checks the header against the file's size, and refuses pickled objects.
            return {path.stem.lower(): np.asarray(np.lib.format.open_memmap(path, mode="r"))}
    return _read_mat(path) if suffix == ".mat" else _read_hdf5(path)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read every array, by its name in lower case, without trusting what its header claims."""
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


def _read_mat(path: Path) -> dict[str, np.ndarray]:
    """Read MATLAB's matrices and lists of text. Since version 7.3, such a file is HDF5."""
    from scipy.io import loadmat, matlab

    with reading(path, "a MAT file"), path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            # MATLAB stores its axes in the opposite order.
            found = {name: array.T for name, array in _read_hdf5(path).items()}
        else:
            found = loadmat(file)
    arrays = {}
    for name, array in found.items():
        if not isinstance(array, np.ndarray) or name.startswith(("__", "#")):
            continue
        if array.dtype.hasobject and all(map(_is_one_text, array.flat)):  # a cell array of names
            array = np.array([cell.item() for cell in array.flat], str)
        if array.dtype.kind == "U":
            arrays[name.lower()] = np.char.strip(array)
        elif array.dtype.kind in "buifc":
            is_list = array.ndim == 2 and 1 in array.shape  # MATLAB has no arrays of one axis
            arrays[name.lower()] = array.ravel() if is_list else array
    return arrays


def _is_one_text(cell: object) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size == 1


def _read_hdf5(path: Path) -> dict[str, np.ndarray]:
    """Read the numbers and text that lie in the file itself. `train/x` is named `train_x`."""
    h5py = require("h5py", "hdf5", f"Reading {path}")
    datasets: dict[str, Any] = {}

    def collect(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape and not (node.external or node.is_virtual):
            datasets[name.lower().replace("/", "_")] = node

    with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        file.visititems(collect)
        if (size := sum(node.nbytes for node in datasets.values())) > limits.UNPACKED_BYTES:
            raise ValueError(f"its {size:,} bytes are over the limit of {limits.UNPACKED_BYTES:,}")
        arrays = {}
        for name, node in datasets.items():
            if h5py.check_string_dtype(node.dtype):
                arrays[name] = node.asstr("utf-8")[()].astype(str)
            elif node.dtype.kind in "buifc":
                arrays[name] = node[()]
    return arrays
