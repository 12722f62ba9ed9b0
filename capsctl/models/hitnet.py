"""HitNet (Deliege, Cioppa and Van Droogenbroeck, 2018): a capsule for each class, and no routing.

For MNIST: [B,1,28,28] -> CapsNet's two convolutions [B,256,6,6] -> dense, batch norm, sigmoid
-> [B,10,16]. The true class's capsule should hit the centre of its cube, and the others miss it.
"""

import math

from torch import Tensor, nn

from capsctl import ops
from capsctl.config.relatives import HitNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder, Output, size_after
from capsctl.nn import Conv2d, Stack
from capsctl.nn.decoders import VectorNorm
from capsctl.ops.kernels import at_least_float32

_STAIR_WIDTH, _STAIR_HEIGHT = 0.1, 0.2
_FALL = math.log(4)  # a score is exp(-_FALL * distance): one half midway between the margins


def _stairs(excess: Tensor) -> Tensor:
    """0 up to 0, and then a line whose slope rises by a stair's height at each stair."""
    excess = excess.relu()
    whole = (excess / _STAIR_WIDTH).floor()
    return _STAIR_HEIGHT * (whole + 1) * (excess - _STAIR_WIDTH * whole / 2)


def centripetal_loss(distances: Tensor, present: Tensor) -> Tensor:
    """[B], from each capsule's distance to the centre and multi-hot targets, [B,J]."""
    hit, miss = _stairs(distances - 0.1), _stairs(0.9 - distances)
    return (present * hit + 0.5 * (1 - present) * miss).sum(1)


class HitNet(Encoder):
    def __init__(self, config: HitNetConfig, spec: DataSpec) -> None:
        super().__init__()
        width, self.class_dim = config.filters, config.class_dim
        positions = math.prod(size_after(spec.size, (9, 1, 0), (9, 2, 0)))
        self.features = Stack(
            Conv2d(spec.channels, width, 9), nn.ReLU(), Conv2d(width, width, 9, 2), nn.ReLU()
        )
        values = len(spec.classes) * self.class_dim
        self.hit_or_miss = nn.Sequential(nn.Linear(positions * width, values), VectorNorm(values))

    def forward(self, images: Tensor) -> Output:
        values = self.hit_or_miss(self.features(images).permute(0, 2, 3, 1).flatten(1))
        capsules = at_least_float32(values).sigmoid().unflatten(1, (-1, self.class_dim))
        return Output((-_FALL * ops.length(capsules - 0.5)).exp(), capsules)

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        return centripetal_loss(-scores.log() / _FALL, present)
