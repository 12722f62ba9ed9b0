"""The configs that ship with capsctl."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from capsctl.errors import UserError, suggest

_PACKAGE = Path(__file__).parents[1]
# The folder of an earlier release, while `as_in` makes its presets stand for today's.
_release: ContextVar[Path | None] = ContextVar("release", default=None)


def earlier_releases() -> list[Path]:
    """Return a folder for each earlier release, the newest first.

    Each holds those presets and sweeps of its release that have changed since, so that a sweep
    which was started then can go on.
    """
    return sorted((_PACKAGE / "config" / "earlier").iterdir(), reverse=True)


@contextmanager
def as_in(release: Path) -> Iterator[None]:
    """Make the presets and sweeps those of an earlier release, for the length of the block."""
    token = _release.set(release)
    try:
        yield
    finally:
        _release.reset(token)


def _files_in(folder: Path) -> dict[str, Path]:
    """Return the YAML files under a folder by names such as "capsnet/mnist", the top ones first."""
    paths = sorted(folder.rglob("*.yaml"), key=lambda path: (len(path.parts), path.with_suffix("")))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def _shipped(in_wheel: str, in_checkout: str) -> dict[str, Path]:
    """Return the YAML files of one of the folders that ship with capsctl, by name.

    A wheel has the folder `in_wheel` inside the package. An editable install has `in_checkout`
    beside it.
    """
    folder = _PACKAGE / in_wheel
    if not folder.is_dir():
        folder = _PACKAGE.parent / in_checkout
    files = _files_in(folder)
    release = _release.get()
    if release is not None:
        files |= _files_in(release / in_wheel)
    return files


def presets() -> dict[str, Path]:
    """Return the file of each preset, by the preset's name."""
    return _shipped("presets", "configs")


def sweep_files() -> dict[str, Path]:
    """Return the file of each sweep that ships with capsctl, by a name that starts "sweeps/"."""
    return {f"sweeps/{name}": path for name, path in _shipped("sweeps", "sweeps").items()}


def describe(path: Path) -> str:
    """Return what a preset is for, which the comment on its first line says."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("#").strip()


def preset_for_own_data(overrides: Sequence[str]) -> str:
    """Name the preset that a user with these `KEY=VALUE` settings would train."""
    if any(text == "data.input=scene" or text.startswith("data.scene.") for text in overrides):
        return "hyperspectral"
    if any(text == "data.input=signals" or text.startswith("data.signals.") for text in overrides):
        return "signals"
    if "data.input=points" in overrides:
        return "canonical/shapes"
    of_masks = any(
        text == "data.task=masks" or text.startswith("data.masks.") for text in overrides
    )
    return "segment" if of_masks else "custom"


def find_config(name: str, beside: Path = Path()) -> Path:
    """Return the file of that name, relative to `beside`, or else the preset of that name."""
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
