"""Routing by agreement (Sabour et al. 2017). With one iteration, it is uniform routing."""

from torch import Tensor

from capsctl import ops
from capsctl.nn.routers.base import Explanation, Inputs, Router
from capsctl.ops import routing_reference


class DynamicRouter(Router):
    """CapsNet's router. `ops/routing_reference.py` has its equations, line by line."""

    def route(self, inputs: Inputs) -> Tensor:
        return ops.dynamic_routing(
            inputs.u,
            inputs.weight,
            inputs.iterations,
            priors=inputs.priors,
            bias=inputs.bias,
            none_of_the_above=inputs.none_of_the_above,
            squash=inputs.squash,
            **inputs.tuning,
        )

    def explain(self, inputs: Inputs) -> Explanation:
        parents, couplings = routing_reference.dynamic_routing(
            inputs.u,
            inputs.weight,
            inputs.iterations,
            inputs.priors,
            inputs.bias,
            inputs.none_of_the_above,
            inputs.squash,
        )
        return Explanation(parents, couplings, couplings[-1])
