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

Layer = dict[str, Setting]  # the settings of one file or command line, by dotted key

# The `place` of settings that come from the run which a new one starts from.
INHERITED = "the run of model.init_from"


def file_layers(path: Path, visited: tuple[Path, ...] = ()) -> list[Layer]:
    """Read a config file and those that it extends, and return their layers, ancestors first."""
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
    """Return the layer of some `KEY=VALUE` arguments. Of two for one key, the later wins."""
    layer: Layer = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise UserError(f"'{override}' should be KEY=VALUE, such as train.epochs=5.")
        value: Any = None if text in ("null", "") else text
        looks_like_yaml = text.startswith(("[", "{"))
        if looks_like_yaml and not (facts_of(key).text or facts_of(key).path):
            value = parse_yaml(text, override)
        layer |= flatten({key: Setting(value, override)})
    anchor_paths(layer, Path())
    return layer


def tree_layer(tree: Mapping[str, Any], place: str) -> Layer:
    """Return the layer of a config that is nested dicts, as in a checkpoint or a result file."""
    layer: Layer = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            layer |= {f"{name}.{key}": found for key, found in tree_layer(value, place).items()}
        else:
            layer[str(name)] = Setting(value, place)
    return layer


def with_inherited(layers: Sequence[Layer]) -> list[Layer]:
    """Return the layers, with the architecture of the run that `model.init_from` names added.

    It goes just under the layer that names the run. If that layer also names its model, as every
    stored config does, nothing is added, so a finished run never needs the one it started from.
    """
    for index, layer in reversed(list(enumerate(layers))):
        if "model.init_from" not in layer:
            continue
        run = layer["model.init_from"].value
        if "model.name" in layer or not isinstance(run, str):
            break
        # It is imported by name and only now, as it needs torch.
        architecture_of = pkgutil.resolve_name("capsctl.run.trained:architecture_of")
        inherited = tree_layer(architecture_of(run), INHERITED)
        return [*layers[:index], inherited, *layers[index:]]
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
    """Make the layer's paths absolute, so that a run can be evaluated or resumed from anywhere.

    A relative path is looked for in the working folder first, and then in `folder`.
    """
    for key, (text, place) in layer.items():
        is_path = facts_of(key).path  # True, False or "if it exists"
        if not is_path or not isinstance(text, str):
            continue
        if "\0" in text:
            raise UserError(f"{place}: {key} is not a valid path.")
        # These are os.path's functions, as pathlib's raise on "~unknown" and on very long names.
        path = os.path.expanduser(text)  # noqa: PTH111
        if not os.path.exists(path) and os.path.exists(folder / path):  # noqa: PTH110
            path = str(folder / path)
        if is_path is True or os.path.exists(path):  # noqa: PTH110
            layer[key] = Setting(os.path.abspath(path), place)  # noqa: PTH100
