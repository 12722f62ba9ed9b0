"""CapsNet (Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules", 2017).

For MNIST: [B,1,28,28] -> conv1 [B,256,20,20] -> primary [B,1152,8] -> classes [B,10,16].
"""

from torch import Tensor, nn

from capsctl import ops
from capsctl.config.models import CapsNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, convolution, size_after
from capsctl.nn import BatchNorm2d, Conv2d, PrimaryCapsules, Stack


class CapsNet(VectorEncoder):
    """A convolution, a layer of primary capsules, and routing to a capsule for each class."""

    def __init__(self, config: CapsNetConfig, spec: DataSpec) -> None:
        super().__init__()
        padding = 4 if config.padding == "same" else 0
        norm = config.norm == "batch"
        self.conv1 = Conv2d(spec.channels, config.filters, 9, padding=padding, bias=not norm)
        self.norm1 = BatchNorm2d(config.filters) if norm else None
        self.further = Stack()  # none in the paper, and one in Xi, Bing and Jin (2017)
        for _ in range(config.convolutions - 1):
            layers = convolution(config.norm, config.filters, config.filters, 9, padding=padding)
            self.further.extend([*layers, nn.ReLU()])
        self.primary = PrimaryCapsules(
            config.filters,
            config.primary_types,
            config.primary_dim,
            kernel_size=9,
            stride=2,
            padding=padding,
            norm=norm,
            squash=chosen_squash(config) or ops.squash,
        )
        grid = size_after(spec.size, *[(9, 1, padding)] * config.convolutions, (9, 2, padding))
        self.add_routing(config, spec, grid, config.primary_types)
        self.divisor = config.primary_types if config.divide_by_types else 1
        if config.initialization == "authors":
            self._initialize_as_the_authors_code()

    def _initialize_as_the_authors_code(self) -> None:
        """Draw the first weights as the authors' code does, as the paper does not say how."""
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.constant_(parameter, 0.1)
            elif parameter.dim() == 4:  # the convolutions' filters, and routing's transforms
                std = 0.05 if parameter is self.conv1.weight else 0.1
                nn.init.trunc_normal_(parameter, std=std, a=-2 * std, b=2 * std)

    def forward(self, images: Tensor) -> Output:
        if self.norm1 is None:
            features = self.conv1(images, relu=True)
        else:
            features = self.norm1(self.conv1(images), relu=True)
        features = self.further(features)
        if self.divisor > 1:  # before the convolution, as its bias is not divided
            features = features / self.divisor
        return self.route(self.primary(features))
