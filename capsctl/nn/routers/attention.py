"""Efficient-CapsNet's single pass of self-attention (Mazzia et al. 2021)."""

from torch import Tensor

from capsctl import ops
from capsctl.nn.routers.base import Explanation, Inputs, Router
from capsctl.ops import routing_reference
from capsctl.ops.vectors import Squash


class AttentionRouter(Router):
    """A router that couples each vote by how well it agrees with the parent's other votes."""

    def default_squash(self) -> Squash:
        return ops.exponential_squash

    def route(self, inputs: Inputs) -> Tensor:
        return ops.attention_routing(
            inputs.u, inputs.weight, priors=inputs.priors, squash=inputs.squash, **inputs.tuning
        )

    def explain(self, inputs: Inputs) -> Explanation:
        u, weight, priors = inputs.u, inputs.weight, inputs.priors
        parents, (couplings,) = routing_reference.attention_routing(
            u, weight, priors, inputs.squash
        )
        weights = couplings if priors is None else couplings + priors
        return Explanation(parents, [couplings], weights)

    def uniform(self, inputs: Inputs) -> Tensor:
        total = ops.sum_of_votes(inputs.u, inputs.weight)
        return inputs.squash(total / inputs.weight.shape[1])
