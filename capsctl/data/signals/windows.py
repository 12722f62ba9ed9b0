"""Cuts recordings into the windows that a network takes. C channels, W samples in a window."""

import statistics
from collections.abc import Sequence

import numpy as np

_LONGEST_WHOLE = 16_384  # a second of speech, or half a minute of an ECG
_USUAL_WINDOW = 1024
_SHORTEST_WINDOW = 16
_WINDOWS_WANTED = 32  # of a class's only recording
_ENOUGH_OF_A_CLASS = 3  # recordings, for training, validation and test


def default_window(lengths: Sequence[int], classes: int) -> int:
    """Take signals whole if they are short and many, and else choose a window to cut."""
    usual = statistics.median_low(lengths)
    are_many = len(lengths) >= _ENOUGH_OF_A_CLASS * classes
    if usual <= _LONGEST_WHOLE and (are_many or usual < _WINDOWS_WANTED * _SHORTEST_WINDOW):
        return min(max(lengths), 2 * usual)  # one very long signal must not pad all the others
    return min(_USUAL_WINDOW, usual // _WINDOWS_WANTED)


def window_starts(start: int, stop: int, window: int, hop: int) -> list[int]:
    """Place a window at every `hop` samples, and a last one that ends at `stop`."""
    last = max(start, stop - window)
    return [*range(start, last, hop), last]


def cut_window(values: np.ndarray, start: int, window: int) -> np.ndarray:
    """Cut [C,W] from a recording. One that is too short goes on at each channel's own mean."""
    part = values[:, start : start + window]
    if part.shape[1] == window:
        return part
    padding = np.repeat(part.mean(1, keepdims=True), window - part.shape[1], axis=1)
    return np.concatenate([part, padding], axis=1)
