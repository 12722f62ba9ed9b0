"""The folder of a search or a study, which the same command finds again. No torch is needed."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from capsctl.config import Config, flat_config, plugins
from capsctl.config.keys import facts_of
from capsctl.errors import UserError
from capsctl.files import reading, write_json

Identity = Mapping[str, object]  # all that decides a command's results, by a name for each part

STUDY_FILE = "study.json"  # its presence marks a study's folder
ROW_NAMES_FILE = "rows.json"  # in a sweep's folder: the row of the sweep file that each run is from


def recipe(config: Config) -> dict[str, object]:
    """Give all of a config but the keys that say where and how quickly it runs."""
    return {key: value for key, value in flat_config(config).items() if not facts_of(key).local}


def default_folder(name: str, identity: Identity) -> Path:
    """Name a folder under runs/ after what it holds."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return Path("runs") / f"{name}-{digest[:6]}"


def claim(folder: Path, file_name: str, identity: Identity) -> None:
    """Write `identity` into a new folder, or refuse a folder that holds anything else."""
    file = folder / file_name
    # Hidden files are locks, or what another process is writing at this moment.
    has_files = folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*"))
    if not file.exists():
        if has_files:
            raise UserError(f"{folder} holds other files. Choose another --run-dir.")
        write_json(file, identity)
    with reading(file, "the settings of a search"):
        stored = dict(json.loads(file.read_bytes()))
    # A key that only today's release knows has no say, nor has where this machine keeps the data.
    for key in stored:
        if stored[key] != identity.get(key) and not facts_of(key).path:
            raise UserError(
                f"{folder} was begun with {key}={stored[key]}, not {identity.get(key)}. Repeat "
                "its first command, or choose another --run-dir."
            )


def row_names_in(folder: Path) -> dict[str, str]:
    """Read the row's name of each run in a sweep's folder, if it has any."""
    file = folder / ROW_NAMES_FILE
    if not file.exists():
        return {}
    with reading(file, "a sweep's row names"):
        return {run: str(row) for run, row in json.loads(file.read_bytes()).items()}


def plugin_flags() -> list[str]:
    """Give the words of a command line that load the plug-ins of this one."""
    return [word for name in plugins.named for word in ("--plugin", name)]
