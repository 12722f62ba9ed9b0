"""From layers of settings to a checked `Config`, and back to YAML."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import yaml
from pydantic import ValidationError

from capsctl.config.keys import OPTIONS, config_keys, idle_keys, section_keys
from capsctl.config.layers import (
    INHERITED,
    Layer,
    file_layers,
    merge,
    override_layer,
    tree_layer,
    with_inherited,
)
from capsctl.config.presets import find_config
from capsctl.config.registry import MODELS, REGISTRIES
from capsctl.config.schema import Config
from capsctl.errors import UserError, suggest


def load_config(name: str, overrides: Sequence[str] = ()) -> Config:
    """A YAML file or a preset, with `KEY=VALUE` overrides."""
    return resolve([*file_layers(find_config(name)), override_layer(overrides)], name)


def config_from_dict(tree: Mapping[str, Any], source: str, overrides: Sequence[str] = ()) -> Config:
    """A config that `config_to_dict` gave, checked again, with `KEY=VALUE` overrides."""
    return resolve([tree_layer(tree, source), override_layer(overrides)], source)


def with_overrides(config: Config, *overrides: str) -> Config:
    return config_from_dict(config_to_dict(config), "the run's config", overrides)


def config_to_dict(config: Config) -> dict[str, Any]:
    """Every key that applies, with its value."""
    tree = config.model_dump(mode="json")
    empty = [key for key in OPTIONS if not _value(config, key)]
    for key in (*dict(idle_keys(config)), *empty):
        *sections, name = key.split(".")
        reduce(operator.getitem, sections, tree).pop(name, None)
    tree["data"] = {name: value for name, value in tree["data"].items() if value != {}}
    return tree


def flat_config(config: Config) -> dict[str, Any]:
    """`config_to_dict` with dotted keys."""
    return {key: setting.value for key, setting in tree_layer(config_to_dict(config), "").items()}


def config_to_yaml(config: Config) -> str:
    return yaml.safe_dump(config_to_dict(config), sort_keys=False, allow_unicode=True)


def resolve(layers: Sequence[Layer], source: str) -> Config:
    layers = with_inherited(layers)
    settings = merge(layers)
    _check_names(settings)
    _check_keys(settings)
    config = _validate(settings, source)

    # A key that no longer applies is dropped if a later layer switched it off, and refused if not.
    depth = {key: index for index, layer in enumerate(layers) for key in layer}
    idle = [
        (key, need)
        for name, need in idle_keys(config)
        for key in settings
        if key == name or key.startswith(f"{name}.")
    ]
    inherited = {
        key
        for key, need in idle
        if settings[key].place == INHERITED
        or any(depth.get(switch, -1) > depth[key] for switch in need.switches.split())
    }
    for key, need in idle:
        if key not in inherited and not _is_neutral(config, key):
            raise UserError(
                f"{settings[key].place}: {key} would change nothing here. It needs {need.text}."
            )
    if not idle:
        return config
    return _validate({k: v for k, v in settings.items() if k not in dict(idle)}, source)


def _value(config: Config, key: str) -> object:
    with suppress(AttributeError):  # a key of other models
        return operator.attrgetter(key)(config)
    return None


def _is_neutral(config: Config, name: str) -> bool:
    """Whether a key that doesn't apply merely states what is so anyway."""
    if (key := config_keys(config.model.name).get(name)) is None:
        return False
    return _value(config, name) == (
        key.field.default if key.facts.neutral is None else key.facts.neutral
    )


def _check_names(settings: Layer) -> None:
    for key, registry in REGISTRIES.items():
        value, place = settings.get(key, (None, ""))
        if (value is not None or key == "model.name") and str(value) not in registry:
            raise UserError(f"{place}: {registry.unknown(str(value))}")


def _check_keys(settings: Layer) -> None:
    model = settings["model.name"].value
    valid = dict(config_keys(model))
    for holder, (chooser, registry) in OPTIONS.items():
        valid.pop(holder, None)
        if chooser in valid:
            name = settings[chooser].value if chooser in settings else valid[chooser].field.default
            valid |= section_keys(registry[name].options, f"{holder}.") if name else {}
    for key, setting in list(settings.items()):
        if key in valid:
            continue
        if inside := [known for known in valid if known.startswith(f"{key}.")]:
            if setting.value is None:  # a heading with nothing under it
                del settings[key]
                continue
            problem = f"'{key}' is a section. Set a key inside it, such as {inside[0]}."
        elif (holder := ".".join(key.split(".")[:2])) in OPTIONS:
            options = [known for known in valid if known.startswith(holder)]
            advice = (
                suggest(key, options) if options else f"This {OPTIONS[holder][1].kind} has none."
            )
            problem = f"unknown option '{key}'. {advice}"
        elif owners := [name for name in MODELS if key in config_keys(name)]:
            problem = f"{key} does not apply to the model '{model}', only to {', '.join(owners)}."
        else:
            leaf = key.rpartition(".")[2].lower()
            moved = [known for known in valid if known.rpartition(".")[2] == leaf]
            advice = f"Did you mean '{moved[0]}'?" if len(moved) == 1 else suggest(key, valid)
            problem = f"unknown key '{key}'. {advice}"
        raise UserError(f"{setting.place}: {problem}")


def _validate(settings: Layer, source: str) -> Config:
    tree: dict[str, Any] = {}
    for key, setting in settings.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = setting.value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise UserError(_explain(error.errors()[0], settings, source)) from error


def _explain(error: Mapping[str, Any], settings: Layer, source: str) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    key = next((known for known in settings if key.startswith(f"{known}.")), key)  # of a union
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if key not in settings:
        return f"{source}: {problem}."
    value, place = settings[key]
    advice = ""
    if error["type"] == "literal_error":
        nearest = suggest(str(value), error["ctx"]["expected"].split("'")[1::2])
        advice = f" {nearest}" if nearest.endswith("?") else ""
    elif error["type"] == "string_pattern_mismatch":
        problem = "should be auto, cpu, cuda, cuda:N or mps"
    elif error["type"] == "tuple_type":
        problem = "should be a list, such as [32, 64]"
    shown = "empty" if value is None else repr(value)[:80]
    return f"{place}: {key} is {shown}, but {problem[0].lower()}{problem[1:]}.{advice}"
