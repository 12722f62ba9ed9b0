"""The configs that ship with capsctl."""

import os
from pathlib import Path

from capsctl.errors import UserError, suggest

_PACKAGE = Path(__file__).parents[1]
# A wheel holds a copy of configs/; an editable install reads the checkout's.
FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"


def presets() -> dict[str, Path]:
    paths = sorted(FOLDER.rglob("*.yaml"), key=lambda path: (len(path.parts), path.with_suffix("")))
    return {path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in paths}


def describe(path: Path) -> str:
    """A preset's first comment line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("#").strip()


def find_config(name: str, beside: Path = Path()) -> Path:
    """The file of that name, relative to `beside`, or else the preset."""
    path = beside / os.path.expanduser(name)  # noqa: PTH111 (pathlib's raises on "~unknown")
    if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on very long names)
        return path
    known = presets()
    if name in known:
        return known[name]
    if name.lower().endswith((".yaml", ".yml")):
        raise UserError(f"The config file {path} does not exist.")
    raise UserError(f"'{name}' is neither a config file nor a preset. {suggest(name, known)}")
