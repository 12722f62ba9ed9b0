"""Running models over a split."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from capsctl.config import Config
from capsctl.data.batches import Batch, plain_batches
from capsctl.data.split import Split
from capsctl.models import Network, Output
from capsctl.progress import track
from capsctl.tasks.base import Scored


class Ensemble(nn.Module):
    """Its scores are the sum of its members' capsule lengths, divided by their number."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.spec = members[0].spec.untuned()
        if all(chosen := [member.spec.thresholds for member in members]):
            mean = torch.tensor(chosen, dtype=torch.float64).mean(0)
            self.spec = self.spec.model_copy(update={"thresholds": tuple(mean.tolist())})

    def forward(self, images: Tensor) -> Output:
        members = cast(Sequence[Network], self.members)
        return Output(torch.stack([member.classify(images).scores for member in members]).mean(0))

    classify = forward


Model = Network | Ensemble


def default_batch_size(config: Config) -> int:
    """Without a backward pass, twice what training holds at once is sure to fit."""
    return min(512, 2 * -(-config.train.batch_size // config.train.accumulate))


def score_split(
    model: Model,
    split: Split,
    batch_size: int,
    description: str = "Evaluating",
    alter: Callable[[Batch], Tensor] = lambda batch: batch.images,
    watch: Callable[[Batch, Output], None] | None = None,
) -> Scored:
    """`alter` gives the images that the model is shown, and `watch` sees what it makes of them."""
    scores, labels = [], []
    with track(description, len(split)) as advance:
        for batch in plain_batches(split, model.spec, batch_size):
            images = alter(batch)
            with torch.no_grad():
                output = model.classify(images)
                if watch is not None:
                    watch(batch, output)
            scores.append(output.scores.cpu())
            labels.append(batch.targets.cpu())
            advance(len(images))
    return Scored(torch.cat(scores), torch.cat(labels))
