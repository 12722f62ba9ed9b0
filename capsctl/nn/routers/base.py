"""What a routing algorithm provides.

B images, I children of D dimensions, J parents of E dimensions.
"""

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
from capsctl.ops.vectors import Squash


class Shape(NamedTuple):
    """The sizes of the layer that a router serves."""

    children: int
    parents: int
    dim: int  # of a parent


class Inputs(NamedTuple):
    """All that a layer gives its router.

    The children and the transforms come apart, and not multiplied into votes, because a tuned
    kernel is fast by never storing all the votes.
    """

    u: Tensor  # [B,I,D]: the children
    weight: Tensor  # [I,J,D,E]: the transforms that make their votes
    iterations: int
    priors: Tensor | None  # [I,J]
    bias: Tensor | None  # [J,E]
    none_of_the_above: bool
    tuning: dict[str, Any]  # `kernels` and `routing_pass`, for the functions of `ops`
    squash: Squash = ops.squash  # the layer's, or else the router's `default_squash`

    @property
    def votes(self) -> Votes:
        """Return an object that sums the votes and measures agreement, with the layer's kernels."""
        return votes_for(self.u, self.weight, self.tuning["kernels"])


class Explanation(NamedTuple):
    """The parents that a router found, and the couplings by which it found them."""

    parents: Tensor  # [B,J,E]
    couplings: list[Tensor]  # [B,I,J] for each iteration
    weights: Tensor  # [B,I,J]: what each vote counted for in the end


class Router(nn.Module):
    """The base of every routing algorithm. To add one, subclass this and write `forward`.

    The other methods follow from `forward`, and can be replaced for speed.

    The constructor's keyword parameters are the options under `model.router`. Two names are
    special: `shape` is given the layer's `Shape`, and `weight_shape` the shape of its transforms.
    """

    # `build_router` sets these two from the registry.
    name = ""
    takes: Collection[str] = ()  # which it uses of iterations, priors, bias and none_of_the_above

    def default_squash(self) -> Squash:
        """Return the squashing function of this router's paper, which a layer may replace."""
        return ops.squash

    def forward(self, votes: Tensor, *arguments: Any, **more: Any) -> tuple[Tensor, Tensor]:
        """Turn votes [B,I,J,E] into the parents [B,J,E] and the last couplings [B,I,J].

        A second parameter without a default is given the number of iterations. Parameters named
        `priors`, `bias` and `none_of_the_above` are given those of the layer.
        """
        raise NotImplementedError("it has no `forward`")

    def start_transforms(self, weight: Tensor) -> None:
        """Change a new layer's transforms [I,J,D,E] in place, if this router needs others.

        They come drawn at a scale that suits couplings of 1/J.
        """
        if not weight.is_meta:  # which has no values, and is slow to compute with
            weight /= self.vote_amplification(weight.shape[1])

    def vote_amplification(self, parents: int) -> float:
        """Return how many times more than 1/J a vote counts for in the first iteration.

        The transforms start that much smaller. Adam's steps do not shrink with them, so
        `model.transform_lr_scale=auto` divides their learning rate by it too.
        """
        return 1

    def class_head(self, dim: int) -> nn.Module | None:
        """Build the module that turns the last layer's parents into class logits [B,J], or None.

        `dim` is E. With such a module the loss is cross-entropy. Without one, a parent's length is
        its class's score.
        """
        return None

    def route(self, inputs: Inputs) -> Tensor:
        """Return the parents [B,J,E]. Replace this method to use a kernel of your own."""
        if inputs.u.is_meta:  # sizing a model, with no values for `forward` to look at
            return routing_reference.dynamic_routing(inputs.u, inputs.weight, inputs.iterations)[0]
        return self._checked_forward(inputs, inputs.iterations)[0]

    def explain(self, inputs: Inputs) -> Explanation:
        """Route, and return the parents together with the couplings of every iteration."""
        # `forward` gives only its last couplings, so it runs once for each number of iterations.
        couplings = []
        for iterations in range(1, inputs.iterations + 1):
            parents, last_couplings = self._checked_forward(inputs, iterations)
            couplings.append(last_couplings)
        return Explanation(parents, couplings, couplings[-1])

    def support_of(self, inputs: Inputs, found: Explanation) -> Tensor:
        """Return how much each child gave to each parent's score [B,I,J], after `explain`."""
        direction = F.normalize(found.parents, dim=-1)
        return found.weights * inputs.votes.agreement(direction)

    def uniform(self, inputs: Inputs) -> Tensor:
        """Return the parents [B,J,E] if every child were shared equally among them."""
        return ops.dynamic_routing(
            inputs.u,
            inputs.weight,
            1,
            bias=inputs.bias,
            none_of_the_above=inputs.none_of_the_above,
            squash=inputs.squash,
        )

    def _checked_forward(self, inputs: Inputs, iterations: int) -> tuple[Tensor, Tensor]:
        """Call `forward` with the arguments that it takes, and check the shapes that it returns."""
        votes = routing_reference.votes_of(inputs.u, inputs.weight)
        arguments = [iterations] if "iterations" in self.takes else []
        keywords = {name: getattr(inputs, name) for name in self.takes if name != "iterations"}
        with plugin_code(f"the router '{self.name}'"):
            returned = self(votes, *arguments, **keywords)

        images, children, parents, dim = votes.shape
        expected = [[images, parents, dim], [images, children, parents]]
        parts = returned if isinstance(returned, tuple | list) else [returned]
        shapes = [list(p.shape) if torch.is_tensor(p) else type(p).__name__ for p in parts]
        if shapes != expected:
            raise UserError(
                f"The router '{self.name}' returned the wrong shape: {str(shapes)[1:-1]}. "
                f"From votes {list(votes.shape)}, it should return parents {expected[0]} and "
                f"couplings {expected[1]}."
            )
        return at_least_float32(returned[0]), returned[1]
