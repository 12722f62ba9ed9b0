"""The readout, which turns an autoencoder's presences into clusters, and those into classes.

It is fitted after the training. B images; K objects; G clusters; J classes, or without labels, the
clusters themselves.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.nn.decoders import resize_to

_BASELINE_SIDE = 40


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """Give the squared distance [B,G] from each of the points [B,D] to each centre [G,D]."""
    return (points[:, None] - centres).square().sum(2)


class Readout(nn.Module):
    """Holds k-means clusters of the presences, and two classifiers to compare them with.

    Those are a linear probe on the presences, and the same clustering of raw pixels.
    """

    centres: Tensor  # [G,K]
    spread: Tensor  # the mean squared distance of an image from its centre
    classes: Tensor  # [G]: the class that each cluster is matched to
    probe: Tensor  # [J,K+1]: a linear classifier's weights, then its bias
    pixel_centres: Tensor  # [G,pixels], of the baseline
    pixel_classes: Tensor  # [G]

    def __init__(
        self, objects: int, clusters: int, classes: int, shape: tuple[int, int, int]
    ) -> None:
        super().__init__()
        zoom = min(1.0, _BASELINE_SIDE / max(shape[1:]))
        self.size = (max(1, round(shape[1] * zoom)), max(1, round(shape[2] * zoom)))
        self.register_buffer("centres", torch.zeros(clusters, objects))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("classes", torch.arange(clusters) % classes)
        self.register_buffer("probe", torch.zeros(classes, objects + 1))
        pixels = shape[0] * self.size[0] * self.size[1]
        self.register_buffer("pixel_centres", torch.zeros(clusters, pixels))
        self.register_buffer("pixel_classes", torch.arange(clusters) % classes)

    def forward(self, presences: Tensor) -> Tensor:
        """Score each class [B,J] by the nearness of its nearest cluster to the presences [B,K].

        The nearnesses of all the clusters sum to 1.
        """
        nearness = (-_squared_distances(presences, self.centres) / self.spread).softmax(1)
        is_class = self.classes[:, None] == torch.arange(len(self.probe), device=presences.device)
        return nearness[..., None].where(is_class, 0).amax(1)

    def clusters(self, presences: Tensor) -> Tensor:
        """Give each image's nearest cluster [B]."""
        return _squared_distances(presences, self.centres).argmin(1)

    def probed(self, presences: Tensor) -> Tensor:
        """Give each image's class [B] by the linear probe."""
        return F.linear(presences, self.probe[:, :-1], self.probe[:, -1]).argmax(1)

    def pixels(self, images: Tensor) -> Tensor:
        """Shrink and flatten images [B,C,H,W] into the baseline's vectors [B,pixels]."""
        return resize_to(images, self.size, antialias=True).flatten(1)

    def by_pixels(self, images: Tensor) -> Tensor:
        """Give each image's class [B] by the baseline, which clusters raw pixels."""
        return self.pixel_classes[torch.cdist(self.pixels(images), self.pixel_centres).argmin(1)]


class LinearProbe(nn.Module):
    """A linear classifier that is fitted to features [B,F] afterwards, to show what they hold."""

    weights: Tensor  # [J,F+1], with the bias last

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(classes, features + 1))

    def forward(self, features: Tensor) -> Tensor:
        """Give each class's probability [B,J]."""
        return F.linear(features, self.weights[:, :-1], self.weights[:, -1]).softmax(1)
