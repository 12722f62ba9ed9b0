"""CapsNet (Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules", 2017).

For MNIST: [B,1,28,28] -> conv1 [B,256,20,20] -> primary [B,1152,8] -> classes [B,10,16].
"""

from torch import Tensor

from capsctl.config.models import CapsNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, size_after
from capsctl.nn import BatchNorm2d, Conv2d, PrimaryCapsules


class CapsNet(VectorEncoder):
    grid_stride = 2

    def __init__(self, config: CapsNetConfig, spec: DataSpec) -> None:
        super().__init__()
        padding = 4 if config.padding == "same" else 0
        norm = config.norm == "batch"
        self.conv1 = Conv2d(spec.channels, config.filters, 9, padding=padding, bias=not norm)
        self.norm1 = BatchNorm2d(config.filters) if norm else None
        self.primary = PrimaryCapsules(
            config.filters, config.primary_types, config.primary_dim, 9, 2, padding, norm=norm
        )
        grid = size_after(spec.size, (9, 1, padding), (9, 2, padding))
        self.add_routing(config, spec, grid, config.primary_types)

    def forward(self, images: Tensor) -> Output:
        if self.norm1 is None:
            return self.route(self.primary(self.conv1(images, relu=True)))
        return self.route(self.primary(self.norm1(self.conv1(images), relu=True)))
