"""A decoder for capsules that no longer change. n images, J classes of E dimensions.

A class's capsules lie close together and vary along few directions, so a decoder learns far
sooner from their whitened form.
"""

import torch
from torch import Tensor, nn

from capsctl.nn.decoders import DenseDecoder

_WIDTHS = (256, 512)
_LEAST_SPREAD = 0.01  # of the strongest axis's: whitening must not blow up rounding errors
_FARTHEST = 5.0  # standard deviations; the decoder never saw a capsule beyond that


class ClassAxes(nn.Module):
    """The principal axes of each class's capsules, the strongest first."""

    mean: Tensor  # [J,E]
    directions: Tensor  # [J,axes,E]
    spread: Tensor  # [J,axes]: the standard deviation along each

    def __init__(self, classes: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(classes, dim))
        self.register_buffer("directions", torch.eye(dim).repeat(classes, 1, 1))
        self.register_buffer("spread", torch.ones(classes, dim))

    def measure(self, number: int, capsules: Tensor) -> None:
        """From that class's own capsules [n,E]."""
        if len(capsules) < 2:
            return
        capsules = capsules.cpu().double()
        variances, columns = torch.linalg.eigh(torch.atleast_2d(capsules.T.cov()))
        spread, directions = variances.flip(0).clamp_min(0).sqrt(), columns.T.flip(0)
        largest = directions.gather(1, directions.abs().argmax(1, keepdim=True))
        self.mean[number] = capsules.mean(0)
        self.directions[number] = directions * largest.sign()  # which eigh leaves open
        self.spread[number] = spread.clamp_min(max(_LEAST_SPREAD * float(spread[0]), 1e-4))

    def forward(self, capsules: Tensor) -> Tensor:
        """[n,J,E] -> [n,J,axes], in standard deviations from each class's mean."""
        return torch.einsum("nje,jae->nja", capsules - self.mean, self.directions) / self.spread


class RefittedDecoder(nn.Module):
    def __init__(
        self, classes: int, dim: int, shape: tuple[int, int, int], brightness: float
    ) -> None:
        super().__init__()
        self.shape = shape
        self.axes = ClassAxes(classes, dim)
        self.layers = DenseDecoder(classes * (dim + 1), shape, _WIDTHS, brightness=brightness)

    def draw(self, whitened: Tensor, shown: Tensor) -> Tensor:
        # A capsule at its class's mean is all zeros, so one more number says that it is shown.
        flagged = nn.functional.pad(whitened.clamp(-_FARTHEST, _FARTHEST), (0, 1), value=2.0)
        return self.layers((flagged * shown[..., None]).flatten(1))

    def forward(self, capsules: Tensor, shown: Tensor) -> Tensor:
        """One picture [n,C,H,W] from those of the capsules [n,J,E] that are `shown` [n,J]."""
        return self.draw(self.axes(capsules), shown)
