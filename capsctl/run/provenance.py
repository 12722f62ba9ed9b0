"""What a run depends on that its config only names: plug-ins' code, and arrays given in Python.

Each is known by a digest, so that an edit is noticed and a copy is recognised. No torch is needed.
"""

import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path

from capsctl.config import Config, flat_config
from capsctl.config.plugins import digest_of
from capsctl.config.registry import REGISTRIES
from capsctl.files import reading
from capsctl.run.folder import Run
from capsctl.run.outcomes import short_digest

log = logging.getLogger(__name__)


def plugins_used(config: Config) -> dict[str, str]:
    """Name the plug-ins that a config uses, each under the key that chooses it."""
    settings, used = flat_config(config), {}
    for key, registry in REGISTRIES.items():
        entry = registry.get(settings.get(key, ""))
        if entry and entry.plugin:
            used[key] = entry.plugin
    return used


def plugin_digests(config: Config) -> dict[str, str]:
    """Give the digest of each of those plug-ins' files, as this process imported them."""
    digests = {key: digest_of(plugin) for key, plugin in plugins_used(config).items()}
    return {key: digest for key, digest in digests.items() if digest}


def warn_of_edited_plugins(
    config: Config, stored: Mapping[str, str], trained: object, consequence: str
) -> None:
    """Warn of each plug-in whose file no longer has the digest that `trained` has `stored`."""
    plugins, digests = plugins_used(config), plugin_digests(config)
    edited = [plugins[key] for key, digest in digests.items() if stored.get(key, digest) != digest]
    for plugin in dict.fromkeys(edited):
        log.warning(f"The plug-in {plugin} has changed since {trained} was trained. {consequence}")


def arrays_digest(data_path: str | None, run: Run | None) -> str | None:
    """Identify the arrays that Python gave to a run, or give None if its data is anything else.

    Each run keeps its own copy of them, so their path differs even when they are the same. The
    NPZ file already holds a checksum of each array, so none has to be read.
    """
    if data_path is None:
        return None
    # The run may have been moved with its copy, or be a branch that reads its parent's.
    for holder in filter(None, [run, Run(Path(data_path).parent)]):
        file = holder.arrays_file
        if file.name == Path(data_path).name and file.is_file() and holder.is_planned:
            with reading(file, "a run's arrays"), zipfile.ZipFile(file) as archive:
                members = sorted((m.filename, m.file_size, m.CRC) for m in archive.infolist())
            return short_digest(ascii(members).encode())
    return None
