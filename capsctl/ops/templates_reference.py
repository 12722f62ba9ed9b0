"""A picture as a mixture of warped templates (Kosiorek et al. 2019).

N pictures of one channel, H x W; M templates, h x w. Canvas and templates all span [-1, 1].
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Layers(NamedTuple):
    """The templates, their places and the background, of which N pictures are made."""

    means: Tensor  # [N,M,h,w]: each template's brightness
    logits: Tensor  # [N,M,h,w]: its weight in the mixture, at most `LARGEST_LOGIT`
    inverse: Tensor  # [N,M,6]: the affine map from the canvas to each template
    presence: Tensor  # [N,M]
    background: Tensor  # [N,2]: its mean and its logit


LARGEST_LOGIT = 60.0  # the tuned kernel takes exponentials of them, which must not overflow


def _pixel_centres(count: int, like: Tensor) -> Tensor:
    """Return the centres of `count` pixels that together span [-1, 1]."""
    pixels = torch.arange(count, dtype=like.dtype, device=like.device)
    return (2 * pixels + 1) / count - 1


def warp(templates: Tensor, inverse: Tensor, size: tuple[int, int]) -> Tensor:
    """Place templates [N,M,C,h,w] on canvases [N,M,C,H,W], bilinearly, with zeros around them.

    `inverse` [N,M,6] maps each point of a canvas to the point of its template that shows there.
    """
    y = _pixel_centres(size[0], like=inverse)[:, None]  # [H,1]
    x = _pixel_centres(size[1], like=inverse)  # [W]
    xx, xy, dx, yx, yy, dy = inverse.flatten(0, 1).T[..., None, None]  # each [N*M,1,1]
    sources = torch.stack([xx * x + xy * y + dx, yx * x + yy * y + dy], dim=-1)  # [N*M,H,W,2]
    warped = F.grid_sample(templates.flatten(0, 1), sources, align_corners=False)
    return warped.unflatten(0, templates.shape[:2])


def mixture(layers: Layers, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Return the means and the log weights [N,M+1,H,W] of the mixture at each pixel.

    Each template is one component, and the background is the last.
    """
    both = warp(torch.stack([layers.means, layers.logits], dim=2), layers.inverse, size)
    means, logits = both.unbind(2)
    logits = logits + layers.presence.clamp_min(1e-30).log()[..., None, None]
    background = layers.background.T[..., None, None, None].expand(-1, -1, 1, *size)
    background_mean, background_logit = background  # each [N,1,H,W]
    means = torch.cat([means, background_mean], dim=1)
    logits = torch.cat([logits, background_logit], dim=1)
    return means, logits.log_softmax(1)


def log_likelihood(layers: Layers, pictures: Tensor, deviation: float) -> Tensor:
    """Return the log-likelihood [N] of pictures [N,H,W], summed over their pixels.

    Each pixel is a mixture of Gaussians, all with the standard deviation `deviation`.
    """
    means, log_weights = mixture(layers, (pictures.shape[1], pictures.shape[2]))
    log_density = -0.5 * ((pictures[:, None] - means) / deviation).square()
    log_density = log_density - math.log(deviation * math.sqrt(2 * math.pi))
    return (log_weights + log_density).logsumexp(1).sum((1, 2))
