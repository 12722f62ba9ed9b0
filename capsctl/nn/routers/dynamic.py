"""Routing by agreement (Sabour et al. 2017). With one iteration, it is uniform routing."""

from torch import Tensor

from capsctl import ops
from capsctl.nn.routers.base import Explanation, Inputs, Router
from capsctl.ops import routing_reference


class DynamicRouter(Router):
    def route(self, inputs: Inputs) -> Tensor:
        u, weight, iterations, priors, bias, spare, tuning = inputs
        return ops.dynamic_routing(
            u, weight, iterations, priors=priors, bias=bias, none_of_the_above=spare, **tuning
        )

    def explain(self, inputs: Inputs) -> Explanation:
        parents, couplings = routing_reference.dynamic_routing(*inputs[:6])
        return Explanation(parents, couplings, couplings[-1])
