"""From layers of settings to a checked `Config`, and back to YAML."""

import difflib
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import yaml
from pydantic import ValidationError

from capsctl.config.keys import LABEL_MAP, OPTIONS, Key, config_keys, idle_keys, section_keys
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
from capsctl.config.yaml_file import Setting
from capsctl.errors import UserError, suggest


def load_config(name: str, overrides: Sequence[str] = ()) -> Config:
    """Load a YAML file or a preset, with `KEY=VALUE` overrides."""
    return resolve([*file_layers(find_config(name)), override_layer(overrides)], name)


def config_from_dict(tree: Mapping[str, Any], source: str, overrides: Sequence[str] = ()) -> Config:
    """Check again a config that `config_to_dict` gave, with `KEY=VALUE` overrides."""
    return resolve([tree_layer(tree, source), override_layer(overrides)], source)


def with_overrides(config: Config, *overrides: str) -> Config:
    """Return a config with these `KEY=VALUE` settings laid over it."""
    return config_from_dict(config_to_dict(config), "the run's config", overrides)


def config_to_dict(config: Config) -> dict[str, Any]:
    """Return every key that applies with its value, as nested dicts."""
    tree = config.model_dump(mode="json")
    idle = [key for key, _ in idle_keys(config)]
    without_options = [key for key in OPTIONS if not _value_of(config, key)]
    for key in idle + without_options:
        *sections, name = key.split(".")
        reduce(operator.getitem, sections, tree).pop(name, None)
    tree["data"] = {name: value for name, value in tree["data"].items() if value != {}}
    return tree


def flat_config(config: Config) -> dict[str, Any]:
    """Return every key that applies with its value, by its dotted name."""
    layer = with_whole_label_map(tree_layer(config_to_dict(config), ""))
    return {key: setting.value for key, setting in layer.items()}


def config_to_yaml(config: Config) -> str:
    return yaml.safe_dump(config_to_dict(config), sort_keys=False, allow_unicode=True)


def with_whole_label_map(layer: Layer) -> Layer:
    """Gather the entries of `data.label_map`, which were flattened like keys, into one value.

    A label may hold dots, and a later layer's map must replace an earlier one's, not add to it.
    """
    prefix = f"{LABEL_MAP}."
    entries = {key: setting for key, setting in layer.items() if key.startswith(prefix)}
    if not entries:
        return layer
    whole = {key.removeprefix(prefix): setting.value for key, setting in entries.items()}
    others = {key: setting for key, setting in layer.items() if key not in entries}
    return others | {LABEL_MAP: Setting(whole, next(iter(entries.values())).place)}


def resolve(layers: Sequence[Layer], source: str) -> Config:
    """Merge the layers into one checked config. `source` names it in messages."""
    layers = [with_whole_label_map(layer) for layer in with_inherited(layers)]
    settings = merge(layers)
    _check_names(settings)
    _check_keys(settings)
    config = _validate(settings, source)
    if idle := _idle_settings(config, settings, layers):
        return _validate({key: value for key, value in settings.items() if key not in idle}, source)
    return config


def _idle_settings(config: Config, settings: Layer, layers: Sequence[Layer]) -> set[str]:
    """Return the keys that are set but would change nothing, and so are to be dropped.

    That is only fair if a later layer switched the key off, as `data.folds` does a preset's
    `data.val_fraction`, or if it states what is so anyway. Any other such key is refused.
    """
    layer_of = {key: index for index, layer in enumerate(layers) for key in layer}
    unmet = [
        (key, need)
        for name, need in idle_keys(config)
        for key in settings
        if key == name or key.startswith(f"{name}.")
    ]
    switched_off = {
        key
        for key, need in unmet
        if settings[key].place == INHERITED
        or any(layer_of.get(switch, -1) > layer_of[key] for switch in need.switches.split())
    }
    for key, need in unmet:
        if key not in switched_off and not _is_neutral(config, key):
            raise UserError(
                f"{settings[key].place}: {key} would change nothing here. It needs {need.text}."
            )
    return {key for key, _ in unmet}


def _value_of(config: Config, key: str) -> object:
    """Return a dotted key's value, or None for a key that only other models have."""
    with suppress(AttributeError):
        return operator.attrgetter(key)(config)
    return None


def _is_neutral(config: Config, name: str) -> bool:
    """Say whether a key that does not apply merely states what is so anyway."""
    key = config_keys(config.model.name).get(name)
    if key is None:
        return False
    value = _value_of(config, name)
    if value is None or key.facts.neutral is None:
        return bool(value == key.field.default)
    return value == key.facts.neutral


def _check_names(settings: Layer) -> None:
    """Refuse a model, router or data set that is neither built in nor a plug-in's."""
    for key, registry in REGISTRIES.items():
        value, place = settings.get(key, (None, ""))
        is_set = value is not None or key == "model.name"
        if is_set and str(value) not in registry:
            raise UserError(f"{place}: {registry.unknown(str(value))}")


def _valid_keys(settings: Layer) -> dict[str, Key]:
    """Return the chosen model's keys, with the options of the chosen router and data set."""
    valid = dict(config_keys(settings["model.name"].value))
    for holder, (chooser, registry) in OPTIONS.items():
        valid.pop(holder, None)
        if chooser not in valid:
            continue
        name = settings[chooser].value if chooser in settings else valid[chooser].field.default
        if name:
            valid |= section_keys(registry[name].options, f"{holder}.")
    return valid


def _check_keys(settings: Layer) -> None:
    """Refuse an unknown key, and drop a section's heading that has nothing under it."""
    valid = _valid_keys(settings)
    for key, setting in list(settings.items()):
        if key in valid:
            continue
        inside = [known for known in valid if known.startswith(f"{key}.")]
        if inside and setting.value is None:
            del settings[key]
        elif inside:
            raise UserError(
                f"{setting.place}: '{key}' is a section. Set a key inside it, such as {inside[0]}."
            )
        else:
            problem = _explain_unknown_key(key, valid, settings["model.name"].value)
            raise UserError(f"{setting.place}: {problem}")


def _explain_unknown_key(key: str, valid: dict[str, Key], model: str) -> str:
    """Say what an unknown key may be: a wrong option, another model's key, or a slip."""
    holder = ".".join(key.split(".")[:2])
    if holder in OPTIONS:
        options = [known for known in valid if known.startswith(holder)]
        advice = suggest(key, options) if options else f"This {OPTIONS[holder][1].kind} has none."
        return f"unknown option '{key}'. {advice}"
    if owners := [name for name in MODELS if key in config_keys(name)]:
        return f"{key} does not apply to the model '{model}', only to {', '.join(owners)}."
    last_part = key.rpartition(".")[2].lower()
    elsewhere = [known for known in valid if known.rpartition(".")[2] == last_part]
    slips = difflib.get_close_matches(key.lower(), valid, n=1, cutoff=0.9)
    if len(elsewhere) == 1:
        return f"unknown key '{key}'. Did you mean '{elsewhere[0]}'?"
    if slips:
        return f"unknown key '{key}'. Did you mean '{slips[0]}'?"
    nearest = difflib.get_close_matches(key.lower(), valid, n=3, cutoff=0)
    return f"unknown key '{key}'. The nearest are {', '.join(nearest)}."


def _validate(settings: Layer, source: str) -> Config:
    """Nest the dotted keys, and let the schema check and convert their values."""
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
        raise UserError(_explain_bad_value(error.errors()[0], settings, source)) from error


def _explain_bad_value(error: Mapping[str, Any], settings: Layer, source: str) -> str:
    """Reword one of pydantic's errors, with the key's value and where it was set."""
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    # If a key may have several types, pydantic adds the type that it tried to the key.
    key = next((known for known in settings if key.startswith(f"{known}.")), key)
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if key not in settings:
        return f"{source}: {problem}."
    value, place = settings[key]
    advice = ""
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].split("'")[1::2]
        nearest = suggest(str(value), choices)
        advice = f" {nearest}" if nearest.endswith("?") else ""
    elif error["type"] == "string_pattern_mismatch":
        problem = "should be auto, cpu, cuda, cuda:N or mps"
    elif error["type"] == "tuple_type":
        problem = "should be a list, such as [32, 64]"
    elif key == LABEL_MAP:
        problem = "should map each old label to one new one, as in {kitten: cat, unsure: null}"
    quoted = "empty" if value is None else repr(value)[:80]
    return f"{place}: {key} is {quoted}, but {problem[0].lower()}{problem[1:]}.{advice}"
