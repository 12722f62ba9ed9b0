"""Adaptive routing (Ren et al. 2019): no couplings and no loop, only an amplified sum of votes."""

from torch import Tensor

from capsctl import ops
from capsctl.nn.routers.base import Explanation, Inputs, Router


class AdaptiveRouter(Router):
    """A router that squashes `gain` times the plain sum of a parent's votes."""

    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def vote_amplification(self, parents: int) -> float:
        """Return gain * J, as each vote counts for `gain` here, and not for 1/J."""
        return self.gain * parents

    def route(self, inputs: Inputs) -> Tensor:
        return inputs.squash(self.gain * ops.sum_of_votes(inputs.u, inputs.weight))

    def explain(self, inputs: Inputs) -> Explanation:
        parents = self.route(inputs)
        couplings = parents.new_ones(len(parents), *inputs.weight.shape[:2])
        return Explanation(parents, [couplings], couplings)

    def uniform(self, inputs: Inputs) -> Tensor:
        return self.route(inputs)
