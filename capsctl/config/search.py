"""The settings that `tune` and `study` search: `KEY=V1,V2` and `KEY=LOW..HIGH`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from capsctl.config.keys import facts_of
from capsctl.config.layers import Layer, override_layer
from capsctl.config.loading import flat_config, resolve
from capsctl.config.schema import Config
from capsctl.config.sweep import split_at_commas
from capsctl.errors import UserError

# With other values of these, a trial would be judged on other samples.
_SPLITTING_KEYS = (
    "data.name",
    "data.split_seed",
    "data.folds",
    "data.resplit",
    "data.task",
    "data.val_fraction",
    "data.test_fraction",
    "data.test_limit",
)
_USUAL_FACTORS = {"train.lr": 5, "train.weight_decay": 10}  # either way from the config's value


class Range(NamedTuple):
    """The numbers from `low` to `high`. If the two are integers, so are all."""

    low: float
    high: float

    @property
    def is_logarithmic(self) -> bool:
        """Say whether the range is so wide that each factor of ten deserves as many trials."""
        return self.low > 0 and self.high >= 10 * self.low

    def __str__(self) -> str:
        return f"{self.low:.3g}..{self.high:.3g}"


Space = dict[str, Range | list[str]]  # for each searched key, its range or its choices
Settings = Mapping[str, object]  # one value for each


def describe_space(space: Space) -> str:
    """Write a space as it is typed."""
    return " ".join(
        f"{key}={values if isinstance(values, Range) else ','.join(values)}"
        for key, values in space.items()
    )


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], Space]:
    """Sort a command line's arguments into plain overrides, and the keys to search."""
    fixed, space = [], Space()
    for argument in arguments:
        key, _, text = argument.partition("=")
        facts = facts_of(key)
        values = _range_in(argument) or split_at_commas(text)
        if facts.text or facts.path or len(values) == 1:
            fixed.append(argument)
            space.pop(key, None)
        elif facts.incidental or key in _SPLITTING_KEYS:
            raise UserError(
                f"{argument}: {key} is no setting to choose by a validation score. Give it one "
                "value, or compare its values with `capsctl sweep`."
            )
        else:
            space[key] = values
    return fixed, space


def _range_in(argument: str) -> Range | None:
    """Read `KEY=LOW..HIGH`, which is a range only if both ends are numbers."""
    try:
        low, high = map(float, argument.partition("=")[2].split(".."))
    except ValueError:
        return None
    if not -math.inf < low < high < math.inf:
        raise UserError(f"{argument}: a range is LOW..HIGH, with LOW below HIGH.")
    return Range(low, high)


def with_settings(layers: Sequence[Layer], settings: Settings, source: str) -> Config:
    """Lay one trial's settings over a config's layers.

    One setting may switch another off, as `model.routing=attention` does the iterations. Such
    switches go last, so that the other is dropped and not refused.
    """
    needs = [need for key in settings for need in facts_of(key).needs]
    switches = {switch for need in needs for switch in need.switches.split()}
    keys = sorted(settings, key=lambda key: key in switches)
    return resolve([*layers, *(override_layer([f"{k}={settings[k]}"]) for k in keys)], source)


def checked_space(space: Space, layers: Sequence[Layer], source: str) -> Space:
    """Try each choice and each end of a range, and give the space with its integers as such."""

    def texts(values: Range | list[str]) -> list[str]:
        return [f"{end:.15g}" for end in values] if isinstance(values, Range) else values

    firsts = {key: texts(values)[0] for key, values in space.items()}
    taken: dict[str, list[object]] = {key: [] for key in space}
    for key, values in space.items():
        for text in texts(values):
            config = flat_config(with_settings(layers, firsts | {key: text}, source))
            for applying in space.keys() & config.keys():
                taken[applying].append(config[applying])
    checked = dict(space)
    for key, values in space.items():
        if isinstance(values, Range) and any(isinstance(value, int) for value in taken[key]):
            checked[key] = Range(round(values.low), round(values.high))
    return checked


def usual_space(config: Config) -> Space:
    """Give the ranges that matter most for any model, around a config's own values."""
    values = flat_config(config)
    return {
        key: Range(values[key] / factor, values[key] * factor)
        for key, factor in _USUAL_FACTORS.items()
        if values[key] > 0
    }


def opening_trials(config: Config, space: Space) -> list[Settings]:
    """List what to try before anything is drawn at random.

    That is the config's own values, and then a higher and a lower learning rate, which is how
    a person would spend very few trials. Keys that these leave out are drawn.
    """
    values, own = flat_config(config), {}
    for key, allowed in space.items():
        value = values.get(key)
        if not isinstance(allowed, Range):
            if same := [text for text in allowed if text.lower() == str(value).lower()]:
                own[key] = same[0]
        elif value is not None and allowed.low <= value <= allowed.high:
            own[key] = value
    rates = space.get("train.lr")
    if not isinstance(rates, Range) or "train.lr" not in own:
        return [own]
    usual = {key: value for key, value in own.items() if key in _USUAL_FACTORS}
    others = (config.train.lr * 2.5, config.train.lr / 2.5)
    return [own, *(usual | {"train.lr": r} for r in others if rates.low <= r <= rates.high)]
