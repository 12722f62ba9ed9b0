"""From a plug-in to an entry of the registry, and from an entry to an `Encoder`."""

import inspect
from typing import Any

from capsctl.config.models import ModelConfig
from capsctl.config.plugins import origin
from capsctl.config.registry import MODELS, Entry, options_of
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, plugin_code
from capsctl.models.base import Encoder


def _given(code: type[Encoder]) -> list[str]:
    """The constructor's first two parameters get the config and the spec."""
    return list(inspect.signature(code).parameters)[:2]


def model_entry(code: Any) -> Entry:
    if not (inspect.isclass(code) and issubclass(code, Encoder)):
        raise UserError(f"A model is a subclass of capsctl.models.Encoder, and {code} is not.")
    options = options_of(code, _given(code), code.section)
    return Entry(code, options, list(inspect.signature(code).parameters)[2:], origin(code))


def build_encoder(config: ModelConfig, spec: DataSpec) -> Encoder:
    entry = MODELS[config.name]
    if entry.plugin is None:
        return entry.code()(config, spec)
    options = {name: value for name, value in config if name in entry.takes}
    with plugin_code(f"the model '{config.name}'"):
        return entry.code()(config, spec, **options)
