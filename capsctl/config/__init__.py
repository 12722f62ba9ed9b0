"""The config's schema and loading. Nothing here imports torch, so errors come at once."""

from capsctl.config.loading import (
    config_from_dict,
    config_to_dict,
    config_to_yaml,
    flat_config,
    load_config,
    with_overrides,
)
from capsctl.config.schema import Config

__all__ = [
    "Config",
    "config_from_dict",
    "config_to_dict",
    "config_to_yaml",
    "flat_config",
    "load_config",
    "with_overrides",
]
