"""Importing the plug-ins that the user named or installed. A stored file never names one to run."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from capsctl.errors import UserError, plugin_failure

log = logging.getLogger(__name__)

VARIABLE = "CAPSCTL_PLUGINS"
named: list[str] = []  # the files and modules that were asked for; child processes need them too
_loaded_entry_points: set[str] = set()
_digests: dict[str, str] = {}  # of each plug-in's file as it was imported, by its `origin`
_MODULE_PREFIX = "capsctl_plugin_"  # before the name of a plug-in that was given as a file


def load_plugins(names: Sequence[str] = ()) -> None:
    """Import the installed plug-ins, those in $CAPSCTL_PLUGINS, and then `names`, each once.

    A name is a Python file or a module. Importing it is what registers its routers, models and
    data.
    """
    for point in importlib.metadata.entry_points(group="capsctl.plugins"):
        if point.value not in _loaded_entry_points:
            _loaded_entry_points.add(point.value)
            try:
                point.load()
            except (Exception, SystemExit) as error:  # it must not stop every command
                log.warning(_import_failure(point.value, error))
    for name in filter(None, [*os.environ.get(VARIABLE, "").split(os.pathsep), *names]):
        if Path(f"{name}.py").is_file():
            name += ".py"
        if name.endswith(".py"):
            name = str(Path(name).expanduser().resolve())
        if name not in named:
            _import(name)
            named.append(name)


def _import(name: str) -> None:
    """Import one plug-in, by the absolute path of its file or the name of its module."""
    if name.endswith(".py") and not Path(name).is_file():
        raise UserError(f"The plug-in {name} does not exist.")
    try:
        if not name.endswith(".py"):
            importlib.import_module(name)
            return
        # Under a name of its own, so that a file called `random.py` replaces nothing.
        spec = importlib.util.spec_from_file_location(_MODULE_PREFIX + Path(name).stem, name)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        sys.path.append(str(Path(name).parent))  # it may import the files beside it
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UserError(_import_failure(name, error)) from error


def _import_failure(name: str, error: BaseException) -> str:
    """Return the message for a plug-in that raised `error` while it was imported."""
    return f"The plug-in {name} failed to import: {plugin_failure(error)}. --debug shows where."


def origin(code: object) -> str:
    """Return the name of the plug-in that is registering `code`, and note its file's digest.

    The name is what to tell someone who lacks the plug-in: its module or its file, but not its
    folder. The digest is taken now, as the file may be edited while a training runs.
    """
    module = code.__module__
    if module == "__main__":
        return "the script or notebook that trained it"
    name = module
    if module.startswith(_MODULE_PREFIX):
        name = f"{module.removeprefix(_MODULE_PREFIX)}.py"
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is not None:
        with suppress(OSError):  # a module inside a zip file has no file to read
            # Git may change the line endings on Windows, which is no edit.
            source = Path(file).read_bytes().replace(b"\r\n", b"\n")
            _digests[name] = hashlib.sha256(source).hexdigest()
    return name


def digest_of(plugin: str) -> str | None:
    """Return the SHA-256 of a plug-in's file as it was imported, by its name in `Entry.plugin`.

    It covers the file that defines the registered code, and not the files which that one imports.
    Code from a notebook or from the main script has no digest.
    """
    return _digests.get(plugin)
