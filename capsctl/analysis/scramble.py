"""The right parts in the wrong places: does a model notice when an image's tiles are shuffled?"""

from typing import Any

from torch import Tensor

from capsctl.data.batches import Batch
from capsctl.data.draws import make_keys
from capsctl.data.sources.scrambled import scramble
from capsctl.data.split import Split
from capsctl.models.ensemble import Model
from capsctl.tasks import ClassTask, Scored
from capsctl.tasks.evaluator import Groups
from capsctl.tasks.scoring import score_split


def scramble_report(
    model: Model,
    task: ClassTask,
    split: Split,
    intact: Scored,
    batch_size: int,
    tiles: int,
    groups: Groups = (),
) -> dict[str, Any]:
    """Score a split with each image's tiles shuffled, and compare that with its `intact` scores."""
    keys = iter(make_keys(len(split), "scramble").split(batch_size))

    def alter(batch: Batch) -> Tensor:
        return scramble(batch.images, next(keys).to(batch.images.device), tiles)

    scrambled = score_split(model, split, batch_size, "Scrambling", alter)
    is_true_class = task.multi_hot(intact.targets).bool()  # [n,J]
    before = float(intact.scores[is_true_class].mean())
    after = float(scrambled.scores[is_true_class].mean())
    return task.accuracy_figures(scrambled, groups) | {
        "tiles": tiles,
        "true_score_intact": before,
        "true_score_scrambled": after,
        "true_score_drop": before - after,
    }
