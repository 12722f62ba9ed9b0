"""Finds the channels and the time in an array. N signals of C channels and L samples."""

import numpy as np

from capsctl.data.channel_axis import move_channels
from capsctl.errors import UserError

# The channels are the shorter axis if the other is so many times longer. Few channels need less.
_CLEAR_RATIO = 8
_FEW_CHANNELS = 32
_CLEAR_RATIO_OF_FEW = 4


def as_signals(
    array: np.ndarray, place: str, channel_axis: int | None, channels: int | None = None
) -> np.ndarray:
    """Arrange [N,L], [N,C,L] or [N,L,C] as [N,C,L], without a copy.

    `channels` is their number, if a trained model knows it. `place` names the array in messages.
    """
    if array.ndim < 2 or not len(array):
        raise UserError(f"{place} should be [N,L], [N,C,L] or [N,L,C], not {list(array.shape)}.")
    return _arranged(array, place, channel_axis, channels, is_set=True)


def as_signal(
    array: np.ndarray, place: str, channel_axis: int | None, channels: int | None = None
) -> np.ndarray:
    """Arrange one recording [L], [C,L] or [L,C] as [C,L], without a copy."""
    return _arranged(np.atleast_1d(array), place, channel_axis, channels, is_set=False)


def _arranged(
    array: np.ndarray, place: str, channel_axis: int | None, channels: int | None, is_set: bool
) -> np.ndarray:
    """Give the array with the channels and then the time as its last two axes."""
    _require_real_numbers(array, place)
    first = 1 if is_set else 0
    samples = array.shape[:first]
    axes = [axis for axis in range(first, array.ndim) if array.shape[axis] != 1]
    sizes = [array.shape[axis] for axis in axes]
    if len(axes) > 2:
        raise UserError(
            f"{place} is an array of {list(array.shape)}, and a signal has only channels and time. "
            "For pictures, use the preset `custom`. capsctl takes no video and no whole volumes."
        )
    if len(axes) < 2 or not array.size:
        return array.reshape(*samples, 1, int(np.prod(sizes)))
    if channels in sizes and sizes[0] != sizes[1]:
        channel_axis = axes[sizes.index(channels)]
    elif channel_axis is None:
        channel_axis = _clearly_shorter(array, axes, place)
    moved = move_channels(array, channel_axis, place, counts_samples=is_set)
    if moved.shape[first] == 1:
        raise UserError(f"{place} is an array of {list(array.shape)}. Correct data.channel_axis.")
    return moved.reshape(*samples, moved.shape[first], -1)


def _clearly_shorter(array: np.ndarray, axes: list[int], place: str) -> int:
    """Give that one of two axes which is so much shorter that it must hold the channels."""
    shorter, longer = sorted(axes, key=lambda axis: array.shape[axis])
    channels, length = array.shape[shorter], array.shape[longer]
    if length >= channels * (_CLEAR_RATIO_OF_FEW if channels <= _FEW_CHANNELS else _CLEAR_RATIO):
        return shorter
    raise UserError(
        f"{place} is an array of {list(array.shape)}, and it is unclear which axis is time. Set "
        f"data.channel_axis={shorter} for {channels:,} channels of {length:,} samples, or "
        f"data.channel_axis={longer} for {length:,} channels of {channels:,}."
    )


def _require_real_numbers(array: np.ndarray, place: str) -> None:
    if array.dtype.kind == "c":
        raise UserError(
            f"{place} holds complex numbers. Save their real and imaginary parts as two channels."
        )
    if array.dtype.kind not in "buif":
        raise UserError(f"{place} should hold numbers. capsctl takes no text.")
