"""Tables with a signal in each row, as the UCR archive and Kaggle's heartbeats have them.

N rows. Each holds C channels of L samples, beside a few cells such as its label.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import ArrayCatalog
from capsctl.data.own.columns import ColumnChooser, bare, choose_columns
from capsctl.data.own.finder import Finder
from capsctl.data.own.rows import Table
from capsctl.data.own.table import items_of_rows
from capsctl.data.own.targets import targets_for
from capsctl.data.signals.number_tables import NumberTable
from capsctl.data.signals.spec import SignalSpec
from capsctl.errors import UserError, counted, some_of

FEWEST_SAMPLES = 8  # in a row
_NUMBER = r"\d+(?:[.,]\d+)?"
_CLEARLY_FEWER = 4  # times fewer values tell a column of classes from one of samples


def read_rows(
    path: Path, table: NumberTable, config: DataConfig, labelled: bool, known: SignalSpec | None
) -> ArrayCatalog:
    """List a table's signals. `known` is a trained model's, if the table is for one."""
    channels = _signal_columns(path, table, config, labelled, known)
    in_signal = {at for columns in channels for at in columns}
    table.require_numbers(sorted(in_signal))
    others = [at for at in range(len(table.header)) if at not in in_signal]
    # The other columns are read as any table's are. One blank column stands for the signal.
    cells = zip([""] * len(table.numbers), *map(table.text, others), strict=True)
    rows = list(zip(table.lines, map(list, cells), strict=True))
    header = ["the signal", *(table.header[at] for at in others)]
    facts = Table(path, header, rows, has_header=table.has_names)

    def find_label(chooser: ColumnChooser) -> list[int]:
        return targets_for(config).find_columns(chooser)

    finder = Finder(path.parent, path)
    columns = choose_columns(facts, config.columns, finder, [0], find_label if labelled else None)
    catalog = ArrayCatalog(path, path.parent, [], tables=[path])
    shape = f"{counted(len(channels), 'channel')} of {len(channels[0]):,} samples"
    roles = columns.describe([n if table.has_names else f"column {n}" for n in header])
    catalog.notes.append(f"the table {path.name}, with {shape} in each row. {roles}".strip())
    catalog.arrays = list(table.numbers[:, np.array(channels)])  # [N,C,L]
    names = [f"row {number + 1}" for number in range(len(rows))]
    catalog.items = items_of_rows(facts, columns, names, catalog, config)
    return catalog


def _signal_columns(
    path: Path, table: NumberTable, config: DataConfig, labelled: bool, known: SignalSpec | None
) -> list[list[int]]:
    """Find each channel's columns."""
    keys = config.columns
    labels = [keys.label] if isinstance(keys.label, str) else keys.label or ()
    given = {bare(name) for name in (*labels, keys.split, keys.group) if name}
    everything = range(len(table.header))
    numeric = [at for at in everything if table.header[at] and not table.holds_text(at)]
    if not (labelled or table.has_names) and known and len(numeric) == known.longest:
        return [numeric]
    free = [at for at in numeric if bare(table.header[at]) not in given]
    channels = _numbered_alike(table, free) if table.has_names else [free]
    if not channels or len(channels[0]) < FEWEST_SAMPLES:
        raise UserError(
            f"{path} has the columns {some_of(table.header, 8)}. A table should list files under "
            "'path', or hold a signal in each row, in columns such as x1, x2 and so on. A single "
            "recording goes into the folder of its class. capsctl takes no text."
        )
    if table.has_names or labels or _has_text_labels(table):
        return channels
    label: int | None
    if known and len(free) == known.longest + 1 and known.label_column in table.header:
        label = table.header.index(known.label_column)
    else:
        label = _label_at_an_end(path, table, free, labelled)
    return [[at for at in free if at != label]]


def _numbered_alike(table: NumberTable, columns: list[int]) -> list[list[int]]:
    """Find the longest runs of columns whose names differ only in a number, as x1, x2, x3 do.

    Runs of the same length, such as ax0 to ax127 and ay0 to ay127, are channels.
    """
    ways = []
    for number in (rf"^(\D*){_NUMBER}", rf"(){_NUMBER}(?=\D*$)"):  # the first, or the last
        by_name = defaultdict(list)
        for at in columns:
            by_name[re.sub(number, r"\1#", table.header[at].lstrip("-"))].append(at)
        longest = max(map(len, by_name.values()), default=0)
        runs = [run for run in by_name.values() if len(run) == longest]
        ways.append((longest, len(runs), runs))
    return max(ways)[2]


def _has_text_labels(table: NumberTable) -> bool:
    """Say whether a column holds words that repeat, as classes do and ids do not."""
    words = (table.text(at) for at in range(len(table.header)) if table.holds_text(at))
    return any(len(set(cells)) < len(cells) for cells in words)


def _label_at_an_end(
    path: Path, table: NumberTable, columns: list[int], needed: bool
) -> int | None:
    """Choose the first or the last column, by which one holds few and whole numbers."""
    counts = {}
    for at in (columns[0], columns[-1]):
        values = np.unique(table.numbers[:, at])
        is_whole = np.isfinite(values).all() and not (values % 1).any()
        if is_whole and len(values) <= max(10, len(table.numbers) / 2):
            counts[at] = len(values)
    # A column that never changes is padding, unless the table holds only one class.
    ends = sorted((at for at in counts if counts[at] > 1), key=counts.__getitem__) or list(counts)
    if len(ends) == 1 or (ends and _CLEARLY_FEWER * counts[ends[0]] <= counts[ends[1]]):
        return ends[0]
    if not ends and not needed:
        return None
    first, last = table.header[columns[0]], table.header[columns[-1]]
    raise UserError(
        f"{path} names no column, and it is unclear which holds the label. Set "
        f"data.columns.label={first} for the first, or data.columns.label={last} for the last."
    )
