"""The first stage of a stacked capsule autoencoder: an image as posed templates.

B images of C channels, H x W; M parts, each with F special features and an h x h template.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.nn.tunable import Tunable
from capsctl.ops import templates, templates_reference
from capsctl.ops.poses import Pose
from capsctl.ops.templates_reference import LARGEST_LOGIT, Layers


def noisy(logits: Tensor, training: bool) -> Tensor:
    """Uniform noise of up to 2 either way, which drives presences to 0 or 1."""
    return logits + 4 * torch.rand_like(logits) - 2 if training else logits


class Parts(NamedTuple):
    pose: Pose  # [B,M] each: from the template to the canvas
    presence: Tensor  # [B,M]
    special: Tensor  # [B,M,F]


class AttentionPooling(nn.Module):
    """A map [B,width,rows,columns] -> `Parts`. Each part chooses where to read its values."""

    def __init__(self, width: int, grid: tuple[int, int], parts: int, special: int) -> None:
        super().__init__()
        self.parts = parts
        self.places = nn.Parameter(torch.zeros(width, *grid))
        self.maps = nn.Linear(width, parts * (8 + special))  # a 1x1 convolution

    def forward(self, features: Tensor) -> Parts:
        positions = (features + self.places).flatten(2).transpose(1, 2)
        maps = self.maps(positions).unflatten(-1, (self.parts, -1))  # [B,positions,M,8+F]
        values = (maps[..., :-1] * maps[..., -1:].softmax(1)).sum(1)
        presence = noisy(values[..., 6], self.training).sigmoid()
        return Parts(Pose.of(values[..., :6].unbind(-1)), presence, values[..., 7:])


class Templates(Tunable):
    """Without `alpha` maps, a template's weight at a pixel rises with its brightness there."""

    def __init__(self, parts: int, channels: int, side: int, special: int, alpha: bool) -> None:
        super().__init__()
        values = channels * side * side
        basis = torch.linalg.qr(torch.rand(max(parts, values), max(parts, values)))[0]
        start = basis[:parts, :values].reshape(parts, channels, side, side)
        self.ink = nn.Parameter((start - start.min()) / (start.max() - start.min()))
        self.alpha = nn.Parameter(torch.zeros(parts, 1, side, side)) if alpha else None
        # Logits of its brightness, and of its weight or, without alpha, of the temperature.
        self.background = nn.Parameter(torch.zeros(2))
        self.colour = nn.Sequential(nn.Linear(special, 32), nn.ReLU(), nn.Linear(32, channels))

    def forward(self, special: Tensor) -> Tensor:
        """The coloured templates, [B,M,C,h,h]."""
        return self.ink.sigmoid() * self.colour(special).sigmoid()[..., None, None]

    def _weighed(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of `means`, and the background's mean and logit."""
        brightness, other = self.background[0].sigmoid(), self.background[1]
        if self.alpha is None:
            temperature = F.softplus(other + 0.5) + 1e-4
            logits, logit = means / temperature, brightness / temperature
        else:
            logits, logit = self.alpha.expand_as(means), F.softplus(other)
        background = torch.stack([brightness, logit.clamp(max=LARGEST_LOGIT)])
        return logits.clamp(max=LARGEST_LOGIT), background

    def _layers(self, means: Tensor, pose: Pose, presence: Tensor) -> Layers:
        """Each channel is a picture of its own, so there are B*C."""
        logits, background = self._weighed(means)
        means, logits, channels = (
            *(x.transpose(1, 2).flatten(0, 1) for x in (means, logits)),
            means.shape[2],
        )
        placed = (x.repeat_interleave(channels, 0) for x in (pose.inverse().stacked(), presence))
        return Layers(means, logits, *placed, background=background.expand(len(means), -1))  # type: ignore[misc]

    def log_likelihood(
        self, means: Tensor, pose: Pose, presence: Tensor, images: Tensor, deviation: float
    ) -> Tensor:
        """[B]"""
        layers, pictures = self._layers(means, pose, presence), images.flatten(0, 1)
        each = templates.log_likelihood(layers, pictures, deviation, kernels=self.kernels)
        return each.view(images.shape[:2]).sum(1)

    def draw(self, means: Tensor, pose: Pose, presence: Tensor, size: tuple[int, int]) -> Tensor:
        """Each part's share of the mixture's mean, and last the background's: [B,M+1,C,H,W]."""
        values, log_weights = templates_reference.mixture(self._layers(means, pose, presence), size)
        return (values * log_weights.exp()).unflatten(0, (len(means), -1)).transpose(1, 2)

    def shown(self) -> Tensor:
        """[M,C,h,h]: each template uncoloured, as it shows among all the others' blank margins."""
        ink = self.ink.sigmoid()
        logits, background = self._weighed(ink)
        return ink * (logits - (background[1].exp() + len(ink) / 2).log()).sigmoid()
