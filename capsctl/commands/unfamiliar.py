"""Learns after training what the data is like, so that `predict` can flag what is unlike it."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from capsctl.analysis.familiarity import FEWEST_SAMPLES, Familiar, watched_layers, watching
from capsctl.commands.evaluate.data import prepare
from capsctl.data.batches import plain_batches
from capsctl.errors import counted, some_of
from capsctl.run.checkpoint import plain_tensors, save_checkpoint
from capsctl.run.trained import TrainedRun
from capsctl.tasks.intervals import group_numbers
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

Row = dict[str, Any]

_MOST_SAMPLES = 512
_SAMPLES_A_STEP = 8  # at most, so that a trial of a few steps stays quick


@torch.no_grad()
def add_familiar(run: TrainedRun, steps: int) -> None:
    """Describe the training samples' features in the checkpoint, if there are enough of them."""
    network, count = run.network, min(_MOST_SAMPLES, _SAMPLES_A_STEP * steps)
    too_few = min(count, len(run.dataset.splits["train"])) < FEWEST_SAMPLES
    if too_few or not watched_layers(network.encoder):
        return
    split, items = prepare(run, run.dataset, "train", count)
    vectors = []
    for batch in plain_batches(split, network.spec, default_batch_size(run.config)):
        with watching(network.encoder, len(batch.images)) as features:
            network.encode(batch.images)
        vectors.append(features.vectors())
    if familiar := Familiar.fitted(torch.cat(vectors), group_numbers([i.group for i in items])):
        run.checkpoint = replace(run.checkpoint, familiar=plain_tensors(familiar._asdict()))
        save_checkpoint(run.checkpoint, run.checkpoint.path)


def flag_of(distance: float) -> Row:
    """Give what `predict` says of an input at that distance from the training data."""
    return {"unfamiliar": not distance <= 1, "unfamiliarity": round(distance, 3)}


def flags_in(outputs: dict[str, Tensor]) -> list[Row]:
    """Give `flag_of` for each input of a batch, or nothing for each if the run cannot tell."""
    if "unfamiliarity" in outputs:
        return [flag_of(distance) for distance in outputs["unfamiliarity"].tolist()]
    return [{} for _ in next(iter(outputs.values()))]


def warning_of_unfamiliar(rows: Iterable[Row]) -> Iterator[Row]:
    """Pass on the rows of `predict`, and after the last, name those that are flagged."""
    total, flagged = 0, {}
    for row in rows:
        total += 1
        if row.get("unfamiliar"):
            flagged[row["path"]] = row["unfamiliarity"]
        yield row
    if flagged:
        furthest = sorted(flagged, key=flagged.__getitem__, reverse=True)
        log.warning(
            f"{len(flagged):,} of {counted(total, 'input')} {'is' if len(flagged) == 1 else 'are'} "
            f"unlike the training data: {some_of(furthest)}. Such an answer may mean nothing, "
            "whatever its score. About 1 in 100 ordinary inputs is flagged too."
        )
