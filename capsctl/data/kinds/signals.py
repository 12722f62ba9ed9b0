"""Signals of C channels, whose windows of L samples reach the network as [B,C,1,L]."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.disturbances import Disturbance, Movement
from capsctl.data.kinds.floats import Floats
from capsctl.data.signals.augment import augment, corrupt
from capsctl.data.signals.disturbances import MOVEMENTS, Delay, Gain, Hiss, Stretch
from capsctl.data.signals.wording import of_signals
from capsctl.data.split import Batch
from capsctl.errors import UserError, counted, some_of
from capsctl.nn.standardize import StandardizeImage


class Signals(Floats):
    """Measurements over time, such as an ECG, a vibration or a sound."""

    exported_name = "signals"

    def reader(self, config: DataConfig) -> NoReturn:
        raise UserError("This model takes signals, not images.")

    def require_pixels(self, purpose: str) -> NoReturn:
        raise UserError(f"{purpose} pixels, and this model takes signals.")

    def batch(self, stored: Tensor, targets: Tensor) -> Batch:
        return Batch(stored[:, 0], targets, stored)

    def augmented_batch(
        self, stored: Tensor, targets: Tensor, keys: Tensor, config: AugmentConfig
    ) -> Batch:
        signals = augment(stored[:, 0], keys, config)
        return Batch(corrupt(signals, keys, config), targets, signals[:, None])

    def disturbances(self) -> list[Disturbance]:
        return [Delay(), Stretch(), Gain(), Hiss()]

    def movements(self) -> dict[str, Movement]:
        return MOVEMENTS

    def image_standardizer(self) -> nn.Module:
        """Bring the channels to one scale first, and then standardise each window by itself."""
        return nn.Sequential(self.dataset_standardizer(), StandardizeImage())

    def preview(self, inputs: Tensor) -> Tensor:
        """Give the curves [...,C,L]."""
        return inputs[..., 0, :]

    def describe(self) -> str:
        signals, window = self.spec.signals, self.spec.size[1]
        assert signals is not None
        text = f"{counted(self.spec.channels, 'channel')} of {window:,} samples"
        if signals.channel_names:
            text += f" ({some_of(signals.channel_names, 6)})"
        if signals.rate:
            text += f" at {signals.rate:g} Hz"
        if signals.longest > window:
            text = f"windows of {text}"
        return f"{text}; shorter signals are padded" if signals.shortest < window else text

    def reworded(self, text: str) -> str:
        return of_signals(text)

    def shape_settings(self, config: DataConfig) -> dict[str, Any]:
        return {"input": "signals", "signals": {"window": self.spec.size[1]}}

    def exported_example(self, count: int) -> Tensor:
        """Make noise [count,C,L] with each channel's mean and deviation."""
        generator = torch.Generator().manual_seed(count)
        noise = torch.randn(count, self.spec.channels, self.spec.size[1], generator=generator)
        return torch.tensor(self.spec.mean)[:, None] + torch.tensor(self.spec.std)[:, None] * noise

    def from_exported(self, inputs: Tensor) -> Tensor:
        return inputs[:, :, None]

    def preprocessing(self, config: DataConfig) -> dict[str, Any]:
        assert self.spec.signals is not None
        return {
            "channels": self.spec.channels,
            "channel_names": self.spec.signals.channel_names,
            "length": self.spec.size[1],
            "rate": self.spec.signals.rate,
            "scaling": "none: the units of training, with a WAV file's full scale as 1",
            "shorter": "pad the end with each channel's own mean",
            "longer": "cut windows end to end, with the last at the end, and average their outputs",
        }
