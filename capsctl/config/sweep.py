"""Sweeps: a config or a sweep file, and a grid of overrides, give a list of named configs."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capsctl import limits
from capsctl.config.layers import Layer, anchor_paths, file_layers, override_layer
from capsctl.config.loading import resolve
from capsctl.config.presets import find_config, sweep_files
from capsctl.config.schema import LENGTHS, Config
from capsctl.config.yaml_file import Setting, flatten, parse_yaml
from capsctl.errors import UserError, suggest
from capsctl.files import read_text

_FILE_KEYS = ("base", "rows", "grid")
_SOURCES = ("data.name", "data.path")
Grid = dict[str, list[Setting]]


def plan_sweep(name: str, arguments: Sequence[str]) -> dict[str, Config]:
    """Every run by its folder's name. All are checked before any starts."""
    path = sweep_files()[name] if name in sweep_files() else find_config(name)
    tree = parse_yaml(read_text(path, limits.CONFIG_BYTES), str(path))
    rows: dict[str, list[Layer]] = {}
    grid: Grid = {}
    if isinstance(tree, dict) and set(tree) & set(_FILE_KEYS):
        rows, grid = _read_file(tree, path)
    else:
        rows[""] = file_layers(path)
    for rivals in (LENGTHS, _SOURCES):  # an argument replaces the file's way of saying the same
        if any(argument.startswith(rivals) for argument in arguments):
            grid = {key: values for key, values in grid.items() if key not in rivals}
    for argument in arguments:
        key, equals, values = argument.partition("=")
        # Commas inside brackets belong to one value, as in data.image_size=[32,48],[64,96].
        layers = [override_layer([key + equals + v]) for v in re.split(r",(?![^\[]*\])", values)]
        if any(list(layer) != [key] for layer in layers):
            raise UserError(f"'{argument}' should be KEY=V1,V2, such as seed=0,1,2.")
        grid[key] = [layer[key] for layer in layers]
    if len(rows) * math.prod(map(len, grid.values())) > limits.SWEEP_RUNS:
        raise UserError(f"This sweep has more than the limit of {limits.SWEEP_RUNS:,} runs.")

    runs: dict[str, Config] = {}
    for (row, layers), values in itertools.product(rows.items(), itertools.product(*grid.values())):
        point = dict(zip(grid, values, strict=True))
        varied = [
            f"{key.rpartition('.')[2]}={_text(point[key])}" for key in grid if len(grid[key]) > 1
        ]
        folder = (
            re.sub(r"[^\w=.+-]+", "_", "_".join(filter(None, [row, *varied]))).strip("._") or "run"
        )
        if folder in runs:
            raise UserError(f"Two runs of this sweep would both be '{folder}'. Remove the repeat.")
        runs[folder] = resolve([*layers, point], name)
    return runs


def _text(setting: Setting) -> str:
    value = setting.value
    return "x".join(map(str, value)) if isinstance(value, list) else str(value)[-40:]


def _read_file(tree: dict[str, Setting], path: Path) -> tuple[dict[str, list[Layer]], Grid]:
    for key, setting in tree.items():
        if key not in _FILE_KEYS:
            raise UserError(f"{setting.place}: unknown key '{key}'. {suggest(key, _FILE_KEYS)}")
    rows = {}
    for name, row in (_mapping(tree.get("rows")) or {"": Setting({}, str(path))}).items():
        layer = flatten(_mapping(row))
        anchor_paths(layer, path.parent)
        base = layer.pop("base", tree.get("base"))
        if base is None or not isinstance(base.value, str):
            raise UserError(f"{row.place}: a sweep needs `base`, the name of a config or preset.")
        rows[name] = [*file_layers(find_config(base.value, beside=path.parent)), layer]
    grid = {}
    for key, (values, place) in flatten(_mapping(tree.get("grid"))).items():
        if values == []:
            raise UserError(f"{place}: {key} needs at least one value.")
        options = [
            {key: Setting(v, place)} for v in (values if isinstance(values, list) else [values])
        ]
        for option in options:
            anchor_paths(option, path.parent)
        grid[key] = [option[key] for option in options]
    return rows, grid


def _mapping(setting: Setting | None) -> dict[str, Any]:
    if setting is not None and not isinstance(setting.value, dict | None):
        raise UserError(f"{setting.place}: 'key: value' lines should follow here.")
    return (setting.value or {}) if setting else {}
