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
        """Find and keep the axes of the class with this `number`, from its capsules [n,E]."""
        if len(capsules) < 2:
            return
        capsules = capsules.cpu().double()
        covariance = torch.atleast_2d(capsules.T.cov())  # [E,E]
        variances, eigenvectors = torch.linalg.eigh(covariance)  # the weakest comes first
        spread = variances.flip(0).clamp_min(0).sqrt()
        directions = eigenvectors.T.flip(0)
        # An eigenvector's sign is arbitrary. Making its largest entry positive settles it.
        largest_entry = directions.gather(1, directions.abs().argmax(1, keepdim=True))
        self.mean[number] = capsules.mean(0)
        self.directions[number] = directions * largest_entry.sign()
        self.spread[number] = spread.clamp_min(max(_LEAST_SPREAD * float(spread[0]), 1e-4))

    def forward(self, capsules: Tensor) -> Tensor:
        """Whiten capsules [n,J,E] into [n,J,axes], in standard deviations from the class's mean."""
        return torch.einsum("nje,jae->nja", capsules - self.mean, self.directions) / self.spread


class RefittedDecoder(nn.Module):
    """A decoder that is trained after its network, on whitened capsules.

    Args:
        classes: J, the number of class capsules.
        dim: E, the number of values in each.
        shape: The images' channels, height and width.
        brightness: The images' mean pixel value, which the decoder starts by drawing.
    """

    def __init__(
        self, classes: int, dim: int, shape: tuple[int, int, int], brightness: float
    ) -> None:
        super().__init__()
        self.shape = shape
        self.axes = ClassAxes(classes, dim)
        self.layers = DenseDecoder(classes * (dim + 1), shape, _WIDTHS, brightness=brightness)

    def draw(self, whitened: Tensor, mask: Tensor) -> Tensor:
        """Draw pictures [n,C,H,W] from the whitened capsules [n,J,E] that `mask` [n,J] keeps."""
        whitened = whitened.clamp(-_FARTHEST, _FARTHEST)
        # A capsule at its class's mean is all zeros, like a masked one. One more number, which only
        # masking makes zero, tells the two apart.
        flagged = nn.functional.pad(whitened, (0, 1), value=2.0)  # [n,J,E+1]
        return self.layers((flagged * mask[..., None]).flatten(1))

    def forward(self, capsules: Tensor, mask: Tensor) -> Tensor:
        """Draw pictures [n,C,H,W] from the capsules [n,J,E] that `mask` [n,J] keeps."""
        return self.draw(self.axes(capsules), mask)
