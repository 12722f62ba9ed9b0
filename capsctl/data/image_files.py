"""Finding the images in a folder."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from PIL import Image

from capsctl.errors import some_of
from capsctl.files import reading

# Pillow names these, but either cannot decode them or starts another program to.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
_LEFT_BY_OTHER_PROGRAMS = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")

_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_DICOM_HEADER_BYTES = 256  # enough to reach the id of the file's class
# The classes of the files that lie among a scanner's images and hold no picture: the DICOMDIR;
# waveforms, presentation states, reports and documents; raw data and registrations; and
# radiotherapy's outlines, records and plans.
_DICOM_WITHOUT_PICTURE = re.compile(
    rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.((9|11|88|104)(\.\d+)+|66(\.[123])?|481\.[3-9]))"
    rb"(?![\d.])"
)


@cache
def pillow_formats() -> tuple[str, ...]:
    """List the formats that Pillow may try on a file, with the two most common first."""
    Image.init()
    usable = [name for name in Image.ID if name in Image.OPEN and name not in _NOT_DECODED]
    return tuple(sorted(usable, key=lambda name: name not in ("JPEG", "PNG")))


@cache
def image_suffixes() -> tuple[str, ...]:
    """List the suffixes of every kind of image that capsctl reads."""
    kinds = Image.registered_extensions()
    of_pillow = [suffix for suffix, kind in kinds.items() if kind in pillow_formats()]
    return (*of_pillow, ".mpo", ".heic", ".heif", *_DICOM_SUFFIXES)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(image_suffixes())


def is_dicom(start: bytes) -> bool:
    """Tell a DICOM file by the mark that follows its preamble."""
    return start[128:132] == b"DICM"


def is_bare_dicom(start: bytes, name: str) -> bool:
    """Tell a DICOM file without a preamble by its suffix, and by the group of its first tag."""
    return name.lower().endswith(_DICOM_SUFFIXES) and start[:2] in (b"\2\0", b"\x08\0", b"\0\x08")


def is_image(folder: Path, name: str) -> bool:
    """Tell an image by its suffix, or a DICOM image by its content, as scanners use any name."""
    has_dicom_suffix = name.lower().endswith(_DICOM_SUFFIXES)
    if has_image_suffix(name) and not has_dicom_suffix:
        return True
    start = _first_bytes(folder / name)
    return (has_dicom_suffix or is_dicom(start)) and not _DICOM_WITHOUT_PICTURE.search(start)


def _first_bytes(path: Path) -> bytes:
    """Read the start of a file, or nothing of one that cannot be read."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return b""
        with path.open("rb") as file:
            return file.read(_DICOM_HEADER_BYTES)
    except OSError:
        return b""


def all_files(folder: Path) -> Iterator[str]:
    """List the files below a folder as sorted relative paths, following links.

    Hidden files are passed over, and so is what editors and file browsers leave behind.
    """

    def walk(path: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        real_path = os.path.realpath(path)
        if real_path in ancestors:  # a link back up
            return
        with reading(Path(path), "a folder"), os.scandir(path) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LEFT_BY_OTHER_PROGRAMS:
                continue
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real_path))
            else:
                yield prefix + entry.name

    return walk(str(folder), "", ())


def image_files(folder: Path) -> Iterator[str]:
    """List the images below a folder as sorted relative paths."""
    return (name for name in all_files(folder) if is_image(folder, name))


def count_by_suffix(names: list[str]) -> str:
    """Sum files up for a message, as in "3 .txt, 1 .json"."""
    counts = Counter(Path(name).suffix.lower() or "without a suffix" for name in names)
    return some_of((f"{count:,} {suffix}" for suffix, count in counts.most_common()), 8)
