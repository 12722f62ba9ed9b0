"""The keys under `data.augment`."""

from typing import ClassVar

from capsctl import limits
from capsctl.config.data_needs import OTHER_DATA
from capsctl.config.section import Section, Share, key


class AugmentConfig(Section):
    """Augmentation. Each image gets its own uniform draw, up to these amounts either way."""

    shared: ClassVar = {"fixed": OTHER_DATA}

    shift: int = key(0, "Whole pixels", ge=0, le=limits.IMAGE_SIDE)
    flip: bool = key(False, "Mirror half of the images")
    translate: Share = key(0, "A share of the side")
    rotate: float = key(0, "Degrees", ge=0, le=180)
    scale: Share = key(0, "A factor of 1 plus or minus this")
    shear: Share = key(0, "Horizontal shift for each pixel of height")
    brightness: Share = key(0, "Added to pixels in [0, 1]")
    contrast: Share = key(0, "A factor of 1 plus or minus this")
    erase: Share = key(0, "A patch of this share of each side is hidden from the network")
