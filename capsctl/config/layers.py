"""A config is a stack of layers: the files that it extends, itself, then the overrides."""

import os
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from capsctl import limits
from capsctl.config.keys import facts_of
from capsctl.config.presets import find_config
from capsctl.config.yaml_file import Setting, flatten, parse_settings, parse_yaml
from capsctl.errors import UserError
from capsctl.files import read_text

Layer = dict[str, Setting]

INHERITED = "the run of model.init_from"


def file_layers(path: Path, visited: tuple[Path, ...] = ()) -> list[Layer]:
    """The layers of a file, the furthest ancestor first."""
    if path.resolve() in visited:
        chain = " -> ".join(file.name for file in (*visited, path))
        raise UserError(f"`extends` goes round in a circle: {chain}. Remove one link.")
    if len(visited) > limits.CONFIG_DEPTH:
        raise UserError(f"{path}: more than {limits.CONFIG_DEPTH} files extend one another.")
    layer = parse_settings(read_text(path, limits.CONFIG_BYTES), str(path))
    anchor_paths(layer, path.parent)
    parent = layer.pop("extends", None)
    if parent is None:
        return [layer]
    if not isinstance(parent.value, str):
        raise UserError(f"{parent.place}: `extends` takes the name of one file or preset.")
    try:
        base = find_config(parent.value, beside=path.parent)
    except UserError as error:
        raise UserError(f"{parent.place}: {error}") from error
    return [*file_layers(base, (*visited, path.resolve())), layer]


def override_layer(overrides: Sequence[str]) -> Layer:
    """`KEY=VALUE` arguments. Of two for one key, the later wins."""
    layer: Layer = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise UserError(f"'{override}' should be KEY=VALUE, such as train.epochs=5.")
        value: Any = None if text in ("null", "") else text
        if text.startswith(("[", "{")) and not (facts_of(key).text or facts_of(key).path):
            value = parse_yaml(text, override)
        layer |= flatten({key: Setting(value, override)})
    anchor_paths(layer, Path())
    return layer


def tree_layer(tree: Mapping[str, Any], place: str) -> Layer:
    """A config that is already nested dicts, as in a checkpoint or a result file."""
    layer: Layer = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            layer |= {f"{name}.{key}": found for key, found in tree_layer(value, place).items()}
        else:
            layer[str(name)] = Setting(value, place)
    return layer


def with_inherited(layers: Sequence[Layer]) -> list[Layer]:
    """With the architecture of `model.init_from` put under the layer that names it. A layer that
    names its model too, as every stored config does, needs no other run."""
    for index, layer in reversed(list(enumerate(layers))):
        if "model.init_from" not in layer:
            continue
        run = layer["model.init_from"].value
        if "model.name" in layer or not isinstance(run, str):
            break
        read = pkgutil.resolve_name("capsctl.run.trained:architecture_of")  # it needs torch
        return [*layers[:index], tree_layer(read(run), INHERITED), *layers[index:]]
    return list(layers)


def merge(layers: Sequence[Layer]) -> Layer:
    """Return the settings of all the layers as one, in which a later layer wins.

    Setting one key can also clear others: a new `data.path` makes an earlier `data.name` wrong.
    """
    merged: Layer = {"model.name": Setting("capsnet", "the default")}
    for layer in layers:
        cleared: list[str] = []
        for key, setting in layer.items():
            cleared += _keys_cleared_by(key, setting.value, merged)
        kept = {
            key: setting
            for key, setting in merged.items()
            if key not in layer and not _is_among(key, cleared)
        }
        merged = kept | layer
    return merged


def _is_among(key: str, names: Sequence[str]) -> bool:
    """Return whether `key` is one of `names`. A name that ends in a dot means a whole section."""
    sections = tuple(name for name in names if name.endswith("."))
    return key in names or key.startswith(sections)


def _keys_cleared_by(key: str, value: Any, earlier: Layer) -> list[str]:
    """Return the keys whose `earlier` settings are forgotten when `key` is set to `value`."""
    if value is None:
        return []
    facts = facts_of(key)
    old_value = earlier[key].value if key in earlier else None
    cleared = list(facts.replaces)
    if str(old_value) != str(value):
        cleared += facts.clears
    with suppress(TypeError, ValueError):  # a value that is no number is reported later
        if float(value) < float(old_value or 0):
            cleared += facts.lowering_clears
    return cleared


def anchor_paths(layer: Layer, folder: Path) -> None:
    """Make paths absolute, so that a run can be evaluated or resumed from anywhere."""
    for key in layer:
        if facts_of(key).path and isinstance(text := layer[key].value, str):
            if "\0" in text:
                raise UserError(f"{layer[key].place}: {key} is not a valid path.")
            path = os.path.expanduser(text)  # noqa: PTH111
            if not os.path.exists(path) and os.path.exists(folder / path):  # noqa: PTH110
                path = str(folder / path)
            if facts_of(key).path is True or os.path.exists(path):  # noqa: PTH110
                layer[key] = layer[key]._replace(value=os.path.abspath(path))  # noqa: PTH100
