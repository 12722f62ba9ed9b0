"""Finding the images in a folder."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from PIL import Image

from capsctl.errors import some_of
from capsctl.files import reading

# Pillow names these, but either cannot decode them or starts another program to.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
_STRAY = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")


@cache
def pillow_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(
        sorted(
            set(Image.OPEN) - _NOT_DECODED,
            key=lambda f: (f not in ("JPEG", "PNG"), Image.ID.index(f)),
        )
    )


@cache
def image_suffixes() -> tuple[str, ...]:
    known = [s for s, kind in Image.registered_extensions().items() if kind in pillow_formats()]
    return (*known, ".mpo", ".heic", ".heif", ".dcm", ".dicom")


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(image_suffixes())


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def is_image(folder: Path, name: str) -> bool:
    """By its suffix. Scanners give DICOM files none, or a number."""
    if has_image_suffix(name):
        return True
    suffix = Path(name).suffix
    if (suffix and not suffix[1:].isdigit()) or not (folder / name).is_file():
        return False
    with reading(folder / name, "a file"), (folder / name).open("rb") as file:
        return is_dicom(file.read(132))


def all_files(folder: Path) -> Iterator[str]:
    """Sorted, as relative paths, less what editors and file browsers leave. Links are followed."""

    def walk(path: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        if (real := os.path.realpath(path)) in above:
            return
        with reading(Path(path), "a folder"), os.scandir(path) as scan:
            entries = [e for e in scan if not e.name.startswith(".") and e.name not in _STRAY]
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
            else:
                yield prefix + entry.name

    return walk(str(folder), "", ())


def image_files(folder: Path) -> Iterator[str]:
    return (name for name in all_files(folder) if is_image(folder, name))


def count_by_suffix(names: list[str]) -> str:
    counts = Counter(Path(name).suffix.lower() or "without a suffix" for name in names)
    return some_of((f"{count:,} {suffix}" for suffix, count in counts.most_common()), 8)
