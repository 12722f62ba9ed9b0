"""Several trained networks that answer together."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from capsctl.models.base import Output
from capsctl.models.network import Network


class Ensemble(nn.Module):
    """Averages its members' scores, and their thresholds if they have any."""

    can_draw = False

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
