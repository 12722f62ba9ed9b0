"""Images decoded once into a memory-mapped file in the user's cache folder.

Each source of data, in each format, has a folder there. The names of the files in it change with
the images, so a changed image is never read from the cache.
"""

import hashlib
import io
import json
import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from capsctl.data.image_readers import Reader
from capsctl.data.images import ImageFormat, peek
from capsctl.data.own.catalog import ArrayCatalog, Catalog
from capsctl.data.own.contents import digest_of
from capsctl.errors import UserError
from capsctl.files import atomic_write, cache_folder, write_json, writing
from capsctl.progress import track
from capsctl.runtime.cores import usable_cores

log = logging.getLogger(__name__)

_VERSION = 3  # raise it when the loader's pixels or the cache's files change
_IMAGES_A_CHUNK = 64
_MOST_THREADS = 16
_LARGE_PIXELS = 96 * 96  # smaller images are mostly Python's work, which threads only slow down


class Decoded(NamedTuple):
    """All the images of a catalog, in the order of its items."""

    images: Tensor  # [N,C,H,W] in grey levels, read-only; blank where unreadable
    digests: list[int]  # of each image's pixels
    problems: dict[int, str]  # why each unreadable image is so


def as_read_by(catalog: Catalog, reader: Reader) -> Catalog:
    """Give the catalog with any arrays in it as a run's reader takes them."""
    if isinstance(catalog, ArrayCatalog):
        return replace(catalog, arrays=reader.convert_arrays(catalog.arrays))
    return catalog


def decode(catalog: Catalog, image_format: ImageFormat) -> Decoded:
    """Give the catalog's images from the cache, after decoding them into it if need be."""
    catalog = as_read_by(catalog, image_format.reader)
    if not (stamp := catalog.stamp()):
        return _decode_into_memory(catalog, image_format)
    source = _short_hash(_VERSION, str(catalog.source.resolve()), image_format)
    folder = cache_folder() / "images" / source
    pixels = folder / f"{_short_hash(stamp, [item.name for item in catalog.items])}.bin"
    # First without the lock, which a read-only cache cannot give.
    if cached := _read_cached(pixels, catalog, image_format):
        return cached
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / "lock").acquire()
    except UserError as error:
        log.warning(f"The images are kept in memory, not in the cache ($XDG_CACHE_HOME). {error}")
        return _decode_into_memory(catalog, image_format)
    with lock:  # while this waited for it, another process of the job may have done the work
        cached = _read_cached(pixels, catalog, image_format)
        return cached or _decode_into_cache(pixels, catalog, image_format)


def _short_hash(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _read_cached(pixels: Path, catalog: Catalog, image_format: ImageFormat) -> Decoded | None:
    """Open what an earlier command decoded, unless it is absent, damaged or out of date.

    A failure is never taken from the cache, as a missing decoder may be installed by now.
    """
    try:
        index = json.loads(pixels.with_suffix(".json").read_bytes())
        images, digests = _mapped(pixels, catalog, image_format), index["digests"]
        unreadable = index["unreadable"]
    except (OSError, ValueError, KeyError):
        return None
    problems = {}
    for row in unreadable:
        try:
            image_format.pixels(catalog.image(row))
        except UserError as error:
            problems[row] = str(error)
        else:
            return None
    return Decoded(images, digests, problems)


def _mapped(pixels: Path, catalog: Catalog, image_format: ImageFormat) -> Tensor:
    """Map the cached pixels [N,C,H,W] into memory without reading them."""
    shape = (len(catalog.items), image_format.channels, *image_format.size)
    with warnings.catch_warnings(action="ignore"):  # that the array is not writable
        return torch.from_numpy(np.memmap(pixels, image_format.dtype, "r", shape=shape))


def _decode_into_cache(pixels: Path, catalog: Catalog, image_format: ImageFormat) -> Decoded:
    """Replace what the source's folder holds by its images as they are now."""
    for stale in pixels.parent.iterdir():
        if stale.name != "lock":
            with suppress(OSError):
                stale.unlink()
    with atomic_write(pixels) as file:
        digests, problems = _decode_into(file, catalog, image_format)
    write_json(pixels.with_suffix(".json"), {"digests": digests, "unreadable": list(problems)})
    return Decoded(_mapped(pixels, catalog, image_format), digests, problems)


def _decode_into_memory(catalog: Catalog, image_format: ImageFormat) -> Decoded:
    file = io.BytesIO()
    digests, problems = _decode_into(file, catalog, image_format)
    images = torch.from_numpy(np.frombuffer(file.getbuffer(), image_format.dtype))
    return Decoded(images.view(-1, image_format.channels, *image_format.size), digests, problems)


def _decode_into(
    file: IO[bytes], catalog: Catalog, image_format: ImageFormat
) -> tuple[list[int], dict[int, str]]:
    """Write each image's pixels in turn. Give their digests, and why some are unreadable."""
    rows = range(len(catalog.items))
    blank = np.zeros((image_format.channels, *image_format.size), image_format.dtype).tobytes()
    digests: list[int] = []
    problems: dict[int, str] = {}

    def decode_one(row: int) -> bytes:
        try:
            return image_format.pixels(catalog.image(row)).tobytes()
        except UserError as error:
            problems[row] = str(error)
            return blank

    def decode_chunk(chunk: range) -> list[bytes]:
        catalog.read_ahead(chunk)
        return [decode_one(row) for row in chunk]

    threads = _threads_for(catalog, image_format.reader)
    chunks = [rows[start : start + _IMAGES_A_CHUNK] for start in rows[::_IMAGES_A_CHUNK]]
    at_once = 4 * threads  # which bounds the memory if writing is the slow part
    with ThreadPoolExecutor(threads) as pool, track("Decoding images", len(rows)) as advance:
        for first in range(0, len(chunks), at_once):
            for images in pool.map(decode_chunk, chunks[first : first + at_once]):
                file.writelines(images)
                digests += map(digest_of, images)
                advance(len(images))
    return digests, dict(sorted(problems.items()))


def _threads_for(catalog: Catalog, reader: Reader) -> int:
    """Choose how many threads decode, by the size of the first image."""
    with suppress(UserError):
        first = peek(catalog.image(0), reader)
        if first.height * first.width < _LARGE_PIXELS:
            return 1
    return min(_MOST_THREADS, usable_cores())
