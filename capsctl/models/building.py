"""From a plug-in to an entry of the registry, and from an entry to an `Encoder`."""

import inspect
from typing import Any

from capsctl.config.models import ModelConfig
from capsctl.config.plugins import origin
from capsctl.config.registry import MODELS, Entry, options_of
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, plugin_code
from capsctl.models.base import Encoder


def model_entry(code: Any) -> Entry:
    """Describe a plug-in's `Encoder` class for the registry, from its constructor's signature."""
    if not (inspect.isclass(code) and issubclass(code, Encoder)):
        raise UserError(f"A model is a subclass of capsctl.models.Encoder, and {code} is not.")
    # The constructor's first two parameters get the config and the spec. The rest are options.
    parameters = list(inspect.signature(code).parameters)
    options = options_of(code, parameters[:2], code.section)
    return Entry(code, options, parameters[2:], origin(code))


def build_encoder(config: ModelConfig, spec: DataSpec) -> Encoder:
    """Build the architecture that the config names, for the data that `spec` describes."""
    entry = MODELS[config.name]
    if entry.plugin is None:
        return entry.code()(config, spec)
    options = {name: value for name, value in config if name in entry.takes}
    with plugin_code(f"the model '{config.name}'"):
        return entry.code()(config, spec, **options)
