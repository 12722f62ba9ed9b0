"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018).

The small size on smallNORB: [B,2,32,32] -> conv [B,64,16,16] -> 16x16x8 primary capsules
-> 7x7x16 -> 5x5x16 -> 5 classes. Each capsule is a 4x4 pose and an activation.
"""

from torch import Tensor, nn

from capsctl.config.models import EMConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder, Output, size_after
from capsctl.nn import (
    ClassMatrixCapsules,
    Conv2d,
    ConvMatrixCapsules,
    PrimaryMatrixCapsules,
    spread_loss,
)


class EMNet(Encoder):
    """A convolution, primary matrix capsules, two 3x3 capsule convolutions, and the classes."""

    class_dim = 16  # a pose's entries
    scheduled_loss = True

    def __init__(self, config: EMConfig, spec: DataSpec) -> None:
        super().__init__()
        types, iterations = config.primary_types, config.routing_iterations
        first_types, second_types = config.conv_types
        # The kernel, stride and padding of each layer that changes the grid.
        layers = ((5, 2, 2), (3, 2, 0), (3, 1, 0))
        primary_grid = size_after(spec.size, *layers[:1])
        middle_grid = size_after(spec.size, *layers[:2])
        self.grid = size_after(spec.size, *layers)
        self.primary_capsules = primary_grid[0] * primary_grid[1] * types
        self.routed_capsules = self.primary_capsules

        self.conv1 = Conv2d(spec.channels, config.filters, 5, stride=2, padding=2)
        self.primary = PrimaryMatrixCapsules(config.filters, types)
        self.routing = nn.Sequential(
            ConvMatrixCapsules(primary_grid, types, first_types, stride=2, iterations=iterations),
            ConvMatrixCapsules(middle_grid, first_types, second_types, iterations=iterations),
            ClassMatrixCapsules(self.grid, second_types, len(spec.classes), iterations),
        )

    def forward(self, images: Tensor) -> Output:
        poses, activations = self.routing(self.primary(self.conv1(images, relu=True)))
        return Output(activations, poses.flatten(2))

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        """Return the spread loss [B], whose margin rises from 0.2 to 0.9 during training."""
        return spread_loss(scores, present, 0.2 + 0.7 * progress, reduction="none")
