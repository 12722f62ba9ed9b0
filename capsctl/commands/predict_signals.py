"""`capsctl predict` for signals: an answer for each recording, and one for each of its windows."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from capsctl.commands.inputs import Input
from capsctl.commands.predict import Predictor
from capsctl.data.image_files import all_files, count_by_suffix
from capsctl.data.not_taken import refuse_by_name
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.readers.arrays import is_array_file, read_named_arrays
from capsctl.data.signals.blocks import Block
from capsctl.data.signals.catalog import read_other_signals, source_of
from capsctl.data.signals.files import TEXT_SUFFIXES, is_list_of_files, is_signal_file
from capsctl.data.signals.number_tables import NumberTable, read_numbers
from capsctl.data.signals.recordings import SignalFormat
from capsctl.data.signals.rows import FEWEST_SAMPLES
from capsctl.data.signals.wording import speaking_of_signals
from capsctl.errors import UserError
from capsctl.run.signal_classifier import (
    Outputs,
    SignalClassifier,
    Windows,
    refuse_options_of_images,
)

log = logging.getLogger(__name__)

Row = dict[str, Any]

_MOST_OTHER_COLUMNS = 3  # beside a recording's channels: the time, the label and the like


def signals_in(paths: Sequence[Path], reader: SignalFormat) -> list[Input]:
    """List the recordings in the files and folders that the user gave."""
    found: list[Input] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give files of signals, or folders.")
        for file in _files_in(path) if path.is_dir() else [path]:
            if not _holds_many(file, reader):
                found.append(Input(str(file), file))
                continue
            with speaking_of_signals():
                catalog = read_other_signals(file, reader, labelled=False)
            for row, item in enumerate(catalog.items):
                found.append(Input(catalog.place(item.name), source_of(catalog, row)))
    return found


def _files_in(folder: Path) -> list[Path]:
    """List the signals' files below a folder, and warn of the others."""
    is_signal = {name: is_signal_file(folder / name) for name in all_files(folder)}
    if not any(is_signal.values()):
        refuse_by_name(folder, is_signal)
        raise UserError(f"{folder} holds no signals.")
    if skipped := [name for name in is_signal if not is_signal[name]]:
        log.warning(f"Skipped in {folder}, as they are no signals: {count_by_suffix(skipped)}.")
    return [folder / name for name in is_signal if is_signal[name]]


def _holds_many(path: Path, reader: SignalFormat) -> bool:
    """Tell a set of signals, or a list of their files, from one recording."""
    try:
        if path.suffix.lower() in TEXT_SUFFIXES:
            return is_list_of_files(path) or _has_a_signal_a_row(read_numbers(path), reader)
        if is_array_file(path):
            return _has_a_set(path, reader)
    except UserError:  # it is reported with the other unreadable files
        return False
    return path.suffix.lower() in TABLE_SUFFIXES


def _has_a_signal_a_row(table: NumberTable, reader: SignalFormat) -> bool:
    """Tell such a table from a recording, which has a column or a row for each channel."""
    assert reader.spec is not None and reader.spec.signals is not None
    channels, names = reader.spec.channels, reader.spec.signals.channel_names
    rows, columns = table.numbers.shape
    has_the_channels = bool(names) and set(names) <= set(table.header)
    has_a_row_a_channel = 1 < channels == rows and not table.has_names
    is_wide = columns > max(FEWEST_SAMPLES, channels + _MOST_OTHER_COLUMNS)
    return is_wide and not (has_the_channels or has_a_row_a_channel)


def _has_a_set(path: Path, reader: SignalFormat) -> bool:
    """Say whether a file's array has an axis that counts signals."""
    is_single_channel = reader.stored_channels == 1
    for name, array in read_named_arrays(path).items():
        is_named = path.suffix.lower() == ".npy" or re.fullmatch(r"(\w+_)?signals|x(_\w+)?", name)
        has_rows = array.ndim == 2 and array.shape[1] > 1 and is_single_channel
        if is_named and (array.ndim > 2 or has_rows):
            return True
    return False


class SignalPredictor(Predictor):
    """Streams a row for each recording. That of a long one lists its windows' under "windows"."""

    model: SignalClassifier

    def predict_paths(self, paths: Sequence[Path]) -> Iterator[Row]:
        refuse_options_of_images(self.invert, self.drawing)
        return self.predict(signals_in(paths, self.model.signal_format))

    def predict(self, files: Iterable[Input]) -> Iterator[Row]:
        for batch in self.model.in_batches(self._cut(files)):
            inputs, recordings = map(list, zip(*batch, strict=True))
            each = self.model.outputs_of_each(recordings)
            outputs = self.model.averaged(each)
            self._keep(inputs, torch.stack([windows.values[0] for windows in recordings]), outputs)
            rows = self.rows_of(outputs)
            for file, windows, own, row in zip(inputs, recordings, each, rows, strict=True):
                if len(windows.starts) > 1:
                    row["windows"] = list(self._window_rows(file, windows, own))
                    if "calibrated" in row:  # that was fitted to single windows
                        row["calibrated"] = False
                yield {"path": file.name} | row

    def _cut(self, files: Iterable[Input]) -> Iterator[tuple[Input, Windows]]:
        """Give each recording with its windows, and skip those that cannot be read."""
        for file in files:
            try:
                yield file, self.model.windows(file.source, file.name)
            except UserError as error:
                self.unreadable += 1
                log.warning(str(error))

    def _window_rows(self, file: Input, windows: Windows, outputs: Outputs) -> Iterator[Row]:
        spec = self.model.network.spec
        rate = spec.signals.rate if spec.signals else None
        rows = self.rows_of(outputs)
        for start, row in zip(windows.starts, rows, strict=True):
            block = Block(file.name, start, start + spec.size[1])
            place: Row = {"path": block.name, "start": block.start, "stop": block.stop}
            if rate:
                place["seconds"] = [round(block.start / rate, 6), round(block.stop / rate, 6)]
            yield place | row
