"""A picture as a mixture of warped templates (Kosiorek et al. 2019).

N pictures of one channel, H x W; M templates, h x w. Canvas and templates all span [-1, 1].
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Layers(NamedTuple):
    """What pictures are made of."""

    means: Tensor  # [N,M,h,w]
    logits: Tensor  # [N,M,h,w], at most `LARGEST_LOGIT`
    inverse: Tensor  # [N,M,6]: from the canvas to each template
    presence: Tensor  # [N,M]
    background: Tensor  # [N,2]: its mean and its logit


LARGEST_LOGIT = 60.0  # a kernel takes their exponentials as they are


def warp(templates: Tensor, inverse: Tensor, size: tuple[int, int]) -> Tensor:
    """[N,M,C,h,w] -> [N,M,C,H,W], bilinearly, and zero outside a template."""
    numbers = (torch.arange(side, dtype=inverse.dtype, device=inverse.device) for side in size)
    y, x = ((2 * pixels + 1) / len(pixels) - 1 for pixels in numbers)
    xx, xy, dx, yx, yy, dy = inverse.flatten(0, 1).T[..., None, None]
    places = torch.stack([xx * x + xy * y[:, None] + dx, yx * x + yy * y[:, None] + dy], dim=-1)
    warped = F.grid_sample(templates.flatten(0, 1), places, align_corners=False)
    return warped.unflatten(0, templates.shape[:2])


def mixture(layers: Layers, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Each pixel's means and log weights, [N,M+1,H,W]. The background comes last."""
    both = warp(torch.stack([layers.means, layers.logits], dim=2), layers.inverse, size)
    means, logits = both.unbind(2)
    logits = logits + layers.presence.clamp_min(1e-30).log()[..., None, None]
    mean, logit = layers.background.T[..., None, None, None].expand(-1, -1, 1, *size)
    return torch.cat([means, mean], dim=1), torch.cat([logits, logit], dim=1).log_softmax(1)


def log_likelihood(layers: Layers, pictures: Tensor, deviation: float) -> Tensor:
    """[N], of pictures [N,H,W]: the sum over their pixels."""
    means, log_weights = mixture(layers, (pictures.shape[1], pictures.shape[2]))
    log_density = -0.5 * ((pictures[:, None] - means) / deviation).square()
    log_density = log_density - math.log(deviation * math.sqrt(2 * math.pi))
    return (log_weights + log_density).logsumexp(1).sum((1, 2))
