"""Reads one shape, from a file of points, a mesh or an array."""

import codecs
import io
import logging
import re
from pathlib import Path

import numpy as np

from capsctl import limits
from capsctl.data.clouds.sampling import Shape, points_in_cells
from capsctl.errors import UserError, counted
from capsctl.files import read_text, reading, require

log = logging.getLogger(__name__)

_TEXT_SUFFIXES = (".xyz", ".xyzn", ".xyzrgb", ".pts")
_MESH_SUFFIXES = (".ply", ".off", ".obj", ".stl")
SUFFIXES = (*_TEXT_SUFFIXES, *_MESH_SUFFIXES, ".npy")

_MOST_COLUMNS = 10  # x, y and z, and then such things as a normal, a colour and an intensity
_POINTS_OF_VOXELS = 4096
_NUMBER = re.compile(r"[-+]?([\d.]+(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_OBJ_APPEARANCE = re.compile(rb"^\s*(usemtl|mtllib|vt|vn)\b.*|/\S*", re.MULTILINE)
_AS_IN_THE_FILE = {
    "process": False,
    "maintain_order": True,
    "fix_texture": False,
    "skip_materials": True,
}


def read_shape(source: Path | np.ndarray, name: str) -> Shape:
    """Read a file or an array, and refuse one that has no shape. `name` is for messages."""
    if isinstance(source, np.ndarray):
        shape = Shape(_array_points(source, name))
    elif source.suffix.lower() in _TEXT_SUFFIXES:
        shape = Shape(_text_points(source))
    elif source.suffix.lower() in _MESH_SUFFIXES:
        shape = _read_mesh(source)
    elif source.suffix.lower() == ".npy":
        shape = Shape(_array_points(read_npy(source), name))
    else:
        raise UserError(f"{name} is no point cloud. Its name should end in {', '.join(SUFFIXES)}.")

    is_finite = np.isfinite(shape.points).all(1)
    if not is_finite.all():
        if shape.faces is not None:
            raise UserError(f"{name} has vertices that are not finite.")
        # Depth cameras write NaN where they saw nothing.
        log.warning(f"{name}: left out {counted(int((~is_finite).sum()), 'point')} of NaN or inf.")
        shape = Shape(shape.points[is_finite])
    if not len(shape.points) or not np.ptp(shape.points, axis=0).any():
        raise UserError(f"{name} has no shape: it holds no two different points.")
    return shape


def read_npy(path: Path) -> np.ndarray:
    """Map an NPY file into memory, which also checks that it is as long as its header says."""
    with reading(path, "an NPY file"):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def is_one_shape(array: np.ndarray) -> bool:
    """Tell one cloud or one grid of voxels from a stack of them."""
    return array.ndim < 3 or (array.ndim == 3 and _is_voxels(array))


def _is_voxels(grid: np.ndarray) -> bool:
    return grid.ndim == 3 and min(grid.shape) > 3 and bool(((grid == 0) | (grid == 1)).all())


def _array_points(array: np.ndarray, name: str) -> np.ndarray:
    """Give the points [N,D] of an array [N,D] or [D,N], or of the surface of a grid of voxels."""
    if array.dtype.kind not in "buif":
        raise UserError(f"{name} should hold numbers.")
    if array.ndim == 4:  # voxels with an axis for their one channel
        array = array.squeeze()
    if _is_voxels(array):
        from scipy.ndimage import binary_erosion

        filled = array == 1
        if not filled.any():
            raise UserError(f"{name} has no shape: all its voxels are empty.")
        return points_in_cells(filled & ~binary_erosion(filled), _POINTS_OF_VOXELS)
    if array.ndim == 2 and array.shape[1] > _MOST_COLUMNS:
        array = array.T
    if array.ndim != 2 or not 2 <= array.shape[1] <= _MOST_COLUMNS:
        raise UserError(
            f"{name} has the shape {list(array.shape)}. A cloud is [points,2] or [points,3], or a "
            "3-D grid of 0 and 1."
        )
    return array[:, :3].astype(np.float64)


def _text_points(path: Path) -> np.ndarray:
    """Read a point from each line. Comments, and a header or a count on top, are passed over."""
    rows: list[list[float]] = []
    header, columns = "", [0, 1, 2]
    for number, whole in enumerate(read_text(path, limits.TABLE_BYTES).splitlines(), start=1):
        line = whole.partition("#")[0].replace('"', "").strip()
        cells = [] if line.startswith("//") else _cells(line)
        if not any(cells) or not (rows or _begins_the_points(cells)):
            header = whole.strip() or header
            continue
        if not rows:
            columns = _coordinate_columns(header, len(cells))
        try:
            rows.append([float(cells[at]) for at in columns if at < len(cells)])
        except ValueError:
            raise UserError(f"{path}, line {number}: '{line[:40]}' is not a point.") from None
        if len(rows[-1]) != len(rows[0]):
            raise UserError(
                f"{path}, line {number}: '{line[:40]}' does not have {len(rows[0])} coordinates, "
                "as the first point has."
            )
    if not rows:
        raise UserError(f"{path} holds no points. Each line should begin with x, y and perhaps z.")
    return np.array(rows)


def _begins_the_points(cells: list[str]) -> bool:
    """Tell the first point, even one with a faulty cell, from a title, a header or a count."""
    numbers = [cell for cell in cells[:3] if _NUMBER.fullmatch(cell)]
    return len(numbers) >= 2 or (len(cells) > 1 and bool(_NUMBER.fullmatch(cells[0])))


def _coordinate_columns(header: str, width: int) -> list[int]:
    """Find x, y and z by a header that names every column, or else take the first three."""
    names = re.split(r"[,;\s]+", header.lower().replace('"', "").strip("#/ \t"))
    if len(names) == width and {"x", "y"} <= set(names):
        return [names.index(axis) for axis in "xyz" if axis in names]
    return [0, 1, 2]


def _cells(line: str) -> list[str]:
    """Cut a line into numbers. Commas between digits are decimal where something else separates."""
    cells = re.split(r"[;\s]+", line.rstrip(";,"))
    if len(cells) > 1 and not any(cell.startswith(",") or cell.endswith(",") for cell in cells):
        return [cell.replace(",", ".") for cell in cells]
    return re.split(r"\s*,\s*", line.rstrip(";,"))


def _read_mesh(path: Path) -> Shape:
    """Read the vertices and the triangles, if there are any, of all that the file holds."""
    trimesh = require("trimesh", "meshes", f"Reading {path.suffix} files")
    kind = path.suffix.lower()[1:]
    with reading(path, f"a mesh or a cloud in {kind.upper()} format"):
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if kind == "obj":  # or trimesh would split and reorder the vertices by their materials
            content = _OBJ_APPEARANCE.sub(b"", content)
        scene = trimesh.load_scene(io.BytesIO(content), kind, **_AS_IN_THE_FILE)
        pieces = [piece for piece in scene.geometry.values() if len(piece.vertices)]
        if meshes := [piece for piece in pieces if len(getattr(piece, "faces", ()))]:
            mesh = trimesh.util.concatenate(meshes)
            if mesh.area != 0:  # which also finds a face whose vertex is missing
                return Shape(np.array(mesh.vertices), np.array(mesh.faces))
        return Shape(np.concatenate([np.empty((0, 3)), *(piece.vertices for piece in pieces)]))
