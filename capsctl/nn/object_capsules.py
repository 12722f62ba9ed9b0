"""The second stage of a stacked capsule autoencoder: objects that vote for the poses of parts.

B images; K objects of E features; M votes of each object.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.nn.decoders import VectorNorm
from capsctl.nn.part_capsules import noisy
from capsctl.ops.poses import Pose

# The mixture has a dummy component, for the parts that no object explains. This is both its weight
# and its density.
DUMMY = 0.01
_HIDDEN = 128  # the width of each object's two small networks


class PerObjectLinear(nn.Module):
    """A separate linear layer for each object, from [K,B,inputs] to [K,B,outputs]."""

    def __init__(self, objects: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        std = inputs**-0.5
        weight = torch.empty(objects, inputs, outputs)
        self.weight = nn.Parameter(nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std))
        self.bias = nn.Parameter(torch.zeros(objects, 1, outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return x @ self.weight
        return torch.baddbmm(self.bias, x, self.weight)


def _mlp(objects: int, inputs: int, outputs: int, bias: bool) -> nn.Sequential:
    """Build a separate network with one hidden layer for each object."""
    return nn.Sequential(
        PerObjectLinear(objects, inputs, _HIDDEN),
        nn.ReLU(),
        PerObjectLinear(objects, _HIDDEN, outputs, bias),
    )


class Objects(NamedTuple):
    """The object capsules of a batch, and their votes for the poses of the parts."""

    features: Tensor  # [B,K,E]
    logit: Tensor  # [B,K], of an object's presence
    votes: Pose  # [B,K,M] each
    log_presence: Tensor  # [B,K,M], of each vote
    deviation: Tensor  # [B,K,M]: the standard deviation of the Gaussian around each vote
    deformation: Tensor  # [B]: half the squared distance of the parts from their usual poses
    quiet_prior: Tensor  # [B,K]: `prior` without the noise of training

    @property
    def prior(self) -> Tensor:
        """Return each object's presence [B,K], which is that of its most present vote."""
        return self.log_presence.amax(2).exp()


class ObjectCapsules(nn.Module):
    """The layer that turns the set transformer's output into `Objects`.

    Args:
        objects: K, the number of object capsules.
        inputs: The number of values that the set transformer gives to each object.
        dim: E, the number of features of an object.
        votes: M, the number of parts that each object votes for.
        similarity: Whether poses only move, turn and scale. If not, they are any affine map.
        norm: Whether the logits of the objects' presences get batch norm.
    """

    def __init__(
        self, objects: int, inputs: int, dim: int, votes: int, similarity: bool, norm: bool
    ) -> None:
        super().__init__()
        self.similarity = similarity
        self.encode = _mlp(objects, inputs, dim, bias=True)
        # An object has 6 values of pose and 1 of presence. Each of its votes has 6 values of
        # deformation, 1 of presence and 1 of deviation.
        self.decode = _mlp(objects, dim, 7 + 8 * votes, bias=False)
        self.norm: nn.Module = nn.Identity()
        if norm:  # each object is then present in some images, and not a little in all
            self.norm = VectorNorm(objects)
            nn.init.constant_(self.norm.weight, 2)
            nn.init.constant_(self.norm.bias, -2)
        self.bias = nn.Parameter(torch.zeros(objects, 7 + 2 * votes))  # of all but deformations
        # Each part's usual pose. It is like a bias of the deformations, but has no penalty.
        limit = math.sqrt(6 / (objects * (votes + 6)))
        self.usual = nn.Parameter(torch.empty(objects, 6, votes).uniform_(-limit, limit))

    def narrow(self, factor: float) -> None:
        """Scale the decoder's last weights by `factor`, before training.

        With a factor below 1, poses start nearer to upright and central, where their `tanh` is not
        flat.
        """
        self.decode.get_parameter("2.weight").detach().mul_(factor)

    def shrink(self) -> None:
        """Start with objects of a fifth of the largest size, and deviations of 0.2."""
        votes = self.usual.shape[2]
        bias = self.bias.detach()
        bias[:, :2] = -1.5  # the scales of the object's pose
        bias[:, -votes:] = -2  # the deviations of its votes

    def forward(self, inputs: Tensor) -> Objects:
        """Return the objects that the set transformer's output [B,K,inputs] describes."""
        features = self.encode(inputs.transpose(0, 1)).transpose(0, 1)  # [B,K,E]
        return self.vote(features)

    def vote(self, features: Tensor) -> Objects:
        """Decode each object's features [B,K,E] into its presence and its votes."""
        votes = self.usual.shape[2]
        decoded = self.decode(features.transpose(0, 1)).transpose(0, 1)  # [B,K,7+8M]
        deformations, others = decoded.split([6 * votes, 7 + 2 * votes], dim=2)
        others = others + self.bias
        pose_values, object_logit, vote_logits, spreads = others.split([6, 1, votes, votes], dim=2)

        # A vote is the object's pose in the image, times the part's pose in the object.
        object_pose = Pose.of(pose_values.split(1, dim=2), self.similarity)  # [B,K,1] each
        part_values = self.usual + deformations.unflatten(2, (6, votes))  # [B,K,6,M]
        part_poses = Pose.of(part_values.unbind(2), self.similarity)  # [B,K,M] each

        object_logit = self.norm(object_logit[..., 0])[..., None]  # [B,K,1]
        quiet_prior = object_logit[..., 0].sigmoid() * vote_logits.amax(2).sigmoid()
        object_logit = noisy(object_logit, self.training)
        vote_logits = noisy(vote_logits, self.training)
        return Objects(
            features=features,
            logit=object_logit[..., 0],
            votes=object_pose.after(part_poses),
            log_presence=F.logsigmoid(object_logit) + F.logsigmoid(vote_logits),
            deviation=F.softplus(spreads + 0.5) + 0.01,
            deformation=deformations.square().sum((1, 2)) / 2,
            quiet_prior=quiet_prior,
        )


def log_density(votes: Sequence[Tensor], found: Sequence[Tensor], deviation: Tensor) -> Tensor:
    """Return the log-density at `found` of isotropic Gaussians centred on `votes`.

    Both hold one tensor for each coordinate, and all the tensors broadcast together.
    """
    differences = (vote - value for vote, value in zip(votes, found, strict=True))
    squared_distance = sum(difference.square() for difference in differences)
    log_normalizer = deviation.log() + math.log(2 * math.pi) / 2  # of one coordinate
    return -0.5 * squared_distance / deviation.square() - len(votes) * log_normalizer


def explain(joint: Tensor) -> tuple[Tensor, Tensor]:
    """Return each part's log-likelihood [B,parts], and each component's posterior share of it.

    `joint` [B,components,parts] holds the logs of each component's weight times its density. The
    shares have the same shape. They sum to less than 1, as the dummy component has the rest.
    """
    with_dummy = F.pad(joint, (0, 0, 0, 1), value=2 * math.log(DUMMY))
    log_likelihood = with_dummy.logsumexp(1)
    posterior = (joint - log_likelihood[:, None]).exp()
    return log_likelihood, posterior


def _entropy(amounts: Tensor) -> Tensor:
    """Return the entropy of `amounts` along the last axis, after scaling them to sum to 1."""
    shares = amounts / (amounts.sum(-1, keepdim=True) + 1e-8)
    return -(shares * shares.clamp_min(1e-16).log()).sum(-1)


def prior_sparsity(prior: Tensor, active: float, batch_size: int) -> dict[str, Tensor]:
    """Return the two losses [B] that keep the objects' presences `prior` [B,K] sparse.

    Within an image, `active` objects should be present. Between the images of a batch, all objects
    should be present equally often.
    """
    fair_share = active / prior.shape[1]  # of the images, for each object
    between = (batch_size * (prior.mean(0) - fair_share)).square().mean()
    return {
        "prior_within": (prior.sum(1) - active).square(),
        "prior_between": between.expand(len(prior)),
    }


def mutual_information(prior: Tensor, other: Tensor) -> Tensor:
    """Return how much the objects of an image tell about those of another view of it.

    This is the mutual information, over the batch, between an object drawn by the presences `prior`
    [B,K] and one drawn by the other view's presences `other` [B,K].
    """
    first = prior / (prior.sum(1, keepdim=True) + 1e-8)
    second = other / (other.sum(1, keepdim=True) + 1e-8)
    joint = first.T @ second + second.T @ first  # [K,K], symmetric, so both marginals are the same
    return 2 * _entropy(joint.sum(0)) - _entropy(joint.flatten())


def posterior_sparsity(mass: Tensor) -> dict[str, Tensor]:
    """Return the two losses [B] on `mass` [B,K], how much of an image each object explains.

    Within an image, few objects should explain the parts. Between the images of a batch, all
    objects should be used.
    """
    return {
        "posterior_within": _entropy(mass),
        "posterior_between": -_entropy(mass.sum(0)).expand(len(mass)),
    }
