"""A capsule network for signals, and its twins without capsules.

For 256 samples: [B,C,1,256] -> convolutions over time, each of stride 2 [B,64,1,16]
-> primary [B,128,8] -> classes [B,J,16].
"""

from torch import Tensor, nn

from capsctl import ops
from capsctl.arithmetic import divide_rounding_up
from capsctl.config.signal_model import SignalNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, plain_output
from capsctl.nn import BatchNorm2d, PrimaryCapsules1d, Stack


def _trunk(config: SignalNetConfig, spec: DataSpec) -> tuple[nn.Module, int]:
    """Build the convolutions, and give them with the length of their output.

    They are 2-D with a height of 1, as that is how PyTorch runs a 1-D one. So the optimiser, the
    memory layout and the tuned batch norm treat them as they treat an image's.
    """
    widths, size = list(config.widths), config.kernel_size
    while divide_rounding_up(spec.size[1], 2 ** len(widths)) > config.largest_grid:
        widths.insert(0, widths[0])
    layers: list[nn.Module] = []
    width, length = spec.channels, spec.size[1]
    for out in widths:
        stride = 2 if length > 2 else 1  # batch norm needs two places when a batch has one signal
        layers.append(nn.Conv2d(width, out, (1, size), (1, stride), (0, size // 2), bias=False))
        layers += [BatchNorm2d(out), nn.ReLU(inplace=True)]
        width, length = out, divide_rounding_up(length, stride)
    return Stack(*layers), length


class SignalNet(VectorEncoder):
    """Finds features along time by convolutions, and classifies them by its head."""

    def __init__(self, config: SignalNetConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.features, places = _trunk(config, spec)
        width, classes = config.widths[-1], len(spec.classes)
        types, dim = config.primary_types, config.primary_dim
        if config.head == "softmax":
            self.head = nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten())
            self.head.append(nn.Linear(width, classes))
        elif config.head == "dense":  # a unit for each of the capsules' values
            hidden = classes * config.class_dim
            self.head = nn.Sequential(
                *(nn.Conv1d(width, types * dim, 1, bias=False), nn.BatchNorm1d(types * dim)),
                *(nn.ReLU(), nn.Flatten(), nn.Linear(types * dim * places, hidden)),
                *(nn.ReLU(), nn.Linear(hidden, classes)),
            )
        else:
            squash = chosen_squash(config) or ops.squash
            self.primary = PrimaryCapsules1d(
                width, types, dim, kernel_size=1, stride=1, norm=True, squash=squash
            )
            self.add_routing(config, spec, (1, places), types)

    def forward(self, signals: Tensor) -> Output:
        features = self.features(signals).squeeze(2)  # [B,width,places]
        if self.config.head == "capsules":
            return self.route(self.primary(features))
        return plain_output(self.head(features), self.spec)
