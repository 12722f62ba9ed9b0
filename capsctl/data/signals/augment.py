"""Batched augmentation of signals [B,C,1,L], with a draw of its own for each one."""

import math

import torch
from torch import Tensor

from capsctl.config.data import AugmentConfig
from capsctl.data.draws import uniform


def augment(signals: Tensor, keys: Tensor, config: AugmentConfig) -> Tensor:
    """Move, stretch, amplify and offset each signal, by the draws of its key in `keys` [B].

    These change what the decoder should draw too.
    """
    shift, stretch, gain = 2 * uniform(keys, 3, "signal") - 1
    if config.shift or config.translate or config.scale:
        farthest = config.shift + config.translate * signals.shape[3]
        stretches = 1 + config.scale * stretch if config.scale else None
        signals = moved(signals, (farthest * shift).round(), stretches)
    if config.gain:
        signals = amplified(signals, 1 + config.gain * gain)
    if config.offset:
        offsets = 2 * uniform(keys, signals.shape[1], "offset").T - 1  # [B,C]
        signals = signals + config.offset * offsets[..., None, None] * deviation(signals)
    return signals


def corrupt(signals: Tensor, keys: Tensor, config: AugmentConfig) -> Tensor:
    """Add noise, and hide a stretch of time. The decoder should draw the signals without these."""
    length = signals.shape[3]
    if config.noise:
        # Uniform noise of unit deviation.
        draws = uniform(keys, signals[0].numel(), "noise").T.reshape(signals.shape)
        signals = signals + config.noise * math.sqrt(12) * (draws - 0.5) * deviation(signals)
    if config.erase:
        middles = uniform(keys, 1, "erase").view(-1, 1, 1, 1)
        times = (torch.arange(length, device=signals.device) + 0.5) / length
        is_hidden = (times - middles).abs() < config.erase / 2
        signals = torch.where(is_hidden, signals.mean(3, keepdim=True), signals)
    return signals


def moved(signals: Tensor, shifts: Tensor, stretches: Tensor | None = None) -> Tensor:
    """Delay each signal by `shifts` [B] whole samples, and stretch it about its middle.

    What a move uncovers is the signal's mirror image, which has no jump. Only a stretch
    interpolates, as that dulls the highest frequencies.
    """
    last = signals.shape[3] - 1
    times = torch.arange(last + 1, device=signals.device) - shifts[:, None]  # [B,L]
    if stretches is not None:
        times = last / 2 + (times - last / 2) / stretches[:, None]
    times = last - (times.remainder(2 * last) - last).abs()

    def at(places: Tensor) -> Tensor:
        return signals.gather(3, places.long()[:, None, None].expand_as(signals))

    if stretches is None:
        return at(times)
    return torch.lerp(at(times.floor()), at(times.ceil()), times.frac()[:, None, None])


def amplified(signals: Tensor, gains: Tensor) -> Tensor:
    """Scale each signal by `gains` [B], about each channel's own mean."""
    mean = signals.mean(3, keepdim=True)
    return mean + (signals - mean) * gains.view(-1, 1, 1, 1)


def deviation(signals: Tensor) -> Tensor:
    """Give each channel's own standard deviation, [B,C,1,1]."""
    return (signals - signals.mean(3, keepdim=True)).square().mean(3, keepdim=True).sqrt()
