"""Whether images that a run is tested on are ones that it learned from."""

import logging
from contextlib import suppress

import torch
from torch import Tensor

from capsctl.config import Config, with_overrides
from capsctl.data.own.contents import digests_of
from capsctl.data.split import Split
from capsctl.errors import UserError
from capsctl.run.checkpoint import Checkpoint
from capsctl.run.trained import TrainedRun, data_of

log = logging.getLogger(__name__)


def known_images(checkpoint: Checkpoint, config: Config) -> dict[str, Tensor]:
    """From the checkpoint; for named data and older runs, from the data if it is at hand."""
    if recorded := checkpoint.training.get("contents"):
        return recorded
    with suppress(UserError):
        splits = data_of(checkpoint, with_overrides(config, "data.download=false")).splits
        return {name: digests_of(splits[name]) for name in ("train", "val") if name in splits}
    return {}


def count_seen(run: TrainedRun, split: Split, names: list[str], scored_as: str) -> int:
    """How many are training images. It warns of those, and of validation images in a test."""
    known, digests = known_images(run.checkpoint, run.config), digests_of(split)
    counts = {
        side: int(torch.isin(digests, known[side]).sum())
        for side in ("train", "val")
        if side in known
    }
    saved, how = run.folder.splits if run.folder else None, "are"
    if not known and saved:
        counts = {side: sum(saved.get(name) == side for name in names) for side in ("train", "val")}
        how = "have the names of"
    trained, chosen = counts.get("train", 0), counts.get("val", 0) * (scored_as == "test")
    if trained or chosen:
        log.warning(
            f"{trained:,} of these {len(split):,} images {how} training images of {run.name}"
            f"{f', and {chosen:,} validation images' * bool(chosen)}, so the scores are too good. "
            "If this is the run's own data in a new place, give it as --set data.path=PATH."
        )
    return trained
