"""From `data.path` to a catalog of signals, which lie in arrays, in a table's rows or in files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capsctl.config.data import DataConfig, ListsConfig
from capsctl.data.image_files import all_files
from capsctl.data.in_memory import arrays_to_test, as_arrays
from capsctl.data.not_taken import refuse_by_name
from capsctl.data.own.catalog import ArrayCatalog, Catalog, split_named_by
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.doubts import doubt, keeping_doubts
from capsctl.data.own.npz import array_catalog
from capsctl.data.own.paths import is_excluded, pattern_gives
from capsctl.data.own.reading import apply_keys, read_catalog, read_foreign
from capsctl.data.readers.arrays import is_array_file, read_named_arrays
from capsctl.data.signals.axes import as_signals
from capsctl.data.signals.files import TEXT_SUFFIXES, is_list_of_files, is_signal_file
from capsctl.data.signals.number_tables import read_numbers
from capsctl.data.signals.recordings import Recording, SignalFormat, SignalSource
from capsctl.data.signals.rows import FEWEST_SAMPLES, read_rows
from capsctl.errors import UserError, some_of

_ABOUT_THE_RUNS_FILES = {"pattern": None, "exclude": None, "lists": ListsConfig(), "resplit": False}


def read_signals(path: Path, reader: SignalFormat) -> Catalog:
    """List a run's signals, with their labels, splits and groups."""
    return _held_in(path, reader, reader.config, True) or read_catalog(path, reader.config)


def read_other_signals(path: Path, reader: SignalFormat, labelled: bool = True) -> Catalog:
    """List other signals for a trained model, by those of the run's keys that fit them."""
    config = reader.config.model_copy(update=_ABOUT_THE_RUNS_FILES)
    return _held_in(path, reader, config, labelled) or read_foreign(path, reader.config, labelled)


def signals_in_memory(data: Any, reader: SignalFormat, classes: Sequence[str]) -> Catalog:
    """List a program's signals for a trained model, whose `classes` name the labels' numbers."""
    config = reader.config.model_copy(update=_ABOUT_THE_RUNS_FILES)
    arrays = arrays_to_test(signal_arrays(data), classes, config)
    catalog = _from_arrays(arrays, Path("arrays"), reader, config, True)
    apply_keys(catalog, config)
    return catalog


def source_of(catalog: Catalog, row: int) -> SignalSource:
    """Give what `SignalFormat.read` needs to read one item."""
    if isinstance(catalog, ArrayCatalog):
        return Recording(catalog.arrays[row])
    return catalog.folder / catalog.items[row].name


def signal_arrays(data: Any) -> dict[str, np.ndarray]:
    """Name the arrays of a program's data, as an NPZ of signals has them."""
    return as_arrays(data, "signals", _stacked)


def _stacked(signals: Any) -> np.ndarray:
    """Stack signals into one array. If their lengths differ, NaN fills up the shorter ones."""
    if hasattr(signals, "shape") and getattr(signals, "dtype", None) != np.dtype(object):
        return np.asarray(signals.detach().cpu().float() if hasattr(signals, "cpu") else signals)
    if not np.iterable(signals) or not len(arrays := [np.asarray(s) for s in signals]):
        raise UserError("The signals should be an array, or a list of at least one.")
    if len({array.ndim for array in arrays}) > 1 or any(a.dtype.kind not in "buif" for a in arrays):
        raise UserError("Signals should be arrays of numbers, all [L], all [C,L] or all [L,C].")
    shapes = np.array([array.shape for array in arrays])
    if (shapes != shapes[0]).any(0).sum() > 1:
        raise UserError("The signals may differ in length, but not in their number of channels.")
    stacked = np.full((len(arrays), *shapes.max(0)), np.nan, np.float32)
    for row, array in zip(stacked, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stacked


def _held_in(
    path: Path, reader: SignalFormat, config: DataConfig, labelled: bool
) -> Catalog | None:
    """List the signals in arrays or in the rows of tables. Give None if each is a file."""
    doubts: list[str] = []
    with keeping_doubts(doubts):
        if path.is_file() and is_array_file(path):
            catalog = _from_arrays(read_named_arrays(path), path, reader, config, labelled)
        elif tables := _tables_of_rows(path, config):
            catalog = _from_tables(path, tables, reader, config, labelled)
        else:
            return None
        apply_keys(catalog, config, labelled)
    catalog.doubts += doubts
    return catalog


def _from_arrays(
    arrays: dict[str, np.ndarray],
    path: Path,
    reader: SignalFormat,
    config: DataConfig,
    labelled: bool,
) -> Catalog:
    def arrange(array: np.ndarray, place: str, config: DataConfig) -> np.ndarray:
        return as_signals(array, place, config.channel_axis, reader.stored_channels)

    if path.suffix.lower() == ".npy":
        if labelled:
            raise UserError(
                f"{path} holds no labels. Save both in one file, with "
                "numpy.savez('data.npz', signals=..., labels=...)."
            )
        arrays = {"signals": next(iter(arrays.values()))}
    return array_catalog(arrays, path, labelled, config, "signals", arrange)


def _tables_of_rows(path: Path, config: DataConfig) -> list[Path]:
    """Give the table that `path` is, or the tables that are all a folder holds, if any."""
    if not path.is_dir():
        suffix = path.suffix.lower()
        if not path.exists() or suffix not in TABLE_SUFFIXES or config.columns.path:
            return []
        if suffix in TEXT_SUFFIXES:
            return [] if is_list_of_files(path) else [path]
        return [path] if _has_rows_of_numbers(path, config) else []
    files = [name for name in all_files(path) if not is_excluded(name, config.exclude)]
    if pattern_gives(config.pattern, "label") or any("/" in name for name in files):
        return []
    found = [path / name for name in files if is_signal_file(path / name)]
    if not found:
        refuse_by_name(path, files)
    are_text = all(file.suffix.lower() in TEXT_SUFFIXES for file in found)
    has_a_list = any(is_list_of_files(path / name) for name in files if name.endswith(".csv"))
    if not are_text or has_a_list:
        return []
    # The UCR archive has the same rows in files of several formats.
    return [file for file in found if file.suffix.lower() != ".txt"] or found


def _has_rows_of_numbers(path: Path, config: DataConfig) -> bool:
    """Tell a workbook or the like that holds signals from one that lists files."""
    try:
        table = read_numbers(path, config.sheet)
    except UserError:
        return False
    lists_files = any(re.fullmatch("path|file.*", name.lower()) for name in table.header)
    return len(table.header) > FEWEST_SAMPLES and not lists_files


def _from_tables(
    path: Path, tables: list[Path], reader: SignalFormat, config: DataConfig, labelled: bool
) -> Catalog:
    """Join the rows of tables. In a folder, a table's name may give its split."""
    known = reader.spec.signals if reader.spec else None
    parts = [read_rows(t, read_numbers(t, config.sheet), config, labelled, known) for t in tables]
    if not path.is_dir():
        if known is None:
            _warn_of_other_splits(path)
        return parts[0]
    _warn_of_mixed_sets(tables)
    catalog = ArrayCatalog(path, path, [])
    for table, part in zip(tables, parts, strict=True):
        stem, split = re.sub(r"\W", "_", table.stem), split_named_by(table.stem)
        part.lines = {}
        catalog.take_notes_of(part)
        catalog.arrays += part.arrays
        catalog.items += [
            item._replace(name=f"{stem}[{row}]", split=item.split or split)
            for row, item in enumerate(part.items)
        ]
    return catalog


def _warn_of_mixed_sets(tables: list[Path]) -> None:
    """Notice ptbdb_normal.csv beside mitbih_train.csv, as Kaggle's heartbeats are unpacked."""
    unsplit = [table.name for table in tables if split_named_by(table.stem) is None]
    if 0 < len(unsplit) < len(tables):
        doubt(
            f"The rows of {some_of(unsplit)} are used for training too, though only the other "
            "tables' names give a split. If they are of another data set, add them to data.exclude."
        )


def _warn_of_other_splits(table: Path) -> None:
    """Notice ECG200_TEST.tsv beside the ECG200_TRAIN.tsv that `data.path` names."""
    if split_named_by(table.stem) != "train":
        return
    start = re.split("train", table.stem, flags=re.IGNORECASE)[0]
    beside = sorted(table.parent.glob(f"*{table.suffix}"))
    if tests := [f.name for f in beside if f.stem.startswith(start) and _is_test(f)]:
        doubt(
            f"{some_of(tests)} is not used, so the test signals are cut from {table.name}. To use "
            "both, point data.path at their folder."
        )


def _is_test(table: Path) -> bool:
    return split_named_by(table.stem) == "test"
