"""Dotted keys, and what the schema says of each."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pydantic.fields import FieldInfo

from capsctl.config.registry import DATASETS, MODELS, ROUTERS
from capsctl.config.schema import Config
from capsctl.config.section import Facts, Need, Section

# The key that holds a plug-in's options, the key that names the plug-in, and where to find it.
OPTIONS = {"model.router": ("model.routing", ROUTERS), "data.source": ("data.name", DATASETS)}


class Key(NamedTuple):
    field: FieldInfo
    facts: Facts


@cache
def section_keys(section: type[Section], prefix: str) -> dict[str, Key]:
    """Of the model's section, only what all models share."""
    keys: dict[str, Key] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys |= section_keys(field.annotation, f"{prefix}{name}.")
        else:
            keys[prefix + name] = Key(field, section.facts(name))
    return keys


def config_keys(model: str) -> dict[str, Key]:
    """Every key that a config with this model can have, but for the options under `OPTIONS`."""
    return section_keys(Config, "") | section_keys(MODELS[model].options, "model.")


def facts_of(key: str) -> Facts:
    """An option has the facts of the key that holds it."""
    key = next((holder for holder in OPTIONS if key.startswith(f"{holder}.")), key)
    found = (keys[key].facts for keys in map(config_keys, MODELS) if key in keys)
    return next(found, Facts())


def idle_keys(config: Config) -> Iterator[tuple[str, Need]]:
    """Each key that would change nothing in this config, with each need that is not met."""
    for name, key in config_keys(config.model.name).items():
        yield from ((name, need) for need in key.facts.needs if not need.holds(config))
