"""The constellation autoencoder (Kosiorek et al. 2019): the second stage alone, on given points.

P points -> set transformer -> K objects of M votes. Any vote may explain any point.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.config.autoencoders import ConstellationConfig
from capsctl.data.kinds.points import as_points
from capsctl.data.spec import DataSpec
from capsctl.models.autoencoder import Autoencoder
from capsctl.models.base import Output
from capsctl.nn.object_capsules import (
    DUMMY,
    Objects,
    explain,
    log_density,
    posterior_sparsity,
    prior_sparsity,
)
from capsctl.ops.kernels import without_autocast


class Grouping(NamedTuple):
    """How the model shares out each sample's points among its objects."""

    objects: Objects
    log_likelihood: Tensor  # [B,P], of each point
    winners: Tensor  # [B,P]: the object with the best vote for each point
    mass: Tensor  # [B,K]: how many points each object explains


class ConstellationAutoencoder(Autoencoder):
    """Groups points in the plane into objects, without labels."""

    def __init__(self, config: ConstellationConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.weights = {"parts": 1.0} | config.term_weights
        self.add_objects(config, 2, config.votes, hard=True, similarity=True)
        self.initialize_layers()
        self.objects.narrow(config.initial_spread)
        if config.small_start:
            self.objects.shrink()
            # Points lie close together, and attention must tell them apart from the first step.
            self.transformer.embed.weight.detach().mul_(4)
            self.transformer.embed.bias.detach().normal_()

    def parse(self, images: Tensor) -> Grouping:
        """Find the objects, and let their votes compete for each sample's points."""
        points, present = as_points(images)  # [B,P,2] and [B,P]
        with without_autocast(images):
            objects = self.objects(self.transformer(points, present))
        if not self.config.vote_presence:  # a vote is then present whenever its object is
            whole = F.logsigmoid(objects.logit)[..., None].expand_as(objects.log_presence)
            objects = objects._replace(log_presence=whole)

        # The points are explained by a mixture of Gaussians, one at each of the K*M votes.
        x, y, deviation, log_presence = (
            values.flatten(1)[..., None]  # [B,K*M,1]
            for values in (
                objects.votes.x,
                objects.votes.y,
                objects.deviation,
                objects.log_presence,
            )
        )
        joint = log_presence + log_density((x, y), points[:, None].unbind(3), deviation)
        log_total_weight = (log_presence.exp().sum(1) + DUMMY).log()
        log_likelihood, shares = explain(joint)  # [B,P] and [B,K*M,P]
        mass = (shares * present[:, None]).unflatten(1, (-1, self.config.votes)).sum((2, 3))
        winners = joint.argmax(1) // self.config.votes
        return Grouping(objects, log_likelihood - log_total_weight, winners, mass)

    def forward(self, images: Tensor) -> Output:
        objects = self.parse(images).objects
        return Output(objects.prior, objects.features)

    def terms(self, images: Tensor, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Give each point's object [B,P], and each sample's unweighted loss terms [B]."""
        objects, log_likelihood, winners, mass = self.parse(images)
        _, present = as_points(images)
        votes = self.config.votes

        def presence_loss(should_be_present: Tensor) -> Tensor:
            targets = should_be_present.to(objects.logit)
            return F.binary_cross_entropy_with_logits(objects.logit, targets, reduction="none")

        # One point is no object, and an object that wins none is left alone.
        wins = torch.zeros_like(objects.logit).scatter_add(1, winners, present)  # [B,K]
        single_points = presence_loss(wins > 1).where(wins > 0, 0)
        # As many objects should be present as the points need: those that explain the most.
        rank = mass.argsort(1, descending=True).argsort(1)  # [B,K]
        objects_needed = present.sum(1) / votes
        miscounted = presence_loss(rank < objects_needed[:, None])
        return winners, {
            "parts": -(present * log_likelihood).sum(1),
            "deformation": objects.deformation,
            "single_points": single_points.sum(1),
            "count": miscounted.sum(1),
            "crowding": (mass - votes).relu().square().sum(1),
            "posterior_within": mass.sum(1) * posterior_sparsity(mass)["posterior_within"],
            **prior_sparsity(objects.prior, self.config.active_objects or 1, batch_size),
        }
