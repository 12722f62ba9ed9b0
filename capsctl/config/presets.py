"""The configs that ship with capsctl."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from capsctl.errors import UserError, suggest

_PACKAGE = Path(__file__).parents[1]
_release: ContextVar[Path | None] = ContextVar("release", default=None)


def earlier_releases() -> list[Path]:
    """A folder for each, with those of its presets and sweeps that have changed since."""
    return sorted((_PACKAGE / "config" / "earlier").iterdir(), reverse=True)


@contextmanager
def as_in(release: Path) -> Iterator[None]:
    token = _release.set(release)
    try:
        yield
    finally:
        _release.reset(token)


def _files_in(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.rglob("*.yaml"), key=lambda path: (len(path.parts), path.with_suffix("")))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def _shipped(in_wheel: str, in_checkout: str) -> dict[str, Path]:
    """A wheel holds a copy of the folder; an editable install reads the checkout's."""
    folder = (
        _PACKAGE / in_wheel if (_PACKAGE / in_wheel).is_dir() else _PACKAGE.parent / in_checkout
    )
    release = _release.get()
    return _files_in(folder) | (_files_in(release / in_wheel) if release else {})


def presets() -> dict[str, Path]:
    return _shipped("presets", "configs")


def sweep_files() -> dict[str, Path]:
    return {f"sweeps/{name}": path for name, path in _shipped("sweeps", "sweeps").items()}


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
    if name in sweep_files():
        raise UserError(f"'{name}' is a sweep. Run it with: capsctl sweep {name}")
    if name.lower().endswith((".yaml", ".yml")):
        raise UserError(f"The config file {path} does not exist.")
    raise UserError(
        f"'{name}' is neither a config file nor a preset. {suggest(name, known | sweep_files())}"
    )
