"""Sweeps: a config or a sweep file, and a grid of overrides, give a list of named configs."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capsctl import limits
from capsctl.config.layers import Layer, anchor_paths, file_layers, override_layer
from capsctl.config.loading import resolve, with_whole_label_map
from capsctl.config.presets import find_config, sweep_files
from capsctl.config.schema import LENGTHS, Config
from capsctl.config.yaml_file import Setting, flatten, parse_yaml
from capsctl.errors import UserError, suggest
from capsctl.files import read_text

_FILE_KEYS = ("base", "rows", "grid")
_DATA_KEYS = ("data.name", "data.path")

Grid = dict[str, list[Setting]]  # the values to try for each key


def plan_sweep(name: str, arguments: Sequence[str]) -> dict[str, Config]:
    """Return the config of every run of a sweep, by its folder's name.

    `name` is a sweep file, a config or a preset, and each argument is `KEY=V1,V2`. Every row of the
    file is run at every point of the grid. All the configs are checked before any run starts.
    """
    return {run: resolve(layers, name) for run, (_, layers) in _runs(name, arguments).items()}


def row_names(name: str, arguments: Sequence[str]) -> dict[str, str]:
    """Return the row of a sweep file that each run is from, if the file names its rows."""
    return {run: row for run, (row, _) in _runs(name, arguments).items() if row}


def _runs(name: str, arguments: Sequence[str]) -> dict[str, tuple[str, list[Layer]]]:
    """Return each run's row and layers of settings, by its folder's name."""
    path = sweep_files()[name] if name in sweep_files() else find_config(name)
    tree = parse_yaml(read_text(path, limits.CONFIG_BYTES), str(path))
    is_sweep_file = isinstance(tree, dict) and any(key in tree for key in _FILE_KEYS)
    if is_sweep_file:
        rows, grid = _read_sweep_file(tree, path)
    else:
        rows, grid = {"": file_layers(path)}, {}
    grid = _with_arguments(grid, arguments)
    points = math.prod(len(values) for values in grid.values())
    if len(rows) * points > limits.SWEEP_RUNS:
        raise UserError(f"This sweep has more than the limit of {limits.SWEEP_RUNS:,} runs.")

    runs = {}
    for row, layers in rows.items():
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            folder = _folder_name(row, point, grid)
            if folder in runs:
                raise UserError(
                    f"Two runs of this sweep would both be '{folder}'. Remove the repeat."
                )
            runs[folder] = row, [*layers, point]
    return runs


def _with_arguments(file_grid: Grid, arguments: Sequence[str]) -> Grid:
    """Return a sweep file's grid together with the command line's `KEY=V1,V2`, which win."""
    grid = dict(file_grid)
    # There are several keys for a run's length, and for its data. An argument that gives one of
    # them replaces all the file's ways of saying the same thing.
    for alternatives in (LENGTHS, _DATA_KEYS):
        if any(argument.startswith(alternatives) for argument in arguments):
            grid = {key: values for key, values in grid.items() if key not in alternatives}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        # A regular expression may hold a comma anywhere, so it is always one value.
        values = [text] if key == "data.pattern" else split_at_commas(text)
        layers = [with_whole_label_map(override_layer([key + equals + value])) for value in values]
        if any(list(layer) != [key] for layer in layers):
            raise UserError(f"'{argument}' should be KEY=V1,V2, such as seed=0,1,2.")
        grid[key] = [layer[key] for layer in layers]
    return grid


def split_at_commas(text: str) -> list[str]:
    """Split a list of values at its commas, but not at those inside brackets of any kind.

    So `[32,48],[64,96]` is two values.
    """
    values = [""]
    depth = 0
    for character in text:
        if character in "[{(":
            depth += 1
        elif character in "]})" and depth > 0:
            depth -= 1
        if character == "," and depth == 0:
            values.append("")
        else:
            values[-1] += character
    return values


def _folder_name(row: str, point: Layer, grid: Grid) -> str:
    """Name a run after its row and the keys that the grid varies, as in "wide_lr=0.01_seed=2"."""
    parts = [row] if row else []
    for key, values in grid.items():
        if len(values) > 1:
            short_key = key.rpartition(".")[2]
            parts.append(f"{short_key}={_value_in_name(point[key])}")
    safe_name = re.sub(r"[^\w=.+-]+", "_", "_".join(parts)).strip("._")
    return safe_name or "run"


def _value_in_name(setting: Setting) -> str:
    """Write a value for a folder's name: a list as 32x48, and of a long path only the end."""
    if isinstance(setting.value, list):
        return "x".join(map(str, setting.value))
    return str(setting.value)[-40:]


def _read_sweep_file(tree: dict[str, Setting], path: Path) -> tuple[dict[str, list[Layer]], Grid]:
    """Return a sweep file's rows, each as its layers of settings, and its grid."""
    for key, setting in tree.items():
        if key not in _FILE_KEYS:
            raise UserError(f"{setting.place}: unknown key '{key}'. {suggest(key, _FILE_KEYS)}")
    rows = {}
    one_empty_row = {"": Setting({}, str(path))}
    for name, row in (_mapping(tree.get("rows")) or one_empty_row).items():
        layer = flatten(_mapping(row))
        anchor_paths(layer, path.parent)
        base = layer.pop("base", tree.get("base"))
        if base is None or not isinstance(base.value, str):
            raise UserError(f"{row.place}: a sweep needs `base`, the name of a config or preset.")
        rows[name] = [*file_layers(find_config(base.value, beside=path.parent)), layer]
    grid: Grid = {}
    for key, (values, place) in flatten(_mapping(tree.get("grid"))).items():
        if values == []:
            raise UserError(f"{place}: {key} needs at least one value.")
        if not isinstance(values, list):
            values = [values]
        grid[key] = []
        for value in values:
            layer = {key: Setting(value, place)}
            anchor_paths(layer, path.parent)
            grid[key].append(layer[key])
    return rows, grid


def _mapping(setting: Setting | None) -> dict[str, Any]:
    """Return the 'key: value' lines under a heading, or none if it is missing or empty."""
    if setting is None or setting.value is None:
        return {}
    if not isinstance(setting.value, dict):
        raise UserError(f"{setting.place}: 'key: value' lines should follow here.")
    return setting.value
