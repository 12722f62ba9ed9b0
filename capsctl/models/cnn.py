"""The papers' CNN baselines: same-padded convolutions, optional max pooling, dense layers."""

from torch import Tensor, nn

from capsctl.config.models import CNNConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder, Output, plain_output, size_after
from capsctl.nn import Conv2d, MaxPool2d, Stack


class CNN(Encoder):
    def __init__(self, config: CNNConfig, spec: DataSpec) -> None:
        super().__init__()
        self.spec = spec
        layers: list[nn.Module] = []
        width = spec.channels
        for out, kernel in zip(config.widths, config.kernel_sizes, strict=True):
            layers.append(Conv2d(width, out, kernel, padding=kernel // 2))
            layers += [*[MaxPool2d(2)] * config.max_pool, nn.ReLU(inplace=True)]
            width = out
        rows, columns = size_after(spec.size, *[(2, 2, 0)] * len(config.widths) * config.max_pool)
        self.features = Stack(*layers)

        layers, width = [], rows * columns * width
        for out in config.dense_widths:
            layers += [nn.Linear(width, out), nn.ReLU()]
            width = out
        self.head = nn.Sequential(
            *layers, nn.Dropout(config.dropout), nn.Linear(width, len(spec.classes))
        )

    def forward(self, images: Tensor) -> Output:
        features = self.features(images).permute(0, 2, 3, 1).flatten(1)  # [B, H*W*C]
        return plain_output(self.head(features), self.spec)
