"""Winner-take-all routing: each child goes wholly to the parent that it agrees with most."""

import torch
from torch import Tensor

from capsctl.nn.routers.agreement import AgreementRouter
from capsctl.nn.routers.base import Shape


class WinnerRouter(AgreementRouter):
    """Dynamic routing with a hard choice in place of the softmax, so the capsules form a tree.

    No gradient passes through the choice. The transforms learn from the votes that were chosen.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.parents = shape.parents

    def first_coupling(self, children: int) -> float:
        return 1 / self.parents

    def couple(self, logits: Tensor) -> Tensor:
        """Give each child's highest logit a coupling of 1, and its others one of 0."""
        winners = logits.argmax(2, keepdim=True)  # [B,I,1]
        is_winner = winners == torch.arange(self.parents, device=logits.device)
        return is_winner.to(logits.dtype)
