"""From a catalog of signals to a data set: the recordings are split first, and then cut.

N windows of C channels and W samples.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.own import contents
from capsctl.data.own.catalog import SPLITS, Catalog, composed
from capsctl.data.own.doubts import doubt, keeping_doubts, silenced
from capsctl.data.own.duplicates import handle_identical
from capsctl.data.own.labels import require_known_labels
from capsctl.data.own.leaks import warn_of_leaks
from capsctl.data.own.loading import make_splits, match_saved_splits, rows_in
from capsctl.data.own.split_checks import check_groups_in_splits
from capsctl.data.own.targets import targets_for
from capsctl.data.own.unused import account_for_files
from capsctl.data.signals.blocks import Block, split_recordings
from capsctl.data.signals.catalog import read_signals
from capsctl.data.signals.recordings import SignalFormat
from capsctl.data.signals.survey import Recordings, check_variation, read_all, survey
from capsctl.data.signals.windows import cut_window, window_starts
from capsctl.data.signals.wording import of_signals
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset
from capsctl.errors import UserError, counted, some_of

log = logging.getLogger(__name__)


class Surveyed(NamedTuple):
    """A new run's recordings, read and checked, but not yet split."""

    catalog: Catalog
    spec: DataSpec
    recordings: Recordings


class _Windows(NamedTuple):
    """What the splits are made of."""

    catalog: Catalog  # with an item for each window
    values: Tensor  # [N,C,1,W]
    splits: dict[str, str]  # by each window's name

    def digests(self) -> list[int]:
        return [contents.digest_of(window.tobytes()) for window in self.values.numpy()]


def survey_signals(config: DataConfig) -> Surveyed:
    """Read and check the labels and the recordings of a new run."""
    reader = SignalFormat(config)
    catalog = read_signals(Path(str(config.path)), reader)
    with keeping_doubts(catalog.doubts):
        account_for_files(catalog, config)
        require_known_labels(catalog)
        targets_for(config).check(catalog)
        spec, recordings = survey(catalog, reader)
        check_variation(catalog, recordings)
    return Surveyed(catalog, spec, recordings)


def load_signals(surveyed: Surveyed, config: DataConfig, seed: int) -> Dataset:
    """Split a new run's recordings, check the splits, and cut them into windows."""
    catalog, spec, recordings = surveyed
    with keeping_doubts(catalog.doubts):
        assignments, duplicates = _assigned(catalog, recordings, spec, config, seed)
        _tell_of_blocks(assignments, spec)
        warn_of_leaks(catalog, assignments, config)
        windows = _cut(catalog, recordings, assignments, spec, config.signals.hop)
        items = windows.catalog.items
        members = {s: [item for item in items if windows.splits[item.name] == s] for s in SPLITS}
        targets_for(config).check_splits(windows.catalog, members)
        check_groups_in_splits(members, config)
    splits = make_splits(windows.catalog, windows.values, spec, windows.splits, config, seed)
    held_out = rows_in(windows.catalog, windows.splits, "val", "test")
    seen = contents.record_contents(windows.catalog, windows.digests(), splits, held_out)
    spec = spec.model_copy(update={"doubts": tuple(map(of_signals, catalog.doubts))})
    return Dataset(spec, splits, assignments, seen, duplicates, items)


def reload_signals(
    config: DataConfig,
    seed: int,
    spec: DataSpec,
    saved: dict[str, str] | None,
    seen: dict[str, Tensor],
) -> Dataset:
    """Load the signals of a run that has begun. Its `spec` and `saved` splits hold."""
    reader = SignalFormat(config, spec)
    with silenced():
        catalog = read_signals(Path(str(config.path)), reader)
        recordings = read_all(catalog, reader)
        if saved is None:  # a checkpoint on its own
            saved = _assigned(catalog, recordings, spec, config, seed)[0]
    blocks = defaultdict(list)
    for block in filter(None, map(Block.named, saved)):
        blocks[composed(block.recording)].append(block)
    names = []
    for name in recordings:
        own = blocks.get(composed(name))
        names += [block._replace(recording=name).name for block in own] if own else [name]
    windows = _cut(catalog, recordings, match_saved_splits(names, saved), spec, config.signals.hop)
    if "held_out" in seen:
        held_out = rows_in(windows.catalog, windows.splits, "val", "test")
        contents.warn_of_changes(windows.catalog, windows.digests(), held_out, seen["held_out"])
    splits = make_splits(windows.catalog, windows.values, spec, windows.splits, config, seed)
    return Dataset(spec, splits, saved, seen, items=windows.catalog.items)


def load_other_signals(catalog: Catalog, reader: SignalFormat, split: str) -> Dataset:
    """Cut one split of other signals for a trained model, or all of them if they have none."""
    assert reader.spec is not None
    if any(item.split for item in catalog.items):
        others = [item.name for item in catalog.items if (item.split or "train") != split]
        catalog.leave_out(others, "it is of another split")
    if not catalog.items:
        raise UserError(f"{catalog.source} has no {split} signals. Choose another --split.")
    for note in catalog.notes:
        log.info(f"Layout   {note}")
    with keeping_doubts(catalog.doubts):
        recordings = read_all(catalog, reader)
        windows = _cut(catalog, recordings, dict.fromkeys(recordings, "test"), reader.spec, None)
        rows, targets = list(range(len(windows.values))), targets_for(reader.config)
        found = targets.make_split(windows.catalog, windows.values, reader.spec, rows)
    spec = reader.spec.model_copy(update={"doubts": tuple(map(of_signals, catalog.doubts))})
    names = dict.fromkeys(windows.splits, split)
    return Dataset(spec, {split: found}, names, items=windows.catalog.items)


def _assigned(
    catalog: Catalog, recordings: Recordings, spec: DataSpec, config: DataConfig, seed: int
) -> tuple[dict[str, str], str]:
    """Give the split of each recording or block, and a table of the duplicates as CSV."""
    lengths = {name: recording.values.shape[1] for name, recording in recordings.items()}
    assignments = split_recordings(catalog.items, lengths, spec.size[1], config, seed)
    digests = [contents.digest_of(recordings[item.name].values.tobytes()) for item in catalog.items]
    return assignments, handle_identical(catalog, digests, assignments, config)


def _tell_of_blocks(assignments: Mapping[str, str], spec: DataSpec) -> None:
    """Say which recordings are split by time, and beside the score if it rests on them."""
    gap = f"blocks of time, with a gap of {spec.size[1]:,} samples between them"
    blocks = [(Block.named(name), split) for name, split in assignments.items()]
    tested = [block.recording for block, split in blocks if block and split == "test"]
    validated = [block.recording for block, split in blocks if block and split == "val"]
    if tested:
        doubt(
            f"{counted(len(tested), 'recording has', 'recordings have')} no other of the same "
            f"class, so each is split into {gap}: {some_of(tested, 3)}. The score is of later "
            "parts of the same recordings, and may not hold for new ones."
        )
    elif validated:
        log.info(f"Layout   validation is cut from {some_of(validated, 3)} in {gap}")


def _cut(
    catalog: Catalog,
    recordings: Recordings,
    assignments: Mapping[str, str],
    spec: DataSpec,
    training_hop: int | None,
) -> _Windows:
    """Cut each recording or block into windows. Only those for training overlap."""
    window = spec.size[1]
    blocks: dict[str, list[tuple[Block, str]]] = {name: [] for name in recordings}
    for name, split in assignments.items():
        if name in recordings:
            blocks[name].append((Block(name, 0, recordings[name].values.shape[1]), split))
        elif block := Block.named(name):
            blocks[block.recording].append((block, split))

    items, places, splits = [], [], {}
    for item in catalog.items:
        values = recordings[item.name].values
        for block, split in sorted(blocks[item.name]):
            if split not in SPLITS:  # a duplicate that is dropped
                continue
            if block.stop > values.shape[1]:
                raise UserError(f"{item.name} is shorter than when the run began. Restore it.")
            # A recording's windows err together, so intervals count them as one group. Blocks are
            # of the only recordings that the score speaks of.
            group = (item.group or item.name) if item.name in assignments else None
            hop = (training_hop or max(1, window // 2)) if split == "train" else window
            for start in window_starts(block.start, block.stop, window, hop):
                name = Block(item.name, start, start + window).name
                is_whole = values.shape[1] <= window
                items.append(item if is_whole else item._replace(name=name, group=group))
                places.append((values, start))
                splits[items[-1].name] = split
    cut = np.empty((len(places), spec.channels, 1, window), np.float32)
    for row, (values, start) in enumerate(places):
        cut[row, :, 0] = cut_window(values, start, window)
    return _Windows(replace(catalog, items=items), torch.from_numpy(cut), splits)
