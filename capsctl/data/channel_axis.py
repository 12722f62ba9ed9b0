"""Finds which axis of an array holds the channels, for arrays of measurements."""

import numpy as np

from capsctl.errors import UserError


def move_channels(
    array: np.ndarray, channel_axis: int, place: str, counts_samples: bool = False
) -> np.ndarray:
    """Move the axis that `data.channel_axis` names to the front of each sample, without a copy.

    With `counts_samples`, the array's first axis counts the samples, and stays first. `place`
    names the array in messages.
    """
    if not -array.ndim <= channel_axis < array.ndim:
        raise UserError(
            f"{place} is an array of {list(array.shape)}, which has no axis {channel_axis}. "
            "Correct data.channel_axis."
        )
    if not counts_samples:
        return np.moveaxis(array, channel_axis, 0)
    if channel_axis % array.ndim == 0:
        raise UserError(f"{place}: axis 0 counts the samples, so it is no data.channel_axis.")
    return np.moveaxis(array, channel_axis, 1)
