"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021).

For MNIST: [B,1,28,28] -> four convolutions [B,128,9,9] -> a depthwise convolution over the whole
map -> primary [B,16,8] -> one pass of attention routing -> classes [B,10,16].
"""

from torch import Tensor, nn

from capsctl import ops
from capsctl.config.models import EfficientConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack


class EfficientCapsNet(VectorEncoder):
    def __init__(self, config: EfficientConfig, spec: DataSpec) -> None:
        super().__init__()
        self.dim, channels = config.primary_dim, config.primary_types * config.primary_dim
        plan = ((32, 5, 1), (64, 3, 1), (64, 3, 1), (channels, 3, 2))  # width, kernel, stride
        self.features, width = Stack(), spec.channels
        for out, kernel, stride in plan:
            self.features.extend([Conv2d(width, out, kernel, stride), nn.ReLU(), BatchNorm2d(out)])
            width = out
        geometry = [(kernel, stride, 0) for _, kernel, stride in plan]
        size_after(spec.size, *geometry, (2, 1, 0))  # batch norm needs more than one position
        self.primary = nn.Conv2d(
            channels, channels, size_after(spec.size, *geometry), groups=channels
        )
        self.add_routing(config, spec, (1, 1), config.primary_types)

    def forward(self, images: Tensor) -> Output:
        primary = self.primary(self.features(images)).flatten(1).unflatten(1, (-1, self.dim))
        return self.route(ops.exponential_squash(primary))
