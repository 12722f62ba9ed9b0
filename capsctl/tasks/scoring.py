"""Runs a model over a whole split."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.config import Config
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Split
from capsctl.progress import track
from capsctl.tasks.evaluator import Scored, Tally

if TYPE_CHECKING:
    from capsctl.models.ensemble import Model


def default_batch_size(config: Config) -> int:
    """Give twice what training holds at once, which is sure to fit without a backward pass."""
    return min(512, 2 * divide_rounding_up(config.train.batch_size, config.train.accumulate))


def feed(
    tally: Tally, split: Split, spec: DataSpec, batch_size: int, description: str = "Evaluating"
) -> None:
    """Give every sample of a split to an evaluator, while a progress bar shows `description`."""
    with track(description, len(split)) as advance:
        for count in tally.read(split, spec, batch_size):
            advance(count)


class _Scores(Tally):
    def __init__(self, model: Model, alter: Callable[[Batch], Tensor]) -> None:
        super().__init__()
        self.model, self.alter = model, alter

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        return {"scores": self.model.classify(self.alter(batch)).scores}


def score_split(
    model: Model,
    split: Split,
    batch_size: int,
    description: str = "Evaluating",
    alter: Callable[[Batch], Tensor] = lambda batch: batch.images,
) -> Scored:
    """Give the model's scores for a split. `alter` may change the images that it is shown."""
    scores = _Scores(model, alter)
    feed(scores, split, model.spec, batch_size, description)
    return scores.scored
