"""Capsules for signals. B signals of C channels and L samples."""

from torch import Tensor, nn

from capsctl import ops
from capsctl.nn.capsules import capsule_grid
from capsctl.ops.vectors import Squash


class PrimaryCapsules1d(nn.Module):
    """`PrimaryCapsules` along time: a 1-D convolution whose channels are grouped and squashed.

    It maps features [B,C,L] to capsules [B, L'*types, dim], where L' is the length of the
    convolution's output. They are in the order (place, type), as `RoutedCapsules` takes them.

    Args:
        in_channels: C, the channels of the features.
        types: The number of capsules at each place.
        dim: The number of values in each capsule.
        kernel_size: The length of the convolution's filter.
        stride: The convolution's stride.
        padding: The zeros added at each end of the features.
        norm: Whether batch norm comes between the convolution and the squash.
        squash: The squashing function.
    """

    def __init__(
        self,
        in_channels: int,
        types: int = 32,
        dim: int = 8,
        kernel_size: int = 9,
        stride: int = 2,
        padding: int = 0,
        *,
        norm: bool = False,
        squash: Squash = ops.squash,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.squash = squash
        self.conv = nn.Conv1d(in_channels, types * dim, kernel_size, stride, padding, bias=not norm)
        self.norm = nn.BatchNorm1d(types * dim) if norm else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        one_row = self.norm(self.conv(features))[:, :, None]  # [B,types*dim,1,L']
        return capsule_grid(one_row, self.dim, self.squash).flatten(1, 3)
