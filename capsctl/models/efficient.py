"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021).

For MNIST: [B,1,28,28] -> four convolutions [B,128,9,9] -> a depthwise convolution over the whole
map -> primary [B,16,8] -> one pass of attention routing -> classes [B,10,16].
"""

from torch import Tensor, nn

from capsctl import ops
from capsctl.config.models import EfficientConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack


class EfficientCapsNet(VectorEncoder):
    """A small CNN whose last channels make a few capsules, each of which sees the whole image."""

    def __init__(self, config: EfficientConfig, spec: DataSpec) -> None:
        super().__init__()
        self.dim = config.primary_dim
        self.squash = chosen_squash(config) or ops.exponential_squash
        channels = config.primary_types * config.primary_dim
        layers = ((32, 5, 1), (64, 3, 1), (64, 3, 1), (channels, 3, 2))  # width, kernel, stride
        self.features = Stack()
        width = spec.channels
        for out_width, kernel, stride in layers:
            convolution = Conv2d(width, out_width, kernel, stride)
            self.features.extend([convolution, nn.ReLU(), BatchNorm2d(out_width)])
            width = out_width

        geometry = [(kernel, stride, 0) for _, kernel, stride in layers]
        # Batch norm needs more than one position, so refuse a last map that is smaller than 2x2.
        size_after(spec.size, *geometry, (2, 1, 0))
        whole_map = size_after(spec.size, *geometry)
        self.primary = nn.Conv2d(channels, channels, kernel_size=whole_map, groups=channels)
        self.add_routing(config, spec, (1, 1), config.primary_types)

    def forward(self, images: Tensor) -> Output:
        values = self.primary(self.features(images)).flatten(1)  # [B,T*D]
        primary = values.unflatten(1, (-1, self.dim))  # [B,T,D]
        return self.route(self.squash(primary))
