"""HitNet (Deliege, Cioppa and Van Droogenbroeck, 2018): a capsule for each class, and no routing.

For MNIST: [B,1,28,28] -> CapsNet's two convolutions [B,256,6,6] -> dense, batch norm, sigmoid
-> [B,10,16]. The true class's capsule should hit the centre of its cube, and the others miss it.
"""

import math

from torch import Tensor, nn

from capsctl import ops
from capsctl.config.relatives import HitNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Encoder, Output, convolution, size_after
from capsctl.nn import Stack
from capsctl.nn.decoders import VectorNorm
from capsctl.ops.kernels import at_least_float32

_STAIR_WIDTH = 0.1
_STAIR_HEIGHT = 0.2
# A score is exp(-_DECAY * distance), which is one half midway between the two margins.
_DECAY = math.log(4)


def _stairs(excess: Tensor) -> Tensor:
    """Return a loss that is 0 while `excess` is negative, and then grows ever more steeply.

    Its slope is a staircase: it rises by `_STAIR_HEIGHT` at every `_STAIR_WIDTH` of excess.
    """
    excess = excess.relu()
    whole_stairs = (excess / _STAIR_WIDTH).floor()
    return _STAIR_HEIGHT * (whole_stairs + 1) * (excess - _STAIR_WIDTH * whole_stairs / 2)


def centripetal_loss(distances: Tensor, present: Tensor) -> Tensor:
    """Return each image's loss [B], from the capsules' distances [B,J] to their centres.

    A class that the multi-hot targets `present` [B,J] name should lie within 0.1 of its centre, and
    any other beyond 0.9.
    """
    too_far = _stairs(distances - 0.1)
    too_near = _stairs(0.9 - distances)
    return (present * too_far + 0.5 * (1 - present) * too_near).sum(1)


class HitNet(Encoder):
    """CapsNet's convolutions, and a dense hit-or-miss layer that gives each class's capsule."""

    def __init__(self, config: HitNetConfig, spec: DataSpec) -> None:
        super().__init__()
        width = config.filters
        self.class_dim = config.class_dim
        positions = math.prod(size_after(spec.size, (9, 1, 0), (9, 2, 0)))
        self.features = Stack(
            *convolution(config.norm, spec.channels, width, 9),
            nn.ReLU(),
            *convolution(config.norm, width, width, 9, stride=2),
            nn.ReLU(),
        )
        values = len(spec.classes) * self.class_dim
        self.hit_or_miss = nn.Sequential(nn.Linear(positions * width, values), VectorNorm(values))

    def forward(self, images: Tensor) -> Output:
        features = self.features(images).permute(0, 2, 3, 1).flatten(1)  # [B,H*W*C]
        values = at_least_float32(self.hit_or_miss(features))
        capsules = values.sigmoid().unflatten(1, (-1, self.class_dim))  # [B,J,E], in a unit cube
        distances = ops.length(capsules - 0.5)
        return Output((-_DECAY * distances).exp(), capsules)

    def loss(self, scores: Tensor, present: Tensor, progress: Tensor | float) -> Tensor:
        """Return the centripetal loss [B], from the distances that the scores stand for."""
        distances = -scores.log() / _DECAY
        return centripetal_loss(distances, present)
