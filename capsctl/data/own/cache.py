"""Images decoded once into a memory-mapped file in the user's cache folder."""

import hashlib
import io
import json
import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from capsctl.data.images import ImageFormat, peek
from capsctl.data.own.catalog import Catalog
from capsctl.data.own.contents import digest_of
from capsctl.errors import UserError
from capsctl.files import atomic_write, cache_folder, write_json, writing
from capsctl.progress import track
from capsctl.runtime.cores import usable_cores

log = logging.getLogger(__name__)

_VERSION = 2  # raise it when the loader's pixels change
_CHUNK = 64
_ABSENT = (OSError, ValueError, KeyError)  # or damaged: decode again
_LARGE_PIXELS = 96 * 96  # smaller images are mostly Python's work, which threads only slow down


class Decoded(NamedTuple):
    images: Tensor  # uint8 [N,C,H,W], read-only; blank where unreadable
    digests: list[int]  # of each image's pixels
    problems: dict[int, str]  # why each unreadable image is so


def decode(catalog: Catalog, image_format: ImageFormat) -> Decoded:
    if not (stamp := catalog.stamp()):
        return _in_memory(catalog, image_format)
    identity = repr((_VERSION, str(catalog.source.resolve()), image_format)).encode()
    folder = cache_folder() / "images" / hashlib.sha256(identity).hexdigest()[:16]
    pixels = folder / f"{stamp}.bin"
    shape = (len(catalog.items), image_format.channels, *image_format.size)
    with suppress(*_ABSENT):  # without the lock, which a read-only cache cannot give
        return _open(pixels, shape)
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            held = FileLock(folder / "lock").acquire()  # a job's processes share the first's work
    except UserError as error:
        log.warning(f"The images are kept in memory, not in the cache ($XDG_CACHE_HOME). {error}")
        return _in_memory(catalog, image_format)
    with held:
        with suppress(*_ABSENT):
            return _open(pixels, shape)
        for stale in folder.iterdir():
            if stale.name != "lock":
                with suppress(OSError):
                    stale.unlink()
        with atomic_write(pixels) as file:
            digests, problems = _fill(file, catalog, image_format)
        write_json(pixels.with_suffix(".json"), {"digests": digests, "problems": problems})
        return _open(pixels, shape, is_fresh=True)


def _open(pixels: Path, shape: tuple[int, ...], is_fresh: bool = False) -> Decoded:
    index = json.loads(pixels.with_suffix(".json").read_bytes())
    if not is_fresh and any("pip install" in problem for _, problem in index["problems"]):
        raise KeyError("an extra that was missing may be installed by now")
    with warnings.catch_warnings(action="ignore"):  # that the array is not writable
        images = torch.from_numpy(np.memmap(pixels, np.uint8, "r", shape=shape))
    return Decoded(images, index["digests"], dict(index["problems"]))


def _in_memory(catalog: Catalog, image_format: ImageFormat) -> Decoded:
    digests, problems = _fill(file := io.BytesIO(), catalog, image_format)
    images = torch.frombuffer(file.getbuffer(), dtype=torch.uint8)
    return Decoded(
        images.view(-1, image_format.channels, *image_format.size), digests, dict(problems)
    )


def _fill(
    file: IO[bytes], catalog: Catalog, image_format: ImageFormat
) -> tuple[list[int], list[tuple[int, str]]]:
    count = len(catalog.items)
    blank = bytes(image_format.channels * image_format.size[0] * image_format.size[1])
    digests: list[int] = []
    problems: dict[int, str] = {}

    def decode_one(index: int) -> bytes:
        try:
            return image_format.pixels(catalog.image(index, image_format.first_loader)).tobytes()
        except UserError as error:
            problems[index] = str(error)
            return blank

    def decode_chunk(start: int) -> list[bytes]:
        indices = range(start, min(start + _CHUNK, count))
        catalog.read_ahead(indices)
        return list(map(decode_one, indices))

    workers = min(16, usable_cores())
    with suppress(UserError):
        height, width, *_ = peek(catalog.image(0))
        workers = workers if height * width >= _LARGE_PIXELS else 1
    round_size = 4 * workers * _CHUNK  # bounds the memory if the disk is the slow part
    with (
        ThreadPoolExecutor(workers) as pool,
        track("Decoding images", count) as advance,
    ):
        for first in range(0, count, round_size):
            for chunk in pool.map(
                decode_chunk, range(first, min(first + round_size, count), _CHUNK)
            ):
                file.writelines(chunk)
                digests += map(digest_of, chunk)
                advance(len(chunk))
    return digests, sorted(problems.items())
