"""Sets of P points in a plane. A sample [3,1,P] holds each point's x, y and presence."""

from typing import NoReturn

from torch import Tensor

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.kinds.base import InputKind
from capsctl.data.split import Batch
from capsctl.errors import UserError


def as_points(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Unpack samples [B,3,1,P] into places [B,P,2] in [-1, 1], and presences [B,P]."""
    return 2 * inputs[:, :2, 0].transpose(1, 2) - 1, inputs[:, 2, 0]


class Points(InputKind):
    """Generated points, which are new in every epoch and so need no augmentation."""

    def reader(self, config: DataConfig) -> NoReturn:
        self.require_files()

    def require_files(self) -> NoReturn:
        raise UserError("This model takes points, not images. Use `eval` or `reconstruct` alone.")

    def batch(self, stored: Tensor, targets: Tensor) -> Batch:
        parts = stored / 255
        return Batch(parts[:, 0], targets, parts)

    def augmented_batch(
        self, stored: Tensor, targets: Tensor, keys: Tensor, config: AugmentConfig
    ) -> Batch:
        return self.batch(stored, targets)

    def preview(self, inputs: Tensor) -> Tensor:
        """Give the points' places [B,P,2]."""
        return as_points(inputs)[0]

    def describe(self) -> str:
        return "generated"
