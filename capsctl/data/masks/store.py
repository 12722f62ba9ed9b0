"""Images and volumes of any sizes, decoded once into one memory-mapped file with their masks.

The file has a row for each of P pixels, with its C channels and then its class. A case is one of
N images or volumes, of S slices of H x W pixels, and lies in the file slice by slice.
"""

import hashlib
import logging
import mmap
import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch
from filelock import FileLock
from PIL import Image
from torch import Tensor

from capsctl.data.masks import volumes
from capsctl.data.masks.pairs import Pairs
from capsctl.data.masks.pixels import SliceFormat, mean_and_std, resize_classes
from capsctl.data.masks.spec import IGNORED, MaskSpec
from capsctl.data.masks.values import read_mask, to_classes
from capsctl.data.own.contents import digest_of
from capsctl.errors import UserError
from capsctl.files import atomic_write, cache_folder, writing
from capsctl.progress import track

log = logging.getLogger(__name__)

_VERSION = 1  # raise it when the pixels or the cache's files change
_ANCHORS = 64
_THUMBNAIL = (32, 32)


class Case(NamedTuple):
    """One whole image or volume."""

    pixels: np.ndarray  # [S,C,H,W] in grey levels
    classes: np.ndarray  # uint8 [S,H,W], at the file's own size even if `pixels` are resized


class Index(NamedTuple):
    """What is known of each case without reading its pixels. Each array has a row for each."""

    shapes: np.ndarray  # S, H and W
    statistics: np.ndarray  # the mean and standard deviation of its pixels
    counts: np.ndarray  # its pixels of each class
    anchors: np.ndarray  # some of its pixels, counted from its first, on the objects of each class
    thumbnails: np.ndarray  # [C,32,32] of its middle slice, by which copies are found
    digests: np.ndarray  # of its pixels and classes


@dataclass
class Store:
    """The decoded cases of a catalog, in the order of its items."""

    content: mmap.mmap
    index: Index
    pairs: Pairs
    form: SliceFormat
    spec: MaskSpec

    def __post_init__(self) -> None:
        sizes = self.index.shapes.prod(1)
        self.starts = sizes.cumsum() - sizes
        values = np.frombuffer(self.content, self.form.image_format.dtype)
        self.array = values.reshape(sizes.sum(), -1)  # [P,C+1]

    @property
    def digests(self) -> list[int]:
        return self.index.digests.tolist()

    def tensor(self) -> Tensor:
        with warnings.catch_warnings(action="ignore"):  # that the array is not writable
            return torch.from_numpy(self.array)

    def case(self, row: int) -> Case:
        """Copy one case out of the file."""
        shape, start = self.index.shapes[row], self.starts[row]
        rows = self.array[start : start + shape.prod()].reshape(*shape, -1)
        pixels, classes = np.moveaxis(rows[..., :-1], 3, 1).copy(), rows[..., -1].astype(np.uint8)
        if hasattr(mmap, "MADV_DONTNEED"):  # or the pages read would count as memory in use
            self.content.madvise(mmap.MADV_DONTNEED)
        if self.form.size is not None:  # a score is of the user's mask, and not of a resized one
            mask = read_mask(self.pairs.mask(row), self.spec.slice_axis)
            classes = to_classes(mask, self.spec, self.pairs.places(row)[1])
        return Case(pixels, classes)


def decode(pairs: Pairs, form: SliceFormat, spec: MaskSpec) -> tuple[Store, dict[int, UserError]]:
    """Give the cases, from the cache if they are there, and what is wrong with any of them."""
    spec = spec.model_copy(update={"shares": ()})
    if stamp := pairs.stamp():
        source = _short_hash(_VERSION, str(pairs.catalog.source.resolve()), form, spec)
        name = _short_hash(stamp, [item.name for item in pairs.catalog.items])
        path = cache_folder() / "masks" / source / f"{name}.bin"
        if store := _read_cached(path, pairs, form, spec):
            return store, {}
        try:
            with writing(path.parent):
                path.parent.mkdir(parents=True, exist_ok=True)
                lock = FileLock(path.parent / "lock").acquire()
        except UserError as error:
            log.warning(f"The decoded images are not kept in the cache ($XDG_CACHE_HOME). {error}")
        else:
            with lock:  # meanwhile, another process of the job may have done the work
                store = _read_cached(path, pairs, form, spec)
                return (store, {}) if store else _decode_into_cache(path, pairs, form, spec)
    with tempfile.TemporaryFile() as file:
        index, problems = _decode_into(file, pairs, form, spec)
        file.flush()
        return Store(_mapped(file), index, pairs, form, spec), problems


def _short_hash(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _mapped(file: IO[bytes]) -> mmap.mmap:
    """Map a file into memory, so that only the parts that are used are read."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read_cached(path: Path, pairs: Pairs, form: SliceFormat, spec: MaskSpec) -> Store | None:
    """Open what an earlier command decoded, unless it is absent or damaged."""
    with (
        suppress(OSError, ValueError, TypeError, EOFError, BadZipFile),
        path.with_suffix(".npz").open("rb") as listing,
        path.open("rb") as file,
    ):
        return Store(_mapped(file), Index(**np.load(listing)), pairs, form, spec)
    return None


def _decode_into_cache(
    path: Path, pairs: Pairs, form: SliceFormat, spec: MaskSpec
) -> tuple[Store, dict[int, UserError]]:
    """Replace what the source's folder holds. Only a set without problems is found again."""
    for stale in path.parent.iterdir():
        if stale.name != "lock":
            with suppress(OSError):
                stale.unlink()
    with atomic_write(path) as file:
        index, problems = _decode_into(file, pairs, form, spec)
    if not problems:
        with atomic_write(path.with_suffix(".npz")) as file:
            np.savez(file, **index._asdict())
    with path.open("rb") as file:
        return Store(_mapped(file), index, pairs, form, spec), problems


def _decode_into(
    file: IO[bytes], pairs: Pairs, form: SliceFormat, spec: MaskSpec
) -> tuple[Index, dict[int, UserError]]:
    """Write each case in turn. One that cannot be read leaves a single ignored pixel."""
    entries, problems = [], {}
    with track("Decoding images", len(pairs.catalog.items)) as advance:
        for row in range(len(pairs.catalog.items)):
            try:
                case = _read_case(pairs, row, form, spec)
            except UserError as error:
                problems[row] = error
                blank = np.zeros((1, form.image_format.channels, 1, 1), form.image_format.dtype)
                case = Case(blank, np.full((1, 1, 1), IGNORED, np.uint8))
            content = np.concatenate([np.moveaxis(case.pixels, 1, 3), case.classes[..., None]], 3)
            stored = content.tobytes()
            file.write(stored)
            entries.append((*_describe(case, len(spec.codes)), digest_of(stored)))
            advance(1)
    return Index(*map(np.array, zip(*entries, strict=True))), problems


def _read_case(pairs: Pairs, row: int, form: SliceFormat, spec: MaskSpec) -> Case:
    """Read an image and its mask, check that they fit, and resize both if that is asked for."""
    image, mask = pairs.catalog.image(row), pairs.mask(row)
    image_place, mask_place = pairs.places(row)
    if volumes.is_nifti(image) and volumes.is_nifti(mask):
        volumes.require_same_orientation(Path(str(image)), Path(str(mask)))
    pixels = form.read(image)
    classes = to_classes(read_mask(mask, spec.slice_axis), spec, mask_place)
    if pixels[:, 0].shape != classes.shape:
        raise UserError(
            f"{image_place} is {_shape_as_text(pixels[:, 0].shape)}, but {mask_place} is of "
            f"another size, {_shape_as_text(classes.shape)}."
        )
    pixels = form.resized(pixels)
    return Case(pixels, resize_classes(classes, (pixels.shape[2], pixels.shape[3])))


def _shape_as_text(shape: tuple[int, ...]) -> str:
    """Write the shape [slices,H,W] for a message."""
    slices, height, width = shape
    return f"{height}x{width}" if slices == 1 else f"{slices} slices of {height}x{width}"


def _describe(case: Case, class_count: int) -> tuple[object, ...]:
    """Give a case's row of each array of the `Index` but the digests."""
    counts = sum(np.bincount(plane.ravel(), minlength=IGNORED + 1) for plane in case.classes)
    counts = np.asarray(counts)[:class_count]
    # The classes share the anchors equally, however rare one is.
    present = [number for number in range(1, class_count) if counts[number]]
    anchors = np.linspace(0, case.classes.size - 1, _ANCHORS).astype(np.int64)
    for turn, number in enumerate(present[:_ANCHORS]):
        places, own = np.flatnonzero(case.classes == number), anchors[turn :: len(present)]
        own[:] = places[np.linspace(0, len(places) - 1, len(own)).astype(np.int64)]
    middle = case.pixels[len(case.pixels) // 2]
    thumbnail = np.array([Image.fromarray(plane).resize(_THUMBNAIL) for plane in middle])
    return case.classes.shape, mean_and_std(case.pixels), counts, anchors, thumbnail
