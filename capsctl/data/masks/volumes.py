"""NIfTI volumes and TIFF stacks, read as slices [S,H,W,bands] and written back as they came.

A NIfTI file may store its axes in any order and direction. Its affine says which, so every volume
is first turned to the same orientation, and only then cut into slices.
"""

import gzip
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsctl.data.image_readers import Reader, Source
from capsctl.data.images import peek
from capsctl.data.masks.spec import PREDICTED_BY
from capsctl.data.readers import tiff
from capsctl.data.readers.values import check_size
from capsctl.errors import UserError
from capsctl.files import reading, require

NIFTI_SUFFIXES = (".nii", ".nii.gz")
_TIFF_SUFFIXES = (".tif", ".tiff")
_MOST_VOXELS = 1 << 31


class Geometry(NamedTuple):
    """The size of a NIfTI volume along each axis, once it is in the usual orientation."""

    voxels: tuple[int, ...]
    spacing: tuple[float, ...]
    bands: int


def is_nifti(source: Source) -> bool:
    return isinstance(source, Path) and source.name.lower().endswith(NIFTI_SUFFIXES)


def is_volume(source: Source, reader: Reader) -> bool:
    """Tell a NIfTI file or a TIFF stack from one image, and refuse frames of any other kind."""
    if is_nifti(source):
        return True
    if not isinstance(source, Path) or (pages := peek(source, reader).pages) == 1:
        return False
    if source.suffix.lower() not in _TIFF_SUFFIXES:
        raise UserError(f"{source} has {pages:,} frames. Save it as a TIFF stack or as NIfTI.")
    return True


def stem_of(name: str) -> str:
    """Give a file's name without its folders and its suffix, of which `.nii.gz` is one."""
    base = Path(name)
    return Path(base.stem).stem if name.lower().endswith(".nii.gz") else base.stem


def read_slices(path: Path, slice_axis: int, channel_axis: int | None = None) -> np.ndarray:
    """Read a volume's stored values as [S,H,W,bands]. A TIFF's slices are its pages."""
    if not is_nifti(path):
        return _read_stack(path, channel_axis)
    nibabel, volume = _open_nifti(path)
    with reading(path, "a NIfTI volume"):
        voxels = np.asarray(volume.dataobj).reshape(*_three_axes(volume), -1)
    if voxels.dtype.kind not in "buif":
        raise UserError(f"{path} holds {voxels.dtype}, and not plain numbers.")
    voxels = nibabel.apply_orientation(voxels, nibabel.io_orientation(volume.affine))
    return np.rot90(np.moveaxis(voxels, slice_axis, 0), 1, (1, 2))  # with the head or face up


def geometry_of(path: Path) -> Geometry:
    """Read a NIfTI volume's size from its header alone."""
    nibabel, volume = _open_nifti(path)
    order = np.argsort(nibabel.io_orientation(volume.affine)[:, 0])
    voxels = np.array(_three_axes(volume))[order]
    spacing = nibabel.affines.voxel_sizes(volume.affine)[order]
    return Geometry(tuple(voxels.tolist()), tuple(spacing.tolist()), int(np.prod(volume.shape[3:])))


def choose_slice_axis(volumes: list[Geometry]) -> int:
    """Slice along the axis with the widest spacing, as nnU-Net does, or else along the shortest."""
    spacing = np.median([volume.spacing for volume in volumes], axis=0)
    voxels = np.median([volume.voxels for volume in volumes], axis=0)
    widest = [axis for axis in (2, 1, 0) if spacing[axis] > 0.9 * spacing.max()]
    return min(widest, key=lambda axis: voxels[axis])


def require_same_orientation(image: Path, mask: Path) -> None:
    """Refuse a NIfTI mask whose header turns it against its image, as a made-up affine does."""
    nibabel, scan = _open_nifti(image)
    volumes = [scan, _open_nifti(mask)[1]]
    first, second = ("".join(map(str, nibabel.aff2axcodes(v.affine))) for v in volumes)
    if first == second:
        return
    turned = [nibabel.as_closest_canonical(volume).affine for volume in volumes]
    if not np.allclose(turned[0], turned[1], atol=0.01):
        raise UserError(
            f"{image} is oriented {first} and its mask {mask} {second}, and they lie in different "
            "places. Save the mask with its image's affine."
        )


def in_file_order(slices: np.ndarray, like: Path, slice_axis: int) -> np.ndarray:
    """Undo `read_slices`: arrange slices [S,H,W] as the voxels of the NIfTI file `like` are."""
    nibabel, original = _open_nifti(like)
    usual = nibabel.orientations.axcodes2ornt("RAS")
    back = nibabel.orientations.ornt_transform(usual, nibabel.io_orientation(original.affine))
    voxels = np.moveaxis(np.rot90(slices, -1, (1, 2)), 0, slice_axis)
    return nibabel.apply_orientation(voxels, back).reshape(original.shape[:3] + slices.shape[3:])


def as_file(slices: np.ndarray, like: Path, slice_axis: int) -> bytes:
    """Give the content of a volume of these slices, [S,H,W] or in colour [S,H,W,3].

    It is of the same kind as the volume `like`, and in NIfTI has its orientation and affine.
    """
    if not is_nifti(like):
        return _as_stack(slices)
    _, original = _open_nifti(like)
    voxels = in_file_order(slices, like, slice_axis)
    volume = type(original)(voxels, original.affine, original.header)
    volume.set_data_dtype(slices.dtype)
    volume.header["cal_min"] = volume.header["cal_max"] = 0  # the image's window would hide a mask
    volume.header["descrip"] = PREDICTED_BY
    content = volume.to_bytes()
    return gzip.compress(content, mtime=0) if like.name.lower().endswith(".gz") else content


def _as_stack(slices: np.ndarray) -> bytes:
    """Give the content of a TIFF file with a page for each slice."""
    import tifffile

    file = io.BytesIO()
    tifffile.imwrite(
        file,
        slices,
        photometric="rgb" if slices.ndim == 4 else "minisblack",
        compression="zlib",
        software=PREDICTED_BY,
        metadata={"axes": "ZYXS"[: slices.ndim]},
    )
    return file.getvalue()


def _open_nifti(path: Path) -> tuple[Any, Any]:
    """Give the library, and the volume with only its header read."""
    nibabel = require("nibabel", "nifti", f"Reading {path}")
    with reading(path, "a NIfTI volume"):
        volume = nibabel.load(path, mmap=False)
        if np.isnan(nibabel.io_orientation(volume.affine)).any():
            raise ValueError("its affine gives an axis no direction")
    _check_voxels(path, volume.shape)
    return nibabel, volume


def _three_axes(volume: Any) -> tuple[int, ...]:
    """Give the lengths of a volume's first three axes, with 1 for any that it lacks."""
    return (*volume.shape, 1, 1)[:3]


def _check_voxels(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse a volume that is too large to read."""
    if np.prod(shape, dtype=float) > _MOST_VOXELS:
        raise UserError(f"{path} is over the limit of {_MOST_VOXELS:,} voxels. Cut it into parts.")


def _read_stack(path: Path, channel_axis: int | None) -> np.ndarray:
    """Read all of a TIFF's planes. Pages that were appended one by one are a series each."""
    import tifffile

    stacks = []
    with reading(path, "a TIFF stack"), tifffile.TiffFile(path, _multifile=False) as file:
        pictures = [series for series in file.series if not series.keyframe.is_reduced]
        _check_voxels(path, (sum(series.size for series in pictures),))
        for series in pictures:
            axes = tiff.name_axes(series.shape, series.axes, channel_axis, path)
            in_plane = [axes.index(letter) for letter in "YXCS" if letter in axes]
            across = [axis for axis in range(len(axes)) if axis not in in_plane]
            height, width = (series.shape[axes.index(letter)] for letter in "YX")
            check_size(path, height * width)
            array = series.asarray(maxworkers=1).transpose(across + in_plane)
            stacks.append(
                array.reshape(int(np.prod(array.shape[: len(across)])), height, width, -1)
            )
        if len({stack.shape[1:] for stack in stacks}) > 1:
            raise ValueError("its pages differ in size")
    return np.concatenate(stacks)
