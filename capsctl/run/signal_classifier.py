"""A trained model of signals as an object that takes recordings.

N recordings of C channels and any length L; n windows of W samples.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.data.signals.axes import as_signal, as_signals
from capsctl.data.signals.recordings import Recording, SignalFormat, SignalSource
from capsctl.data.signals.windows import cut_window, window_starts
from capsctl.errors import UserError
from capsctl.run.classifier import Classifier, in_batches
from capsctl.run.trained import TrainedRun
from capsctl.tasks import ClassTask

log = logging.getLogger(__name__)

Outputs = dict[str, Tensor]

_FAR_FACTOR = 30  # between a recording's deviation and that of training
_FAR_DEVIATIONS = 10  # between their means


class Windows(NamedTuple):
    """One recording as the network sees it."""

    values: Tensor  # [n,C,1,W]
    starts: list[int]  # in samples


class SignalClassifier(Classifier):
    """Runs a trained model on signals, in the units that it was trained on.

    Signals are paths, or arrays or tensors [N,L], [N,C,L] or [N,L,C], or a list of recordings of
    any lengths. Each recording gets one answer, the mean of its windows' outputs. `prepare` gives
    the windows themselves, which every method takes too.
    """

    def __init__(self, run: TrainedRun) -> None:
        super().__init__(run)
        self.signal_format = SignalFormat(run.config.data, run.network.spec)

    def prepare(self, images: Any, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give what the network sees: the windows [n,C,1,W] of one recording after another."""
        found = [windows.values for windows in self._each(images, invert, drawing)]
        spec = self.network.spec
        return torch.cat([torch.empty(0, spec.channels, *spec.size), *found]).to(self.device)

    def windows(self, source: SignalSource, place: str) -> Windows:
        """Read one recording, and cut it into windows. `place` names it in messages."""
        recording, window = self.signal_format.read(source, place), self.network.spec.size[1]
        self._warn_if_unusual(recording, place)
        starts = window_starts(0, recording.values.shape[1], window, window)
        cut = np.stack([cut_window(recording.values, start, window) for start in starts])
        return Windows(torch.from_numpy(cut)[:, :, None], starts)

    def outputs_of_each(self, recordings: list[Windows]) -> list[Outputs]:
        """Run the network on all these windows in full batches, and give each recording's own."""
        batches = torch.cat([windows.values for windows in recordings]).split(self.batch_size)
        found = [self.outputs_of(batch.to(self.device)) for batch in batches]
        counts = [len(windows.starts) for windows in recordings]
        parts = {name: torch.cat([f[name] for f in found]).split(counts) for name in found[0]}
        return [{name: parts[name][row] for name in parts} for row in range(len(counts))]

    def averaged(self, each: list[Outputs]) -> Outputs:
        """Give each recording's mean output over its windows, with a row for each recording."""
        means = {name: torch.stack([own[name].mean(0) for own in each]) for name in each[0]}
        if isinstance(self.task, ClassTask):  # so that the best score has the best probability
            means["probabilities"] = self.task.probabilities(means["scores"])
        return means

    def typical_window(self, windows: Windows) -> int:
        """Choose the window whose answer is nearest to its whole recording's."""
        if len(windows.starts) == 1:
            return 0
        answers = next(iter(self.outputs_of_each([windows])[0].values()))
        return int((answers - answers.mean(0)).square().sum(1).argmin())

    def _answers(self, images: Any, invert: bool, drawing: bool) -> Iterator[Outputs]:
        for recordings in self.in_batches(self._each(images, invert, drawing)):
            yield self.averaged(self.outputs_of_each(recordings))

    def in_batches(self, recordings: Iterable[Any]) -> Iterator[list[Any]]:
        """Gather short recordings into batches. Long ones fill batches by themselves."""
        signals, window = self.network.spec.signals, self.network.spec.size[1]
        assert signals is not None
        return in_batches(
            recordings, max(1, self.batch_size * window // max(window, signals.longest))
        )

    def _batches(self, images: Any, invert: bool, drawing: bool) -> Iterator[Tensor]:
        for recordings in self.in_batches(self._each(images, invert, drawing)):
            values = torch.cat([windows.values for windows in recordings])
            yield from (batch.to(self.device) for batch in values.split(self.batch_size))

    def _each(self, signals: Any, invert: bool, drawing: bool) -> Iterator[Windows]:
        """Give the windows of each recording in what the user passed, which may be one or many."""
        refuse_options_of_images(invert, drawing)
        spec = self.network.spec
        if isinstance(signals, Tensor) and signals.shape[1:] == (spec.channels, *spec.size):
            if not signals.isfinite().all():
                raise UserError("The windows hold NaN or infinite values. Fill the gaps.")
            yield from (Windows(window[None].float().cpu(), [0]) for window in signals)
            return
        for number, source in enumerate(self._recordings(signals)):
            place = str(source) if isinstance(source, Path) else f"signals[{number}]"
            yield self.windows(source, place)

    def _recordings(self, signals: Any) -> Iterator[SignalSource]:
        axis, channels = self.network.config.data.channel_axis, self.signal_format.stored_channels
        if isinstance(signals, str | os.PathLike | Recording):
            signals = [signals]
        elif hasattr(signals, "shape") and (array := _as_array(signals)).dtype.kind not in "OUS":
            # Two axes are one recording if it has several channels, and else one in each row.
            has_several = self.network.spec.channels > 1
            is_one = array.ndim < 2 or (array.ndim == 2 and (has_several or array.shape[1] == 1))
            if not is_one:
                each = as_signals(array, "The input", axis, channels) if len(array) else ()
                yield from map(Recording, each)
                return
            signals = [array]
        if not isinstance(signals, Iterable):
            raise UserError(f"Expected paths or arrays, not {type(signals).__name__}.")
        for signal in signals:
            if isinstance(signal, str | os.PathLike):
                yield Path(signal)
            elif isinstance(signal, Recording):
                yield signal
            else:
                yield Recording(as_signal(_as_array(signal), "A signal", axis, channels))

    def _warn_if_unusual(self, recording: Recording, place: str) -> None:
        """Warn of a constant recording, and once of one that seems to be in other units."""
        if recording.is_constant:
            log.warning(f"{place} is constant, so its answer means nothing.")
            return
        if self._warned:
            return
        spec, values = self.network.spec, recording.values
        # Quiet stretches are common, so only a far larger scale or another level tells.
        is_larger = (values.std(1) > _FAR_FACTOR * np.array(spec.std)).any()
        is_smaller = (values.std(1) < np.array(spec.std) / _FAR_FACTOR**2).all()
        is_off = (abs(values.mean(1) - spec.mean) > _FAR_DEVIATIONS * np.array(spec.std)).any()
        if is_larger or is_smaller or is_off:
            self._warned = True
            log.warning(
                f"{place} is far from the training data: its mean is {values.mean():.3g} and its "
                f"deviation {values.std(1).mean():.3g}, against {np.mean(spec.mean):.3g} and "
                f"{np.mean(spec.std):.3g}. Is it in the same units?"
            )


def refuse_options_of_images(invert: bool, drawing: bool) -> None:
    if invert or drawing:
        raise UserError("--invert and --drawing are for images, and this model takes signals.")


def _as_array(signal: Any) -> np.ndarray:
    if isinstance(signal, Tensor):
        return signal.detach().cpu().float().numpy()
    try:
        return np.asarray(signal)
    except ValueError as error:
        raise UserError("A signal's channels should all have the same length.") from error
