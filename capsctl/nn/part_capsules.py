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
    """Add uniform noise between -2 and 2 to the logits of presences, in training only.

    Only a large logit outweighs the noise, so it drives the presences towards 0 or 1.
    """
    if not training:
        return logits
    return logits + 4 * torch.rand_like(logits) - 2


class Parts(NamedTuple):
    """The part capsules of a batch: where each part is, whether it is there, and how it looks."""

    pose: Pose  # [B,M] each: from the template to the canvas
    presence: Tensor  # [B,M]
    special: Tensor  # [B,M,F]


class AttentionPooling(nn.Module):
    """The layer that reads `Parts` from a feature map [B,width,rows,columns].

    Each part has a map of attention, with which it chooses where to read its values.

    Args:
        width: The channels of the feature map.
        grid: Its rows and columns.
        parts: M, the number of part capsules.
        special: F, the number of features that a part has besides its pose and presence.
    """

    def __init__(self, width: int, grid: tuple[int, int], parts: int, special: int) -> None:
        super().__init__()
        self.parts = parts
        self.places = nn.Parameter(torch.zeros(width, *grid))  # a learned code for each position
        # A part has 6 values of pose, 1 of presence, its special features, and 1 of attention.
        self.maps = nn.Linear(width, parts * (8 + special))  # a 1x1 convolution

    def forward(self, features: Tensor) -> Parts:
        positions = (features + self.places).flatten(2).transpose(1, 2)  # [B,positions,width]
        maps = self.maps(positions).unflatten(-1, (self.parts, -1))  # [B,positions,M,8+F]
        attention = maps[..., -1:].softmax(1)
        values = (maps[..., :-1] * attention).sum(1)  # [B,M,7+F]
        presence = noisy(values[..., 6], self.training).sigmoid()
        pose = Pose.of(values[..., :6].unbind(-1))
        return Parts(pose, presence, special=values[..., 7:])


class Templates(Tunable):
    """The learned picture of each part, and the mixture that explains an image with them.

    Args:
        parts: M, the number of templates.
        channels: C, the channels of the images.
        side: h, the height and width of a template.
        special: F, the number of special features, from which a part's colour is predicted.
        alpha: Whether each template has a learned map of opacity. Without one, a template's weight
            at a pixel rises with its brightness there.
    """

    def __init__(self, parts: int, channels: int, side: int, special: int, alpha: bool) -> None:
        super().__init__()
        # The templates start as rows of a random orthogonal matrix, so that no two are alike.
        values = channels * side * side
        size = max(parts, values)
        basis = torch.linalg.qr(torch.rand(size, size)).Q
        start = basis[:parts, :values].reshape(parts, channels, side, side)
        self.ink = nn.Parameter((start - start.min()) / (start.max() - start.min()))
        self.alpha = nn.Parameter(torch.zeros(parts, 1, side, side)) if alpha else None
        # The first value sets the background's brightness. The second sets its weight if there are
        # alpha maps, and otherwise the temperature that turns brightness into weight.
        self.background = nn.Parameter(torch.zeros(2))
        self.colour = nn.Sequential(nn.Linear(special, 32), nn.ReLU(), nn.Linear(32, channels))

    def forward(self, special: Tensor) -> Tensor:
        """Return the templates [B,M,C,h,h], coloured by the parts' special features [B,M,F]."""
        return self.ink.sigmoid() * self.colour(special).sigmoid()[..., None, None]

    def _mixing_logits(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logit of each pixel of `means`, and the background's mean and logit [2]."""
        brightness = self.background[0].sigmoid()
        second = self.background[1]
        if self.alpha is None:
            temperature = F.softplus(second + 0.5) + 1e-4
            logits = means / temperature
            background_logit = brightness / temperature
        else:
            logits = self.alpha.expand_as(means)
            background_logit = F.softplus(second)
        background = torch.stack([brightness, background_logit.clamp(max=LARGEST_LOGIT)])
        return logits.clamp(max=LARGEST_LOGIT), background

    def _layers(self, means: Tensor, pose: Pose, presence: Tensor) -> Layers:
        """Lay out coloured templates for `ops.templates`, where each channel is a picture."""
        logits, background = self._mixing_logits(means)
        channels = means.shape[2]
        means = means.transpose(1, 2).flatten(0, 1)  # [B*C,M,h,h]
        logits = logits.transpose(1, 2).flatten(0, 1)
        to_template = pose.inverse().stacked().repeat_interleave(channels, 0)  # [B*C,M,6]
        presence = presence.repeat_interleave(channels, 0)  # [B*C,M]
        return Layers(means, logits, to_template, presence, background.expand(len(means), -1))

    def log_likelihood(
        self, means: Tensor, pose: Pose, presence: Tensor, images: Tensor, deviation: float
    ) -> Tensor:
        """Return the log-likelihood [B] of `images` [B,C,H,W], given the posed templates.

        `means` are the coloured templates [B,M,C,h,h]. Each pixel is a mixture of Gaussians with
        the standard deviation `deviation`, one for each part and one for the background.
        """
        layers = self._layers(means, pose, presence)
        pictures = images.flatten(0, 1)  # [B*C,H,W]
        by_channel = templates.log_likelihood(layers, pictures, deviation, kernels=self.kernels)
        return by_channel.view(images.shape[:2]).sum(1)

    def draw(self, means: Tensor, pose: Pose, presence: Tensor, size: tuple[int, int]) -> Tensor:
        """Return what each part, and last the background, adds to the picture: [B,M+1,C,H,W]."""
        values, log_weights = templates_reference.mixture(self._layers(means, pose, presence), size)
        shares = values * log_weights.exp()  # [B*C,M+1,H,W]
        return shares.unflatten(0, (len(means), -1)).transpose(1, 2)

    def shown(self) -> Tensor:
        """Return the templates [M,C,h,h] for display: uncoloured, and faint where transparent."""
        ink = self.ink.sigmoid()
        logits, background = self._mixing_logits(ink)
        # At a pixel, a template competes with the background and with the blank margins of the
        # other templates, of which about half are present.
        rivals = background[1].exp() + len(ink) / 2
        return ink * (logits - rivals.log()).sigmoid()
