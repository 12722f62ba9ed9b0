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
    class_dim = 16
    scheduled_loss = True

    def __init__(self, config: EMConfig, spec: DataSpec) -> None:
        super().__init__()
        iterations, (first, second) = config.routing_iterations, config.conv_types
        layers = ((5, 2, 2), (3, 2, 0), (3, 1, 0))
        primary, middle, self.grid = (size_after(spec.size, *layers[:n]) for n in (1, 2, 3))
        self.primary_capsules = self.routed_capsules = (
            primary[0] * primary[1] * config.primary_types
        )
        self.conv1 = Conv2d(spec.channels, config.filters, 5, stride=2, padding=2)
        self.primary = PrimaryMatrixCapsules(config.filters, config.primary_types)
        self.routing = nn.Sequential(
            ConvMatrixCapsules(primary, config.primary_types, first, 3, 2, iterations),
            ConvMatrixCapsules(middle, first, second, 3, 1, iterations),
            ClassMatrixCapsules(self.grid, second, len(spec.classes), iterations),
        )

    def forward(self, images: Tensor) -> Output:
        poses, activations = self.routing(self.primary(self.conv1(images, relu=True)))
        return Output(activations, poses.flatten(2))

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        return spread_loss(scores, present, 0.2 + 0.7 * progress, reduction="none")
