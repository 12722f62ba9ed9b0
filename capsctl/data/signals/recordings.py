"""Reads one recording from a file or an array. C channels of L samples."""

import re
import warnings
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.not_taken import refuse_by_name
from capsctl.data.own.columns import NAMES, bare
from capsctl.data.own.doubts import doubt
from capsctl.data.readers.arrays import is_array_file, read_named_arrays
from capsctl.data.signals.axes import as_signal
from capsctl.data.signals.files import TEXT_SUFFIXES
from capsctl.data.signals.number_tables import read_numbers
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, counted, some_of
from capsctl.files import reading

_NAMES_OF_RATES = ("fs", "sr", "rate", "samplerate", "samplingrate")
_TIME = re.compile(r"(elapsed)?time.*|t|ts|date|seconds?|secs?|ms|index|idx|samples?|unnamed0|")
_ANSWERS = (*NAMES["label"], *NAMES["group"], "labels", "activity")  # which no model may see


class Recording(NamedTuple):
    """One signal, of any length."""

    values: np.ndarray  # [C,L], in its own units
    names: tuple[str, ...] = ()  # of the channels, if the file has those
    rate: float | None = None  # samples a second, if the file says so
    left_out: tuple[str, ...] = ()  # the file's columns that are no channels, such as the time

    def with_channels(self, rows: list[int]) -> "Recording":
        names = tuple(self.names[row] for row in rows) if self.names else ()
        return self._replace(values=self.values[rows], names=names)

    @property
    def is_constant(self) -> bool:
        return bool((self.values == self.values[:, :1]).all())


SignalSource = Path | Recording


@dataclass(frozen=True)
class SignalFormat:
    """Turns files and arrays into recordings, by a run's keys and its `spec` once it has one."""

    config: DataConfig
    spec: DataSpec | None = None

    def knowing(self, spec: DataSpec) -> Self:
        return type(self)(self.config, spec)

    @property
    def stored_channels(self) -> int | None:
        """Give the number of channels that a file should hold, if that is known."""
        return None if self.spec is None or self.config.signals.channels else self.spec.channels

    def read(self, source: SignalSource, place: str) -> Recording:
        """Give a recording as float32, or say what is wrong with it, under the name `place`."""
        recording = self._read_file(source) if isinstance(source, Path) else source
        recording = _checked(self._chosen(recording, place), place)
        return recording if self.spec is None else self.conformed(recording, place)

    def conformed(self, recording: Recording, place: str) -> Recording:
        """Give a recording the model's channels, in their order, and its rate."""
        assert self.spec is not None and self.spec.signals is not None
        names, rate = self.spec.signals.channel_names, self.spec.signals.rate
        if names and recording.names and recording.names != names:
            own = list(map(bare, recording.names))
            if set(map(bare, names)) <= set(own):
                recording = recording.with_channels([own.index(bare(name)) for name in names])
            elif len(own) == len(names):
                doubt(
                    f"Some recordings have the channels {some_of(recording.names)}, which are "
                    f"taken for {some_of(names)}. data.signals.channels chooses them by name."
                )
        if len(recording.values) != self.spec.channels:
            own_names = f" ({some_of(recording.names)})" if recording.names else ""
            raise UserError(
                f"{place} has {counted(len(recording.values), 'channel')}{own_names}, and the "
                f"model takes {self.spec.channels:,}. data.signals.channels chooses a new run's."
            )
        if rate and recording.rate and recording.rate != rate:
            return _resampled(recording, rate)
        return recording

    def _read_file(self, path: Path) -> Recording:
        if not path.is_file():
            raise UserError(f"{path} does not exist.")
        if path.stat().st_size == 0:
            raise UserError(f"{path} is empty.")
        if path.suffix.lower() == ".wav":
            return _read_wav(path)
        if path.suffix.lower() in TEXT_SUFFIXES:
            return self._read_table(path)
        if is_array_file(path):
            return self.from_arrays(read_named_arrays(path), str(path))
        refuse_by_name(path, [path.name])
        raise UserError(f"{path} is no signal. Give WAV, CSV, NPY, NPZ, MAT or HDF5 files.")

    def _read_table(self, path: Path) -> Recording:
        """Read a column for each channel, or without a header, whichever way is longer."""
        table = read_numbers(path)
        columns = [at for at in range(len(table.header)) if not table.holds_text(at)]
        if table.has_names:
            columns = [at for at in columns if self._may_be_a_channel(table.header[at])]
        elif len(columns) > 1 and _counts_time(table.numbers[:, columns[0]]):
            columns = columns[1:]
        if not columns:
            raise UserError(f"{path} has no column of measurements: {some_of(table.header)}.")
        left_out = tuple(name or "1" for at, name in enumerate(table.header) if at not in columns)
        table.require_numbers(columns)
        values = table.numbers[:, columns]
        if table.has_names:
            return Recording(values.T, tuple(table.header[at] for at in columns), None, left_out)
        values = as_signal(values, str(path), self.config.channel_axis, self.stored_channels)
        return Recording(values, left_out=left_out)

    def from_arrays(self, arrays: dict[str, np.ndarray], place: str) -> Recording:
        """Take a file's one array, or each of several for a channel."""
        rates = [a for name, a in arrays.items() if bare(name) in _NAMES_OF_RATES and a.size == 1]
        is_known = bool(rates) and rates[0].dtype.kind in "uif" and 0 < rates[0].item() < np.inf
        rate = float(rates[0].item()) if is_known else None
        found = list(arrays)
        if len(arrays) > 1:
            numeric = [name for name, a in arrays.items() if a.size > 1 and a.dtype.kind in "buifc"]
            found = list(filter(self._may_be_a_channel, numeric))
        wanted = [str(name) for name in self.config.signals.channels or ()]
        if chosen := [name for name in found if any(_means(word, name) for word in wanted)]:
            found = chosen
        left_out = tuple(name for name in arrays if name not in found and arrays[name].size > 1)
        axis, channels = self.config.channel_axis, self.stored_channels
        each = [as_signal(arrays[name], place, axis, channels) for name in found]
        if len(each) == 1 and not (chosen and len(each[0]) == 1):
            return Recording(each[0], (), rate, left_out)
        if len({values.shape for values in each}) != 1 or len(each[0]) != 1:
            shapes = (f"{name} {list(array.shape)}" for name, array in arrays.items())
            raise UserError(
                f"{place} should hold one array, or one of the same length for each channel. It "
                f"has {some_of(shapes) or 'none'}. Name the channels in data.signals.channels."
            )
        return Recording(np.concatenate(each), tuple(found), rate, left_out)

    def _may_be_a_channel(self, name: str) -> bool:
        """Say whether a column or an array is neither the time nor the label, or is asked for."""
        is_asked_for = bare(name) in (bare(str(n)) for n in self.config.signals.channels or ())
        return is_asked_for or not (_TIME.fullmatch(bare(name)) or bare(name) in _ANSWERS)

    def _chosen(self, recording: Recording, place: str) -> Recording:
        """Keep the channels that `data.signals.channels` lists, under the names given there."""
        wanted = self.config.signals.channels
        if wanted is None:
            return recording
        rows = [_row_of(channel, recording) for channel in wanted]
        if None in rows:
            is_chosen_already = not recording.names and len(recording.values) == len(wanted)
            if self.spec is not None and is_chosen_already:
                return recording
            has = some_of(recording.names, 12) or counted(len(recording.values), "unnamed channel")
            missing = wanted[rows.index(None)]
            raise UserError(
                f"{place} has no channel {missing} (data.signals.channels), only {has}."
            )
        chosen = recording.with_channels([row for row in rows if row is not None])
        if all(isinstance(channel, str) for channel in wanted):
            return chosen._replace(names=tuple(map(str, wanted)))
        return chosen


def _row_of(channel: str | int, recording: Recording) -> int | None:
    """Find a channel by its number from 1, by its name, or by a word that only its name has."""
    if isinstance(channel, int):
        return channel - 1 if channel <= len(recording.values) else None
    rows = [row for row, name in enumerate(recording.names) if bare(name) == bare(channel)]
    rows = rows or [row for row, name in enumerate(recording.names) if _means(channel, name)]
    return rows[0] if len(rows) == 1 else None


def _means(word: str, name: str) -> bool:
    """Say whether a name is this word or holds it, as X105_DE_time holds DE."""
    return bare(word) in (bare(name), *re.split(r"[\W_]+", name.lower()))


def _counts_time(column: np.ndarray) -> bool:
    """Say whether a column rises in even steps, as far as its rounding shows."""
    steps = np.diff(column)
    return len(steps) > 8 and bool(steps.min() > 0) and bool(steps.max() < 1.6 * steps.min())


def _read_wav(path: Path) -> Recording:
    """Read a WAV file of any depth, with its full scale as 1."""
    from scipy.io import wavfile

    with reading(path, "a WAV file"), warnings.catch_warnings(record=True, action="always") as said:
        rate, samples = wavfile.read(path)
        if any("EOF" in str(warning.message) for warning in said):
            raise ValueError("it is shorter than its header says")
    values: np.ndarray = np.atleast_2d(samples.T).astype(np.float32)
    if samples.dtype.kind == "u":  # 8 bits, around 128
        values = (values - 128) / 128
    elif samples.dtype.kind == "i":
        values /= -np.iinfo(samples.dtype).min
    return Recording(values, rate=float(rate) or None)


def _checked(recording: Recording, place: str) -> Recording:
    """Drop the NaN that pads a short signal's end, and refuse any other, or too few samples."""
    with np.errstate(over="ignore"):
        values: np.ndarray = recording.values.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        with_a_value = np.flatnonzero(~np.isnan(values).all(0))
        values = values[:, : with_a_value.max(initial=-1) + 1]
        if len(bad := np.flatnonzero(~np.isfinite(values).all(0))):
            raise UserError(
                f"{place} has {counted(len(bad), 'sample')} with a NaN, missing or infinite value, "
                f"first at sample {bad[0]:,} (counted from 0). Fill the gaps, or cut them out."
            )
    if values.shape[1] < 2:
        has = "only one sample" if values.size else "no sample with a value"
        raise UserError(f"{place} is empty: it has {has}.")
    return recording._replace(values=values)


def _resampled(recording: Recording, rate: float) -> Recording:
    """Bring a recording to another rate, with the low-pass filter that this needs."""
    from scipy.signal import resample_poly

    assert recording.rate is not None
    ratio = Fraction(rate / recording.rate).limit_denominator(1000)
    if not 1 / 100 <= ratio <= 100:
        raise UserError(f"A rate of {recording.rate:g} Hz is too far from {rate:g} Hz to resample.")
    doubt(f"Recordings at {recording.rate:g} Hz are resampled to {rate:g} Hz, which most have.")
    values = resample_poly(recording.values, *ratio.as_integer_ratio(), axis=1, padtype="mean")
    return recording._replace(values=values.astype(np.float32), rate=rate)
