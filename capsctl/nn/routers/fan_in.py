"""Fan-in routing (Amer and Maul 2019): each parent shares its attention among the children."""

from torch import Tensor

from capsctl.nn.routers.agreement import AgreementRouter
from capsctl.nn.routers.base import Inputs

_WEIGHT_STD = 0.5  # MS-CapsNet's. A parent is a mean of votes, so each of them must be long


class FanInRouter(AgreementRouter):
    """A router whose softmax runs over a parent's children, and not over a child's parents.

    With `start_with_sum`, the first iteration adds the votes, where otherwise it averages them.
    """

    def __init__(self, start_with_sum: bool) -> None:
        super().__init__()
        self.start_with_sum = start_with_sum

    def start_transforms(self, weight: Tensor) -> None:
        """Draw far larger transforms, as a parent is the mean of its votes."""
        weight.normal_(std=_WEIGHT_STD)

    def first_coupling(self, children: int) -> float:
        return 1 if self.start_with_sum else 1 / children

    def couple(self, logits: Tensor) -> Tensor:
        """Return the softmax of the logits [B,I,J] over the children."""
        return logits.softmax(1)

    def uniform(self, inputs: Inputs) -> Tensor:
        """Return the parents as the squashed means of their votes."""
        return inputs.squash(inputs.votes.sum() / len(inputs.weight))
