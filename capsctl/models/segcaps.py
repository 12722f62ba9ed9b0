"""SegCaps (LaLonde and Bagci, "Capsules for object segmentation", 2018).

It is a U-shaped network of capsule maps [B,T,D,H,W], and a pixel's score is the length of its last
capsule. The paper has one such capsule; here there is one for each class but the background.
"""

from typing import Any

import torch
from torch import Tensor, nn

from capsctl import ops
from capsctl.config.segmenters import SegCapsConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output
from capsctl.models.segmenter import PixelEncoder
from capsctl.nn import LocalCapsules, TransposedLocalCapsules

_NEAREST = 1e-7  # that a length comes to 0 or 1 in the loss


class SegCaps(PixelEncoder):
    """Three levels of capsule layers down and three up, joined by skips along the type axis."""

    stride = 8
    reach = 80

    def __init__(self, config: SegCapsConfig, spec: DataSpec) -> None:
        super().__init__()
        small, medium, large = config.width, 2 * config.width, 4 * config.width
        self.class_dim = small
        resizing = config.routing_iterations
        others = resizing if config.routed_layers == "all" else 1
        routing: dict[str, Any] = {
            "routing": config.routing,
            "options": config.router,
            "share_kernel": config.share_kernel,
        }

        # Each makes a layer from t types of d dimensions to j types of e.
        def down(t: int, d: int, j: int, e: int, iterations: int = resizing) -> nn.Module:
            return LocalCapsules(t, d, j, e, 5, 2, iterations, **routing)

        def across(t: int, d: int, j: int, e: int) -> nn.Module:
            return LocalCapsules(t, d, j, e, 5, 1, others, **routing)

        def up(t: int, d: int, j: int, e: int) -> nn.Module:
            return TransposedLocalCapsules(t, d, j, e, 4, 2, resizing, **routing)

        self.first = nn.Conv2d(spec.channels, small, 5, padding=2)
        self.to_half = nn.Sequential(
            down(1, small, 2, small, iterations=1), across(2, small, 4, small)
        )
        self.to_quarter = nn.Sequential(down(4, small, 4, medium), across(4, medium, 8, medium))
        self.bottom = nn.Sequential(
            down(8, medium, 8, large), across(8, large, 8, medium), up(8, medium, 8, medium)
        )
        self.from_quarter = nn.Sequential(across(16, medium, 4, medium), up(4, medium, 4, small))
        self.from_half = nn.Sequential(across(8, small, 4, small), up(4, small, 2, small))
        # This one always routes dynamically, as with some routers a length is no score.
        self.last = LocalCapsules(
            3, small, len(spec.classes) - 1, small, 1, 1, others, share_kernel=config.share_kernel
        )

    def segment(self, images: Tensor) -> Output:
        full = self.first(images).relu()[:, None]  # one type, which is not squashed
        half = self.to_half(full)
        quarter = self.to_quarter(half)
        capsules = self.from_quarter(torch.cat([self.bottom(quarter), quarter], dim=1))
        capsules = self.from_half(torch.cat([capsules, half], dim=1))
        capsules = self.last(torch.cat([capsules, full], dim=1))

        # A pixel is background unless one of its capsules is longer than a half.
        lengths = ops.length(capsules, dim=2)  # [B,J-1,H,W]
        scores = torch.cat([1 - lengths.amax(1, keepdim=True), lengths], dim=1)
        return Output(scores / scores.sum(1, keepdim=True), capsules)

    def pixel_loss(self, output: Output, truth: Tensor, weights: Tensor | None) -> Tensor:
        """Give the binary cross-entropy of the lengths, in which `weights` scale the objects."""
        assert output.capsules is not None
        lengths = ops.length(output.capsules, dim=2).clamp(_NEAREST, 1 - _NEAREST)
        known, present = truth.sum(1, keepdim=True), truth[:, 1:]
        absent = known - present
        if weights is not None:
            present = present * weights[1:, None, None]
        surprise = -(present * lengths.log() + absent * (1 - lengths).log())
        return surprise.sum((1, 2, 3)) / known.sum((1, 2, 3)).clamp_min(1)
