"""Whether images that a run is tested on are ones that it learned from."""

import logging
from collections import Counter
from contextlib import suppress

import torch
from torch import Tensor

from capsctl.config import Config, with_overrides
from capsctl.data.own.contents import digests_of
from capsctl.data.split import Split
from capsctl.errors import UserError, counted
from capsctl.run.checkpoint import Checkpoint
from capsctl.run.trained import TrainedRun, data_of

log = logging.getLogger(__name__)


def known_images(checkpoint: Checkpoint, config: Config) -> dict[str, Tensor]:
    """Give the digests of a run's training and validation images, by split.

    The checkpoint has those of the user's own data. For named data and older runs, they are
    computed from the data if it is at hand.
    """
    if recorded := checkpoint.training.get("contents"):
        return recorded
    with suppress(UserError):
        splits = data_of(checkpoint, with_overrides(config, "data.download=false")).splits
        return {name: digests_of(splits[name]) for name in ("train", "val") if name in splits}
    return {}


def count_seen(run: TrainedRun, split: Split, names: list[str], scored_as: str) -> int:
    """Count the images of `split` that the run was trained on, and warn if there are any.

    It also warns of the run's validation images, if the split is `scored_as` "test".
    """
    known = known_images(run.checkpoint, run.config)
    saved_splits = run.folder.splits if run.folder else None
    if not known and saved_splits:
        counts = Counter(saved_splits.get(name) for name in names)
        how = "have the names of"
    else:
        counts, digests = Counter(), digests_of(split)
        for side in ("train", "val"):
            if side in known:
                counts[side] = int(torch.isin(digests, known[side]).sum())
        how = "are"
    trained_on = counts["train"]
    validated_on = counts["val"] if scored_as == "test" else 0
    if trained_on or validated_on:
        also = f", and {counted(validated_on, 'validation image')}" if validated_on else ""
        log.warning(
            f"{trained_on:,} of these {len(split):,} images {how} training images of {run.name}"
            f"{also}, so the scores are too good. "
            "If this is the run's own data in a new place, give it as --set data.path=PATH."
        )
    return trained_on
