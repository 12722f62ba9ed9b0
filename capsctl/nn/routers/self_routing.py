"""Self-routing (Hahn, Pyeon and Kim 2019): each child chooses its parents from its own pose.

The paper's capsule is a pose and an activation. Here those are a vector's direction and its length.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.nn.routers.base import Explanation, Inputs, Router
from capsctl.ops.kernels import at_least_float32

_EPSILON = 1e-12


class LogShares(nn.Module):
    """A class head whose logits [B,J] are the logs of the parents' activations.

    The activations sum to 1, so the softmax gives them back. An even share has a logit of 0.
    """

    def forward(self, parents: Tensor) -> Tensor:
        return (ops.length(parents) * parents.shape[1]).log()


class SelfRouter(Router):
    """A router without iterations, in which a learned gate gives each child's couplings."""

    def __init__(self, weight_shape: torch.Size) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(weight_shape[:3]))  # [I,J,D], or [types,J,D]
        self.gate_bias = nn.Parameter(torch.zeros(weight_shape[:2]))

    def class_head(self, dim: int) -> nn.Module:
        return LogShares()

    def _couplings(self, u: Tensor) -> Tensor:
        """Return the couplings [B,I,J] that the gates choose for the children `u` [B,I,D]."""
        # Entries of about 1, as the paper's batch norm gives.
        poses = math.sqrt(u.shape[2]) * F.normalize(at_least_float32(u), dim=2, eps=_EPSILON)
        # If the transforms are shared, so are the gates. Otherwise there is a single position.
        by_position = poses.unflatten(1, (-1, len(self.gate)))  # [B,positions,types,D]
        logits = torch.einsum("bpid,ijd->bpij", by_position, self.gate)
        return (logits + self.gate_bias).flatten(1, 2).softmax(2)

    def _parents(self, inputs: Inputs, couplings: Tensor) -> Tensor:
        """Return the parents [B,J,E], each as long as its share of the children's activation.

        A parent points along the weighted sum of its votes. A child is its pose times its
        activation, so its vote is already weighed by that activation.
        """
        activations = ops.length(inputs.u, keepdim=True)
        shares = (couplings * activations).sum(1) / activations.sum(1)  # [B,J]
        poses = inputs.votes.weighted_sum(couplings)
        return shares[..., None] * F.normalize(poses, dim=2, eps=_EPSILON)

    def route(self, inputs: Inputs) -> Tensor:
        return self._parents(inputs, self._couplings(inputs.u))

    def explain(self, inputs: Inputs) -> Explanation:
        couplings = self._couplings(inputs.u)
        return Explanation(self._parents(inputs, couplings), [couplings], couplings)

    def support_of(self, inputs: Inputs, found: Explanation) -> Tensor:
        """Return each child's couplings times its activation, of which a parent's score is made."""
        return found.weights * ops.length(inputs.u, keepdim=True)

    def uniform(self, inputs: Inputs) -> Tensor:
        couplings = self._couplings(inputs.u)
        return self._parents(inputs, torch.full_like(couplings, 1 / couplings.shape[2]))
