"""The right parts in the wrong places: does a model notice when an image's tiles are shuffled?"""

from typing import Any

from torch import Tensor

from capsctl.data.batches import Batch
from capsctl.data.draws import make_keys
from capsctl.data.sources.scrambled import scramble
from capsctl.data.split import Split
from capsctl.models.ensemble import Model
from capsctl.tasks import ClassTask, Scored
from capsctl.tasks.scoring import score_split


def scramble_report(
    model: Model, task: ClassTask, split: Split, intact: Scored, batch_size: int, tiles: int
) -> dict[str, Any]:
    keys = iter(make_keys(len(split), "scramble").split(batch_size))

    def alter(batch: Batch) -> Tensor:
        return scramble(batch.images, next(keys).to(batch.images.device), tiles)

    scrambled = score_split(model, split, batch_size, "Scrambling", alter)
    present = task.multi_hot(intact.targets).bool()
    before, after = (float(s.scores[present].mean()) for s in (intact, scrambled))
    return task.accuracy_figures(scrambled) | {
        "tiles": tiles,
        "true_score_intact": before,
        "true_score_scrambled": after,
        "true_score_drop": before - after,
    }
