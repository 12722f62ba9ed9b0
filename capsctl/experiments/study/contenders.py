"""The models that a study compares. All have the same data, batches and number of steps."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from capsctl.commands.train import run_name
from capsctl.config import Config, flat_config
from capsctl.config.keys import config_keys
from capsctl.config.layers import Layer, file_layers, merge, override_layer
from capsctl.config.presets import find_config
from capsctl.config.registry import MODELS
from capsctl.config.schema import LENGTHS
from capsctl.config.search import Settings, Space, checked_space, usual_space, with_settings
from capsctl.config.segmenters import SegmenterConfig
from capsctl.errors import UserError
from capsctl.experiments.study.data import StudyData

CAPSULES, CNN, LINEAR = "capsules", "cnn", "linear"
PAIR = (CAPSULES, CNN)  # which the study is about
PRETRAINED = "pretrained-"  # begins the names of those three on a backbone
DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"

_LINEAR_RECIPE = ("train.optimizer=adam", "train.lr=0.1", "train.weight_decay=0.01")
_SHARED = ("data.", "runtime.", "seed", "train.batch_size", *LENGTHS)  # by all contenders
_NOT_SEARCHED = ("model.head", "model.backbone", *_SHARED)


@dataclass(frozen=True)
class Contender:
    """A model with its recipe, and the settings of it that are searched."""

    name: str
    description: str  # ends the sentence "It is ..."
    layers: Sequence[Layer]
    space: Space
    rival: str | None  # the contender that is tested against this one

    def config(self, settings: Settings, overrides: Sequence[str] = ()) -> Config:
        """Give its config with a trial's settings, and with the `overrides` of one training."""
        return with_settings([*self.layers, override_layer(overrides)], settings, self.name)


def backbone_stays_frozen(config: Config) -> bool:
    """Say whether a model has a backbone that no step of its training changes."""
    return config.model.is_staged and not config.train.fine_tune_steps


def choose_backbone(preset: Sequence[Layer], own: Layer) -> str | None:
    """Give the user's backbone, or else the usual one if the model and the installation allow."""
    if "model.backbone" in own:
        return own["model.backbone"].value
    takes_one = "model.backbone" in config_keys(merge(preset)["model.name"].value)
    return DEFAULT_BACKBONE if takes_one and find_spec("timm") else None


def pick_contenders(
    data: StudyData,
    space: Space,
    given: Collection[str],
    added: Sequence[str],
    backbone: str | None,
) -> list[Contender]:
    """List the usual contenders, and then those that the user has `added`.

    `space` has the keys that the user wants searched, and `given` those with one value.
    """
    for key in space:
        if key.startswith(_NOT_SEARCHED) and not key.startswith("data.augment."):
            raise UserError(f"A study cannot search {key}. Give it one value, or use --add.")
    if flat_config(data.config).get("model.head") != "capsules":
        raise UserError("A study sets model.head itself. For another head, use --add model.head=X.")

    def network(name: str, about: str, layers: list[Layer], rival: str | None) -> Contender:
        config = with_settings(layers, {}, name)
        own = {key: v for key, v in usual_space(config).items() if key not in given}
        own |= {key: v for key, v in space.items() if key in flat_config(config)}
        return Contender(name, about, layers, checked_space(own, layers, name), rival)

    def linear(name: str, about: str, settings: list[str], rival: str) -> Contender:
        model = "linear-masks" if isinstance(data.config.model, SegmenterConfig) else "linear"
        plain = [_without(layer, ("data.augment.",)) for layer in data.layers]
        layers = [*plain, override_layer([f"model.name={model}", *_LINEAR_RECIPE, *settings])]
        return Contender(name, about, layers, usual_space(with_settings(layers, {}, name)), rival)

    scratch, softmax = data.layers, override_layer(["model.head=softmax"])
    contenders = [
        network(CAPSULES, "the capsule network", scratch, None),
        network(CNN, "the same network without capsules", [*scratch, softmax], CAPSULES),
        linear(LINEAR, "a linear model of the input's own values", [], CAPSULES),
    ]
    if backbone and data.dataset.spec.channels in (1, 3):
        on_it = [*scratch, override_layer([f"model.backbone={backbone}"])]
        config = with_settings(on_it, {}, "the study")
        keys = ("model.backbone", "model.pretrained", "model.backbone_side")
        settings = [f"{key}={flat_config(config)[key]}" for key in keys]
        if backbone_stays_frozen(config):
            # It then needs no optimiser state, which would triple each checkpoint.
            on_it.append(override_layer(["model.backbone_lr_scale=0"]))
        features, first = f"the features of {backbone}", PRETRAINED + CAPSULES
        contenders += [
            network(first, f"capsules on {features}", on_it, CAPSULES),
            network(PRETRAINED + CNN, f"a plain head on {features}", [*on_it, softmax], first),
            linear(PRETRAINED + LINEAR, f"a linear model of {features}", settings, first),
        ]
    for text in added:
        name, about, layers = _added(text, scratch)
        if name in [contender.name for contender in contenders]:
            name = f"{name}-{len(contenders) + 1}"
        contenders.append(network(name, about, layers, CAPSULES))
    _require_every_key_searched(space, contenders, scratch)
    return contenders


def _added(text: str, capsules: list[Layer]) -> tuple[str, str, list[Layer]]:
    """Give the name, description and layers of what `--add TEXT` means."""
    if "=" in text:
        settings = shlex.split(text)
        layer = override_layer(settings)
        if shared := [key for key in layer if key.startswith(_SHARED)]:
            raise UserError(
                f"--add {text}: all contenders share {shared[0]}. Set it without --add."
            )
        short = "_".join(f"{key.rpartition('.')[2]}={layer[key].value}" for key in layer)
        name = re.sub(r"[^\w=.+-]+", "_", short)[:60]
        return name, f"the capsule network with {text}", [*capsules, layer]
    if text in MODELS:
        layer = override_layer([f"model.name={text}"])
        return run_name(text), f"the model '{text}'", [*capsules, layer]
    own = [_without(layer, (*_SHARED, "published.")) for layer in file_layers(find_config(text))]
    shared_layers = [
        {k: v for k, v in layer.items() if k.startswith(_SHARED)} for layer in capsules
    ]
    no_refit = override_layer(["train.refit_steps=0"])
    return run_name(text), f"the model and recipe of {text}", [*own, *shared_layers, no_refit]


def _without(layer: Layer, prefixes: tuple[str, ...]) -> Layer:
    return {key: setting for key, setting in layer.items() if not key.startswith(prefixes)}


def _require_every_key_searched(
    space: Space, contenders: Sequence[Contender], layers: Sequence[Layer]
) -> None:
    """Refuse a key to search that no contender has, with the config's own words for it."""
    for key, values in space.items():
        if not any(key in contender.space for contender in contenders):
            checked_space({key: values}, layers, "the study")
            raise UserError(f"No contender has {key}, so it cannot be searched.")
