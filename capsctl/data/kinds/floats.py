"""What the kinds of input share whose samples are measurements, such as signals.

They are stored as floats, and reach the network as [B,C,H,W] in their own units. Its first layer
standardises each channel, so a checkpoint and an export take the values as they were measured.
A decoder draws in [0, 1], which stands for each channel's range in `DataSpec.channel_ranges`.
"""

from typing import Any

import numpy as np
from torch import Tensor, nn

from capsctl.data.kinds.base import InputKind
from capsctl.nn.standardize import ChannelRanges, DrawingScale, StandardizeChannels

_OUTLYING_SHARE = 0.0005  # of a channel's values, at each end, that lie outside its range
_MARGIN = 0.1  # of the range, added at each end, as a sigmoid never reaches 0 or 1


class Floats(InputKind):
    """Samples of any number of channels, each with a scale of its own."""

    def statistics(self, inputs: Tensor) -> dict[str, Any]:
        """Measure each channel's mean, deviation and range. A constant one gets a unit scale."""
        means, deviations, ranges = [], [], []
        for channel in inputs.unbind(1):
            values = channel.numpy().astype(np.float64)
            low, high = np.quantile(values, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE])
            deviation = values.std() if np.ptp(values) else 1.0
            margin = _MARGIN * max(high - low, deviation)
            means.append(float(values.mean()))
            deviations.append(float(deviation))
            ranges.append((float(low - margin), float(high + margin)))
        return {"mean": tuple(means), "std": tuple(deviations), "channel_ranges": tuple(ranges)}

    def dataset_standardizer(self) -> nn.Module:
        """Divide by the true deviations, however small: an EEG in volts varies by millionths."""
        return StandardizeChannels(self.spec.mean, self.spec.std, least_std=0)

    def drawing_scale(self) -> DrawingScale:
        return ChannelRanges(self._ranges())

    def drawn_mean(self) -> float:
        pairs = zip(self.spec.mean, self._ranges(), strict=True)
        drawn = [(mean - low) / (high - low) for mean, (low, high) in pairs]
        return float(np.clip(np.mean(drawn), 0.01, 0.99))

    def _ranges(self) -> tuple[tuple[float, float], ...]:
        """Give each channel's range, or a stand-in while the data is not measured yet."""
        return self.spec.channel_ranges or ((-1.0, 1.0),) * self.spec.channels
