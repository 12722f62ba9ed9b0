"""What the models that draw masks provide.

B images of H x W pixels; J classes, of which the first is the background; E dimensions.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.config.models import ModelConfig
from capsctl.config.segmenters import SegmenterConfig
from capsctl.models.base import Encoder, Output


class PixelEncoder(Encoder):
    """Maps standardised images of any size to an `Output` for every pixel.

    Its scores [B,J,H,W] are probabilities. Its capsules [B,J-1,E,H,W] leave out the background.
    """

    section: ClassVar[type[ModelConfig]] = SegmenterConfig
    stride = 1  # of its coarsest map; moving an image by this much only moves the output
    reach = 0  # how far from a pixel, at most, the input can change that pixel's output

    def segment(self, images: Tensor) -> Output:
        """Give the output for images whose sides are multiples of `stride`."""
        raise NotImplementedError

    def padded(self, images: Tensor) -> Tensor:
        """Repeat the last row and column until both sides are multiples of `stride`."""
        extra = [-side % self.stride for side in images.shape[2:]]
        return F.pad(images, (0, extra[1], 0, extra[0]), mode="replicate")

    def forward(self, images: Tensor) -> Output:
        height, width = images.shape[2:]
        scores, capsules, logits = self.segment(self.padded(images))
        return Output(
            scores[..., :height, :width],
            None if capsules is None else capsules[..., :height, :width],
            None if logits is None else logits[..., :height, :width],
        )

    def pixel_loss(self, output: Output, truth: Tensor, weights: Tensor | None) -> Tensor:
        """Give each image's loss [B]: cross-entropy plus the soft Dice loss, as in nnU-Net.

        Args:
            output: What `forward` gave, with logits.
            truth: One-hot masks [B,J,H,W], which are all 0 at an ignored pixel.
            weights: How many times rarer than the background each class is [J], or None.
        """
        assert output.logits is not None
        # The Dice loss already evens out the classes, and full weights would swell every object.
        weighted = truth if weights is None else truth * weights[:, None, None] ** 0.25
        surprise = -(weighted * output.logits.log_softmax(1)).sum((1, 2, 3))
        cross_entropy = surprise / weighted.sum((1, 2, 3)).clamp_min(1)

        # It is pooled over the batch, as a crop without an object has no Dice of its own.
        known = truth.sum(1, keepdim=True)
        found, wanted = (output.scores * known)[:, 1:], truth[:, 1:]
        overlap, sizes = (found * wanted).sum((0, 2, 3)), (found + wanted).sum((0, 2, 3))
        return cross_entropy + 1 - torch.mean((2 * overlap + 1) / (sizes + 1))
