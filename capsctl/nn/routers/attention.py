"""Efficient-CapsNet's single pass of self-attention (Mazzia et al. 2021)."""

from torch import Tensor

from capsctl import ops
from capsctl.nn.routers.base import Explanation, Inputs, Router
from capsctl.ops import routing_reference


class AttentionRouter(Router):
    def route(self, inputs: Inputs) -> Tensor:
        return ops.attention_routing(inputs.u, inputs.weight, priors=inputs.priors, **inputs.tuning)

    def explain(self, inputs: Inputs) -> Explanation:
        parents, (c,) = routing_reference.attention_routing(inputs.u, inputs.weight, inputs.priors)
        return Explanation(parents, [c], c if inputs.priors is None else c + inputs.priors)

    def uniform(self, inputs: Inputs) -> Tensor:
        total = ops.sum_of_votes(inputs.u, inputs.weight)
        return ops.exponential_squash(total / inputs.weight.shape[1])
