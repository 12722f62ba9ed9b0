"""Every architecture, by the name that `model.name` gives it."""

from collections.abc import Callable
from typing import Any

from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder
from capsctl.models.capsnet import CapsNet
from capsctl.models.cnn import CNN
from capsctl.models.efficient import EfficientCapsNet
from capsctl.models.em import EMNet
from capsctl.models.fast import FastNet
from capsctl.models.mcnet import MCNet

ENCODERS: dict[str, Callable[[Any, DataSpec], Encoder]] = {
    "capsnet": CapsNet,
    "mcnet": MCNet,
    "cnn": CNN,
    "em": EMNet,
    "efficient": EfficientCapsNet,
    "fast": FastNet,
}
