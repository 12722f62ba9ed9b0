"""Routing by agreement, with something else in place of the softmax over the parents."""

from torch import Tensor

from capsctl.nn.routers.base import Explanation, Inputs, Router


class AgreementRouter(Router):
    """The loop of dynamic routing, for a subclass that says how logits become couplings."""

    def first_coupling(self, children: int) -> float:
        """Return the coupling that every vote has in the first iteration."""
        raise NotImplementedError

    def couple(self, logits: Tensor) -> Tensor:
        """Turn the routing logits [B,I,J] into couplings [B,I,J]."""
        raise NotImplementedError

    def _iterate(self, inputs: Inputs, iterations: int) -> tuple[Tensor, list[Tensor]]:
        """Return the parents [B,J,E], and the couplings of each iteration after the first."""
        votes = inputs.votes
        parents = inputs.squash(self.first_coupling(votes.children) * votes.sum())
        # A logit is the sum of a vote's agreements with its parent in all iterations so far. That
        # is the same as its agreement with the sum of those parents.
        sum_of_parents = parents
        couplings = []
        for _ in range(iterations - 1):
            logits = votes.agreement(sum_of_parents)
            couplings.append(self.couple(logits))
            parents = inputs.squash(votes.weighted_sum(couplings[-1]))
            sum_of_parents = sum_of_parents + parents
        return parents, couplings

    def route(self, inputs: Inputs) -> Tensor:
        return self._iterate(inputs, inputs.iterations)[0]

    def explain(self, inputs: Inputs) -> Explanation:
        parents, later_couplings = self._iterate(inputs, inputs.iterations)
        children, parent_count = inputs.weight.shape[:2]
        shape = (len(parents), children, parent_count)
        couplings = [parents.new_full(shape, self.first_coupling(children)), *later_couplings]
        return Explanation(parents, couplings, couplings[-1])

    def uniform(self, inputs: Inputs) -> Tensor:
        return self._iterate(inputs, 1)[0]
