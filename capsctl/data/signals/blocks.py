"""Splits whole recordings, and cuts a class's only recording into blocks of time instead.

A block is named as a slice of its recording, as in `motor.wav[0:90000]`. Between two blocks lies a
gap of one window, which no split uses.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import Item
from capsctl.data.own.splitting import cut_out, given_splits, splits_to_cut
from capsctl.errors import UserError

_FEWEST_WINDOWS = 6  # for two held-out blocks, their gaps, and something to train on
_BLOCK_NAME = re.compile(r"(.*)\[(\d+):(\d+)\]", re.DOTALL)


class Block(NamedTuple):
    """The samples of a recording from `start` up to `stop`."""

    recording: str
    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"{self.recording}[{self.start}:{self.stop}]"

    @classmethod
    def named(cls, name: str) -> "Block | None":
        """Give the block that a name stands for, or None if it names a whole recording."""
        match = _BLOCK_NAME.fullmatch(name)
        return cls(match[1], int(match[2]), int(match[3])) if match else None


def split_recordings(
    items: Sequence[Item], lengths: Mapping[str, int], window: int, config: DataConfig, seed: int
) -> dict[str, str]:
    """Give the split of each whole recording and of each block, by its name."""
    splits = given_splits(items, config)
    held_blocks: dict[Block, str] = {}
    # Of each recording that is cut, the blocks that are left for training.
    training: dict[str, list[Block]] = {}
    for split in splits_to_cut(splits, config):
        pool = [item for item in items if splits[item.name] == "train"]
        lone = set()
        if config.task != "regression":
            lone = {n for n in _alone_in_a_class(pool) if lengths[n] >= _FEWEST_WINDOWS * window}
        if others := [item for item in pool if item.name not in lone]:
            splits |= dict.fromkeys(cut_out(others, split, config, seed), split)
        for name in sorted(lone):
            (whole,) = training.get(name, [Block(name, 0, lengths[name])])
            held = _held_out(whole, split, window, config)
            held_blocks[held] = split
            before = whole._replace(stop=held.start - window)
            after = whole._replace(start=held.stop + window)
            training[name] = [b for b in (before, after) if b.stop - b.start >= window]
            if not training[name]:
                raise UserError(
                    f"{name} leaves no window to train on beside its {split} block. Lower "
                    "data.signals.window, or the share that is held out."
                )
    splits = {name: split for name, split in splits.items() if name not in training}
    splits |= {block.name: "train" for blocks in training.values() for block in blocks}
    splits |= {block.name: split for block, split in held_blocks.items()}
    if "test" not in splits.values():
        raise UserError(
            f"{config.path} has too few recordings or groups to test on any and still train on "
            f"every class. Add more. A class's only recording is split by time if it is at least "
            f"{_FEWEST_WINDOWS} windows long (data.signals.window), and alone in its group."
        )
    return splits


def _alone_in_a_class(pool: Sequence[Item]) -> list[str]:
    """Name the recordings that no other could stand in for, and that share no patient."""
    of_label = Counter(label for item in pool for label in item.labels)
    of_group = Counter(item.group for item in pool)
    return [
        item.name
        for item in pool
        if any(of_label[label] == 1 for label in item.labels)
        and (item.group is None or of_group[item.group] == 1)
    ]


def _held_out(whole: Block, split: str, window: int, config: DataConfig) -> Block:
    """Choose a fold's turn of the time, or else the end, so that the test lies in the future."""
    length = whole.stop - whole.start
    if split == "val" and config.folds:
        each = length // config.folds
        if each < window:
            raise UserError(
                f"{whole.recording} is too short for {config.folds} folds of at least a window. "
                "Lower data.folds or data.signals.window."
            )
        start = whole.start + config.fold * each
        return whole._replace(start=start, stop=start + each)
    share = config.test_fraction if split == "test" else config.val_fraction
    return whole._replace(start=whole.stop - max(window, round(share * length)))
