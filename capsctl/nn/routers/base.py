"""What a routing algorithm provides. B images, I children, J parents of E dimensions."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.errors import UserError, plugin_code
from capsctl.ops import routing_reference
from capsctl.ops.kernels import at_least_float32
from capsctl.ops.routing import votes_for
from capsctl.ops.routing_reference import Votes


class Shape(NamedTuple):
    """Of the layer that a router serves."""

    children: int
    parents: int
    dim: int  # of a parent


class Inputs(NamedTuple):
    """All that a layer holds. A tuned kernel needs `u` and `weight` apart, to avoid the votes."""

    u: Tensor  # [B,I,D]
    weight: Tensor  # [I,J,D,E]
    iterations: int
    priors: Tensor | None  # [I,J]
    bias: Tensor | None  # [J,E]
    none_of_the_above: bool
    tuning: dict[str, Any]  # `kernels` and `routing_pass`, for the functions of `ops`

    @property
    def votes(self) -> Votes:
        """Their sums and agreements, by the layer's choice of kernels."""
        return votes_for(self.u, self.weight, self.tuning["kernels"])


class Explanation(NamedTuple):
    parents: Tensor  # [B,J,E]
    couplings: list[Tensor]  # [B,I,J] for each iteration
    weights: Tensor  # [B,I,J]: what each vote counted for in the end


class Router(nn.Module):
    """Subclass it and write `forward`. The other methods follow from that, and can be replaced.

    The constructor's keyword parameters are the options under `model.router`. One called `shape`
    is given the layer's `Shape` instead, and one called `weight_shape` that of its transforms.
    """

    name = ""  # the layer sets these two from the registry
    takes: Collection[str] = ()

    def forward(self, votes: Tensor, *arguments: Any, **more: Any) -> tuple[Tensor, Tensor]:
        """votes [B,I,J,E], iterations -> parents [B,J,E] and couplings [B,I,J].

        It is also given `priors`, `bias` and `none_of_the_above`, if it has such parameters.
        """
        raise NotImplementedError("it has no `forward`")

    def start_transforms(self, weight: Tensor) -> None:
        """May change a new layer's transforms in place. They are drawn for couplings of 1/J."""

    def class_head(self, dim: int) -> nn.Module | None:
        """What gives the classes' logits [B,J] from the last layer's parents, for cross-entropy.
        Without it, a parent's length is its score."""
        return None

    def route(self, inputs: Inputs) -> Tensor:
        """The parents. This is the place for a kernel of one's own."""
        if inputs.u.is_meta:  # sizing a model, with no values for `forward` to look at
            return routing_reference.dynamic_routing(inputs.u, inputs.weight, inputs.iterations)[0]
        return self._checked(inputs, inputs.iterations)[0]

    def explain(self, inputs: Inputs) -> Explanation:
        rounds = [self._checked(inputs, count + 1) for count in range(inputs.iterations)]
        return Explanation(rounds[-1][0], [couplings for _, couplings in rounds], rounds[-1][1])

    def support_of(self, inputs: Inputs, found: Explanation) -> Tensor:
        """[B,I,J]: how much each child gave to each parent's score."""
        direction = F.normalize(found.parents, dim=-1)
        return found.weights * inputs.votes.agreement(direction)

    def uniform(self, inputs: Inputs) -> Tensor:
        """The parents if every child were shared equally among them."""
        return ops.dynamic_routing(
            inputs.u, inputs.weight, 1, bias=inputs.bias, none_of_the_above=inputs.none_of_the_above
        )

    def _checked(self, inputs: Inputs, iterations: int) -> tuple[Tensor, Tensor]:
        votes = routing_reference.votes_of(inputs.u, inputs.weight)
        more = {name: getattr(inputs, name) for name in self.takes if name != "iterations"}
        with plugin_code(f"the router '{self.name}'"):
            found = self(votes, *[iterations] * ("iterations" in self.takes), **more)
        expected = [[votes.shape[0], *votes.shape[2:]], list(votes.shape[:3])]
        parts = found if isinstance(found, tuple | list) else [found]
        shapes = [list(p.shape) if torch.is_tensor(p) else type(p).__name__ for p in parts]
        if shapes != expected:
            raise UserError(
                f"The router '{self.name}' returned the wrong shape: {str(shapes)[1:-1]}. "
                f"From votes {list(votes.shape)}, it should return parents {expected[0]} and "
                f"couplings {expected[1]}."
            )
        return at_least_float32(found[0]), found[1]
