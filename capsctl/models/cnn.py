"""The papers' CNN baselines: same-padded convolutions, optional max pooling, dense layers."""

from torch import Tensor, nn

from capsctl.config.models import CNNConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder, Output, plain_output, size_after
from capsctl.nn import Conv2d, MaxPool2d, Stack


class CNN(Encoder):
    """An ordinary convolutional network without capsules, to compare the others with."""

    def __init__(self, config: CNNConfig, spec: DataSpec) -> None:
        super().__init__()
        self.spec = spec
        self.features = Stack()
        poolings = []  # the kernel, stride and padding of each; the convolutions keep the size
        width = spec.channels
        for out_width, kernel in zip(config.widths, config.kernel_sizes, strict=True):
            self.features.append(Conv2d(width, out_width, kernel, padding=kernel // 2))
            if config.max_pool:
                self.features.append(MaxPool2d(2))
                poolings.append((2, 2, 0))
            self.features.append(nn.ReLU(inplace=True))
            width = out_width
        rows, columns = size_after(spec.size, *poolings)

        self.head = nn.Sequential()
        width = rows * columns * width
        for out_width in config.dense_widths:
            self.head.extend([nn.Linear(width, out_width), nn.ReLU()])
            width = out_width
        self.head.extend([nn.Dropout(config.dropout), nn.Linear(width, len(spec.classes))])

    def forward(self, images: Tensor) -> Output:
        features = self.features(images).permute(0, 2, 3, 1).flatten(1)  # [B, H*W*C]
        return plain_output(self.head(features), self.spec)
