"""From layers of settings to a checked `Config`, and back to YAML."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from pydantic import ValidationError

from capsctl.config.layers import Layer, file_layers, merge, override_layer, tree_layer
from capsctl.config.models import MODEL_CONFIGS
from capsctl.config.presets import find_config
from capsctl.config.relevance import idle_keys
from capsctl.config.schema import Config
from capsctl.config.section import Section
from capsctl.errors import UserError, suggest

_NEUTRAL = {"loss.reconstruction_weight": 0, "model.routing_iterations": 1}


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
    for key, _ in idle_keys(config):
        section, name = key.split(".")
        tree[section].pop(name, None)
    tree["model"] = {"name": config.model.name} | tree["model"]
    return tree


def flat_config(config: Config) -> dict[str, Any]:
    """`config_to_dict` with dotted keys."""
    return {key: setting.value for key, setting in tree_layer(config_to_dict(config), "").items()}


def config_to_yaml(config: Config) -> str:
    return yaml.safe_dump(config_to_dict(config), sort_keys=False, allow_unicode=True)


def config_keys(model: str) -> list[str]:
    """Every dotted key that a config with this model can have."""

    def keys_of(section: type[Section], prefix: str) -> list[str]:
        keys = []
        for name, field in section.model_fields.items():
            kind = MODEL_CONFIGS[model] if prefix + name == "model" else field.annotation
            nested = kind if isinstance(kind, type) and issubclass(kind, Section) else None
            keys += keys_of(nested, f"{prefix}{name}.") if nested else [prefix + name]
        return keys

    return keys_of(Config, "")


def resolve(layers: Sequence[Layer], source: str) -> Config:
    settings = merge(layers)
    _check_keys(settings)
    config = _validate(settings, source)

    # A key that no longer applies is dropped if a later layer switched it off, and refused if not.
    depth = {key: index for index, layer in enumerate(layers) for key in layer}
    idle = [(key, rule) for key, rule in idle_keys(config) if key in settings]
    inherited = {
        key
        for key, rule in idle
        if any(depth.get(s, -1) > depth[key] for s in rule.switches.split())
    }
    for key, rule in idle:
        if key not in inherited and not _is_neutral(config, key):
            raise UserError(
                f"{settings[key].place}: {key} would change nothing here. It needs {rule.needs}."
            )
    if not idle:
        return config
    return _validate({k: v for k, v in settings.items() if k not in dict(idle)}, source)


def _is_neutral(config: Config, key: str) -> bool:
    """Whether a key that doesn't apply merely states what is so anyway."""
    section_name, name = key.split(".")
    section = getattr(config, section_name)
    neutral = _NEUTRAL.get(key, type(section).model_fields[name].default)
    return bool(getattr(section, name) == neutral)


def _check_keys(settings: Layer) -> None:
    model, place = str(settings["model.name"].value), settings["model.name"].place
    if model not in MODEL_CONFIGS:
        raise UserError(f"{place}: no model '{model}'. {suggest(model, MODEL_CONFIGS)}")
    valid = config_keys(model)
    for key, setting in list(settings.items()):
        if key in valid:
            continue
        if inside := [known for known in valid if known.startswith(f"{key}.")]:
            if setting.value is None:  # a heading with nothing under it
                del settings[key]
                continue
            problem = f"'{key}' is a section. Set a key inside it, such as {inside[0]}."
        elif owners := [name for name in MODEL_CONFIGS if key in config_keys(name)]:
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
    location = [
        part for part in error["loc"] if isinstance(part, str) and part not in MODEL_CONFIGS
    ]
    key = ".".join(location)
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
