"""The changes under which `capsctl inspect` watches a model of signals [B,C,1,L]."""

import torch
from torch import Tensor

from capsctl.data.disturbances import Disturbance, Movement, normal_like
from capsctl.data.draws import uniform
from capsctl.data.signals.augment import amplified, deviation, moved


def _delayed(signals: Tensor, shares: Tensor) -> Tensor:
    return moved(signals, (shares * signals.shape[3]).round())


def _stretched(signals: Tensor, factors: Tensor) -> Tensor:
    return moved(signals, torch.zeros_like(factors), factors)


def _either_way(keys: Tensor, amount: float) -> Tensor:
    """Give each signal the amount [B], and half of them with a minus."""
    return torch.where(uniform(keys, 1, "direction")[0] < 0.5, -amount, amount)


class Delay(Disturbance):
    name, unit, amounts = "shift", "share of the window", (0.05, 0.1, 0.2)

    def apply(self, inputs: Tensor, keys: Tensor, amount: float) -> Tensor:
        return _delayed(inputs, _either_way(keys, amount))


class Stretch(Disturbance):
    name, unit, amounts = "stretch", "change in duration", (0.05, 0.1, 0.2)

    def apply(self, inputs: Tensor, keys: Tensor, amount: float) -> Tensor:
        return _stretched(inputs, 1 + _either_way(keys, amount))


class Gain(Disturbance):
    name, unit, amounts = "gain", "change in amplitude", (0.1, 0.25, 0.5)

    def apply(self, inputs: Tensor, keys: Tensor, amount: float) -> Tensor:
        return amplified(inputs, 1 + _either_way(keys, amount))


class Hiss(Disturbance):
    name, unit, amounts = "noise", "share of each channel's own deviation", (0.1, 0.3, 1.0)

    def apply(self, inputs: Tensor, keys: Tensor, amount: float) -> Tensor:
        return inputs + amount * deviation(inputs) * normal_like(inputs, keys)


MOVEMENTS = {
    "shift": Movement((-0.15, -0.1, -0.05, 0, 0.05, 0.1, 0.15), _delayed),
    "stretch": Movement((0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3), _stretched),
    "gain": Movement((0.55, 0.7, 0.85, 1, 1.15, 1.3, 1.45), amplified),
}
