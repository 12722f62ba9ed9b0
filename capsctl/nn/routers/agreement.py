"""Routing by agreement, with something else in place of the softmax over the parents."""

from torch import Tensor

from capsctl import ops
from capsctl.nn.routers.base import Explanation, Inputs, Router
from capsctl.ops.routing_reference import Votes


class AgreementRouter(Router):
    def first_coupling(self, children: int) -> float:
        raise NotImplementedError

    def couple(self, logits: Tensor) -> Tensor:
        """[B,I,J] -> [B,I,J]"""
        raise NotImplementedError

    def _iterate(self, votes: Votes, iterations: int) -> tuple[Tensor, list[Tensor]]:
        """The parents, and the couplings of each iteration after the first."""
        parents = earlier = ops.squash(self.first_coupling(votes.children) * votes.sum())
        couplings = []
        for _ in range(iterations - 1):
            couplings.append(self.couple(votes.agreement(earlier)))  # a logit is a sum of these
            parents = ops.squash(votes.weighted_sum(couplings[-1]))
            earlier = earlier + parents
        return parents, couplings

    def route(self, inputs: Inputs) -> Tensor:
        return self._iterate(inputs.votes, inputs.iterations)[0]

    def explain(self, inputs: Inputs) -> Explanation:
        parents, later = self._iterate(inputs.votes, inputs.iterations)
        shape = (len(parents), *inputs.weight.shape[:2])
        couplings = [parents.new_full(shape, self.first_coupling(shape[1])), *later]
        return Explanation(parents, couplings, couplings[-1])

    def uniform(self, inputs: Inputs) -> Tensor:
        return self._iterate(inputs.votes, 1)[0]
