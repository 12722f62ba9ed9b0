"""The keys under `data.augment`."""

from typing import Any, ClassVar

from capsctl import limits
from capsctl.config.data_needs import OTHER_DATA
from capsctl.config.section import Section, Share, key
from capsctl.config.signals import NO_SIGNALS, SIGNALS

_OF_IMAGES: dict[str, Any] = {"needs": (NO_SIGNALS,)}
_OF_SIGNALS: dict[str, Any] = {"needs": (SIGNALS,), "later": True}


class AugmentConfig(Section):
    """Augmentation. Each sample gets its own uniform draw, up to these amounts either way."""

    shared: ClassVar = {"fixed": OTHER_DATA}

    shift: int = key(0, "Whole pixels, or a signal's samples", ge=0, le=limits.IMAGE_SIDE)
    flip: bool = key(False, "Mirror half of the images", **_OF_IMAGES)
    translate: Share = key(0, "A share of the side, or of a signal's window")
    rotate: float = key(0, "Degrees", ge=0, le=180, **_OF_IMAGES)
    scale: Share = key(0, "A factor of 1 plus or minus this. It stretches a signal in time")
    shear: Share = key(0, "Horizontal shift for each pixel of height", **_OF_IMAGES)
    brightness: Share = key(0, "Added to pixels in [0, 1]", **_OF_IMAGES)
    contrast: Share = key(0, "A factor of 1 plus or minus this", **_OF_IMAGES)
    erase: Share = key(0, "A patch of this share of each side is hidden from the network")
    gain: Share = key(0, "A signal's amplitude, by 1 plus or minus this", **_OF_SIGNALS)
    offset: float = key(0, "Added to each channel, in its own deviations", ge=0, **_OF_SIGNALS)
    noise: float = key(
        0, "White noise, of this share of a channel's deviation", ge=0, **_OF_SIGNALS
    )
