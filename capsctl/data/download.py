"""Finding a data set's files, and downloading those that are missing."""

import gzip
import hashlib
import http.client
import logging
import os
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from capsctl import limits
from capsctl.config.data import DataConfig
from capsctl.errors import UserError, first_line
from capsctl.files import atomic_write, cache_folder, writing
from capsctl.progress import track

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
_CHUNK = 1 << 18  # bytes that are read at a time
_REFUSALS = (401, 403, 404, 410)  # HTTP statuses after which asking again is no use
_PAUSES = (0, 1, 3)  # in seconds, before each round of all the addresses


@dataclass(frozen=True)
class Remote:
    """One file of a data set: its name, where it can be downloaded, and its checksum."""

    name: str
    bases: tuple[str, ...]  # addresses of folders that hold it, tried in turn
    md5: str | None  # None only for a ZIP, which carries checksums of its own
    md5_of_unzipped: bool = False  # whether `md5` is that of a .gz file's contents


class _TransferError(Exception):
    """One failed attempt to download a file. Its text is a phrase that gives the reason."""

    def __init__(self, reason: str, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final  # asking that address again would not help


def data_root(config: DataConfig) -> Path:
    """Return the folder of the named data sets: `data.root`, $CAPSCTL_DATA, or the cache."""
    return Path(config.root or os.environ.get("CAPSCTL_DATA") or cache_folder()).expanduser()


def find_local(config: DataConfig, folder: str, *names: str) -> Path | None:
    """Return the first of `names` that is in torchvision's `folder` or in the root, or None."""
    root = data_root(config)
    places = [root / folder]
    if "/" in folder:  # as in MNIST/raw, where people also leave the files in MNIST
        places.append((root / folder).parent)
    places.append(root)
    for place in places:
        for name in names:
            if (place / name).exists():
                return place / name
    return None


def obtain(
    config: DataConfig, folder: str, remotes: Sequence[Remote], advice: str = ""
) -> list[Path]:
    """Return the path of each file, gzipped or not, and download the missing into `folder`.

    `advice` is added to the error if a download fails.
    """
    target = data_root(config) / folder
    paths = {
        remote: find_local(config, folder, remote.name.removesuffix(".gz"), remote.name)
        for remote in remotes
    }
    missing = [remote for remote, path in paths.items() if path is None]
    for done, remote in enumerate(missing):
        try:
            if not config.download:
                raise _TransferError("data.download is false")
            _download(remote, target / remote.name)
        except (_TransferError, UserError) as error:
            names = ", ".join(other.name for other in missing[done:])
            raise UserError(
                f"{remote.name} is missing and was not downloaded ({str(error).rstrip('.')}). "
                f"Put {names} from {remote.bases[0]} in {target}, or set data.root.{advice}"
            ) from error
    return [path or target / remote.name for remote, path in paths.items()]


def _download(remote: Remote, path: Path) -> None:
    """Download one file to `path`, trying each of its addresses in up to three rounds.

    If all fail, the first failure is raised, as it is that of the file's main address.
    """
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    mirror = os.environ.get("CAPSCTL_MIRROR")
    bases = [mirror] if mirror else list(remote.bases)
    failures: list[_TransferError] = []
    for pause in _PAUSES:
        if failures and bases:
            log.info(f"{remote.name}: {failures[-1]}. Trying again.")
            time.sleep(pause)
        for base in list(bases):
            try:
                with atomic_write(path) as file:
                    _transfer(f"{base.rstrip('/')}/{remote.name}", file, remote.name)
                    _verify(file, remote)
                return
            except _TransferError as error:
                failures.append(error)
                if error.is_final:
                    bases.remove(base)
    raise failures[0]


def _transfer(url: str, file: IO[bytes], name: str) -> None:
    """Copy what is at `url` into an open file, and show the progress under this `name`."""
    network_errors = (OSError, ValueError, http.client.HTTPException)
    try:
        response = urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS)
        expected = int(response.headers.get("Content-Length") or 0)
    except network_errors as error:
        is_refusal = isinstance(error, urllib.error.HTTPError) and error.code in _REFUSALS
        raise _TransferError(first_line(error), is_refusal or url.startswith("file:")) from error
    with response, track(f"Downloading {name}", expected or None) as advance:
        while True:
            if max(expected, file.tell()) > limits.UNPACKED_BYTES:
                too_large = f"it is over the limit of {limits.UNPACKED_BYTES:,} bytes"
                raise _TransferError(too_large, is_final=True)
            try:
                chunk = response.read(_CHUNK)
            except network_errors as error:
                raise _TransferError(f"the transfer broke off: {first_line(error)}") from error
            if not chunk:
                break
            file.write(chunk)
            advance(len(chunk), f"{file.tell() / 1e6:.1f} MB")
    if file.tell() < expected:
        raise _TransferError(f"the transfer broke off at {file.tell():,} of {expected:,} bytes")


def _verify(file: IO[bytes], remote: Remote) -> None:
    """Raise a `_TransferError` unless the downloaded file matches its checksum."""
    file.seek(0)
    try:
        if remote.md5 is None:
            sound = zipfile.ZipFile(file).testzip() is None
        else:
            content = gzip.GzipFile(fileobj=file, mode="rb") if remote.md5_of_unzipped else file
            sound = md5(content) == remote.md5
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile):
        sound = False
    if not sound:
        raise _TransferError("its checksum is wrong")


def md5(file: Any) -> str:
    """Return the MD5 of an open binary file, in hexadecimal, as data sets publish it."""
    return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
