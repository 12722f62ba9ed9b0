"""Importing the plug-ins that the user named or installed. A stored file never names one to run."""

import importlib
import importlib.metadata
import importlib.util
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from capsctl.errors import UserError, first_line

log = logging.getLogger(__name__)

VARIABLE = "CAPSCTL_PLUGINS"
named: list[str] = []  # the files and modules that were asked for; child processes need them too
_loaded_entry_points: set[str] = set()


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
            except Exception as error:  # one broken package must not stop every command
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
        spec = importlib.util.spec_from_file_location(f"capsctl_plugin_{Path(name).stem}", name)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        sys.path.append(str(Path(name).parent))  # it may import the files beside it
        spec.loader.exec_module(module)
    except Exception as error:
        raise UserError(_import_failure(name, error)) from error


def _import_failure(name: str, error: Exception) -> str:
    """Return the message for a plug-in that raised `error` while it was imported."""
    return (
        f"The plug-in {name} failed to import: {type(error).__name__}: {first_line(error)}. "
        "--debug shows where."
    )


def origin(code: object) -> str:
    """What to tell someone who lacks this plug-in: its module or its file, but not its folder."""
    module = code.__module__
    if module == "__main__":
        return "the script or notebook that trained it"
    stem = module.removeprefix("capsctl_plugin_")
    return module if stem == module else f"{stem}.py"
