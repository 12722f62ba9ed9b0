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

DUMMY = 0.01  # the weight, and the density, of a component for the parts that no object explains
_HIDDEN = 128


class OwnLinear(nn.Module):
    """A linear layer for each object: [K,B,in] -> [K,B,out]."""

    def __init__(self, objects: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        std = inputs**-0.5
        weight = torch.empty(objects, inputs, outputs)
        self.weight = nn.Parameter(nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std))
        self.bias = nn.Parameter(torch.zeros(objects, 1, outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight if self.bias is None else torch.baddbmm(self.bias, x, self.weight)


def _mlp(objects: int, inputs: int, outputs: int, bias: bool) -> nn.Sequential:
    return nn.Sequential(
        OwnLinear(objects, inputs, _HIDDEN), nn.ReLU(), OwnLinear(objects, _HIDDEN, outputs, bias)
    )


class Objects(NamedTuple):
    features: Tensor  # [B,K,E]
    logit: Tensor  # [B,K], of an object's presence
    votes: Pose  # [B,K,M] each
    log_presence: Tensor  # [B,K,M], of each vote
    deviation: Tensor  # [B,K,M]
    deformation: Tensor  # [B]: half the sum of squares
    quiet_prior: Tensor  # [B,K]: `prior` without the noise of training

    @property
    def prior(self) -> Tensor:
        """[B,K]: the presence of each object's most present vote."""
        return self.log_presence.amax(2).exp()


class ObjectCapsules(nn.Module):
    def __init__(
        self, objects: int, inputs: int, dim: int, votes: int, similarity: bool, norm: bool
    ) -> None:
        super().__init__()
        self.similarity = similarity
        self.encode = _mlp(objects, inputs, dim, bias=True)
        self.decode = _mlp(objects, dim, 7 + 8 * votes, bias=False)
        self.norm: nn.Module = nn.Identity()
        if norm:  # each object is then present in some images, and not a little in all
            self.norm = VectorNorm(objects)
            nn.init.constant_(self.norm.weight, 2)
            nn.init.constant_(self.norm.bias, -2)
        self.bias = nn.Parameter(torch.zeros(objects, 7 + 2 * votes))
        # Each part's usual pose. It is like a bias of the deformations, but has no penalty.
        limit = math.sqrt(6 / (objects * (votes + 6)))
        self.usual = nn.Parameter(torch.empty(objects, 6, votes).uniform_(-limit, limit))

    def narrow(self, factor: float) -> None:
        """Start nearer to upright poses in the middle, where their `tanh` is not flat."""
        self.decode.get_parameter("2.weight").detach().mul_(factor)

    def shrink(self) -> None:
        """Start with objects of a fifth of the largest size, and deviations of 0.2."""
        self.bias.detach()[:, :2] = -1.5
        self.bias.detach()[:, -self.usual.shape[2] :] = -2

    def forward(self, inputs: Tensor) -> Objects:
        """From the set transformer's [B,K,inputs]."""
        return self.vote(self.encode(inputs.transpose(0, 1)).transpose(0, 1))

    def vote(self, features: Tensor) -> Objects:
        out = self.decode(features.transpose(0, 1)).transpose(0, 1)
        count = self.usual.shape[2]
        changes, others = out.split([6 * count, 7 + 2 * count], dim=2)
        whole, logit, logits, scales = (others + self.bias).split([6, 1, count, count], dim=2)
        own = Pose.of(whole.split(1, dim=2), self.similarity)
        parts = Pose.of((self.usual + changes.unflatten(2, (6, count))).unbind(2), self.similarity)
        logit = self.norm(logit[..., 0])[..., None]
        quiet = logit[..., 0].sigmoid() * logits.amax(2).sigmoid()
        logit = noisy(logit, self.training)
        return Objects(
            features,
            logit[..., 0],
            own @ parts,
            F.logsigmoid(logit) + F.logsigmoid(noisy(logits, self.training)),
            F.softplus(scales + 0.5) + 0.01,
            changes.square().sum((1, 2)) / 2,
            quiet,
        )


def log_density(votes: Sequence[Tensor], found: Sequence[Tensor], deviation: Tensor) -> Tensor:
    """Of an isotropic Gaussian, with a tensor for each coordinate."""
    distance = sum((vote - value).square() for vote, value in zip(votes, found, strict=True))
    spread = deviation.log() + math.log(2 * math.pi) / 2
    return -0.5 * distance / deviation.square() - len(votes) * spread


def explain(joint: Tensor) -> tuple[Tensor, Tensor]:
    """From the logs of weight times density [B,components,parts]: each part's log-likelihood
    [B,parts], and each component's share of it. The dummy has the rest."""
    total = F.pad(joint, (0, 0, 0, 1), value=2 * math.log(DUMMY)).logsumexp(1)
    return total, (joint - total[:, None]).exp()


def _entropy(amounts: Tensor) -> Tensor:
    shares = amounts / (amounts.sum(-1, keepdim=True) + 1e-8)
    return -(shares * shares.clamp_min(1e-16).log()).sum(-1)


def prior_sparsity(prior: Tensor, active: float, batch_size: int) -> dict[str, Tensor]:
    """Each image should have `active` objects, and all objects should be as often present."""
    between = (batch_size * (prior.mean(0) - active / prior.shape[1])).square().mean()
    return {
        "prior_within": (prior.sum(1) - active).square(),
        "prior_between": between.expand(len(prior)),
    }


def mutual_information(prior: Tensor, other: Tensor) -> Tensor:
    """Between an object drawn from each image's presences [B,K], and one from its other view's."""
    first, second = (x / (x.sum(1, keepdim=True) + 1e-8) for x in (prior, other))
    joint = first.T @ second + second.T @ first
    return 2 * _entropy(joint.sum(0)) - _entropy(joint.flatten())


def posterior_sparsity(mass: Tensor) -> dict[str, Tensor]:
    """Few objects should explain an image's parts, and all objects those of a batch."""
    return {
        "posterior_within": _entropy(mass),
        "posterior_between": -_entropy(mass.sum(0)).expand(len(mass)),
    }
