"""Dotted keys such as `train.lr`, and what the schema says of each."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pydantic.fields import FieldInfo

from capsctl.config.registry import DATASETS, MODELS, ROUTERS
from capsctl.config.schema import Config
from capsctl.config.section import Facts, Need, Section

# The key that holds a plug-in's options, the key that names the plug-in, and where to find it.
OPTIONS = {"model.router": ("model.routing", ROUTERS), "data.source": ("data.name", DATASETS)}
# This key's value is a mapping that is kept whole, as its entries are labels, and no keys.
LABEL_MAP = "data.label_map"


class Key(NamedTuple):
    """A key's type and default, with all else that is known of it."""

    field: FieldInfo
    facts: Facts


@cache
def section_keys(section: type[Section], prefix: str) -> dict[str, Key]:
    """Return a section's keys at any depth. Of the model's, these are the ones all models share."""
    keys: dict[str, Key] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys |= section_keys(field.annotation, f"{prefix}{name}.")
        else:
            keys[prefix + name] = Key(field, section.facts(name))
    return keys


def config_keys(model: str) -> dict[str, Key]:
    """Return every key that a config with this model can have, but for plug-ins' options."""
    return section_keys(Config, "") | section_keys(MODELS[model].options, "model.")


def facts_of(key: str) -> Facts:
    """Look up a key's facts. A plug-in's option has those of the key that holds it."""
    for holder in (*OPTIONS, LABEL_MAP):
        if key.startswith(f"{holder}."):
            key = holder
    for keys in map(config_keys, MODELS):
        if key in keys:
            return keys[key].facts
    return Facts()


def idle_keys(config: Config) -> Iterator[tuple[str, Need]]:
    """Yield each key that would change nothing in this config, with each need that is not met."""
    for name, key in config_keys(config.model.name).items():
        yield from ((name, need) for need in key.facts.needs if not need.holds(config))
