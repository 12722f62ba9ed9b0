"""The `model` section of the linear baselines."""

from typing import ClassVar

from capsctl.config.models import ModelConfig, built_in
from capsctl.config.registry import MODELS, Entry
from capsctl.config.section import Need, key
from capsctl.config.segmenters import SegmenterConfig

_BACKBONE = (Need("model.backbone", "model.backbone", lambda c: c.model.backbone),)


@built_in("linear", "LinearModel")
class LinearConfig(ModelConfig):
    backbone: str | None = key(None, "A frozen timm model, whose features replace the pixels")
    pretrained: bool = key(True, "Download its published weights to start from", needs=_BACKBONE)
    backbone_side: int = key(
        96, "Smaller images are scaled up to this for it", ge=64, le=4096, needs=_BACKBONE
    )

    @property
    def is_staged(self) -> bool:
        return self.backbone is not None


class PixelLinearConfig(SegmenterConfig):
    head: ClassVar[str] = "softmax"  # so it has no capsules, and their keys do not apply


MODELS.add("linear-masks", Entry("capsctl.models.linear:PixelLinearModel", PixelLinearConfig))
