"""Images, which are stored as uint8 and reach the network as [B,C,H,W] in [0, 1]."""

from typing import Any

from torch import Tensor

from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.augment import augment, erase
from capsctl.data.disturbances import Disturbance, Noise, Rotation, Shift
from capsctl.data.geometry import centre_crop
from capsctl.data.images import ImageFormat
from capsctl.data.kinds.base import InputKind
from capsctl.data.split import Batch


class Images(InputKind):
    """Grey, colour or stereo pictures of one or two objects."""

    standalone_script: str | None = "images.py"

    def reader(self, config: DataConfig) -> ImageFormat:
        return ImageFormat.of(config, self.spec)

    def preprocessing(self, config: DataConfig) -> dict[str, Any]:
        image_format = ImageFormat.of(config, self.spec)
        return super().preprocessing(config) | {
            "resize": config.resize,
            "filter": "bilinear, antialiased",
            "background": config.background,
            "range": [0, 1],
            "value_range": self.spec.value_range,  # the stored values that become 0 and 1...
            "deep": self.spec.deep,  # ...in images that are not 8-bit, or else in those that are
            "own_window": self.spec.windowed,
            "scaling": image_format.describe_scaling(),
            "jpeg_draft_side": image_format.reader.draft_side(image_format.size),
        }

    def batch(self, stored: Tensor, targets: Tensor) -> Batch:
        parts = centre_crop(stored, self.spec.size) / 255
        return Batch(_overlay(parts), targets, parts)

    def augmented_batch(
        self, stored: Tensor, targets: Tensor, keys: Tensor, config: AugmentConfig
    ) -> Batch:
        # The objects pass for more channels of one image, so that they move together.
        together = augment(stored.flatten(1, 2) / 255, keys, config, self.spec.size, self.spec.fill)
        parts = together.unflatten(1, stored.shape[1:3])
        images = _overlay(parts)
        if config.erase:
            images = erase(images, keys, config.erase)
        return Batch(images, targets, parts)

    def disturbances(self) -> list[Disturbance]:
        fill = self.spec.fill or (0.0,)  # as in augmentation
        return [Rotation(fill), Shift(fill), Noise()]

    def preview(self, inputs: Tensor) -> Tensor:
        return inputs

    def describe(self) -> str:
        (height, width), channels = self.spec.size, self.spec.channels
        return f"{height}x{width}, {channels} {'channel' if channels == 1 else 'channels'}"


def _overlay(parts: Tensor) -> Tensor:
    """Lay each sample's objects [B,K,C,H,W] over one another, giving [B,C,H,W]."""
    return parts[:, 0] if parts.shape[1] == 1 else parts.sum(1).clamp(max=1)
