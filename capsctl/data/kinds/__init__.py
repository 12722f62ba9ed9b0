"""The kinds of input that a network can take, with one file for each.

A kind says what goes in, and a task (`capsctl.tasks`) says what is asked of it.
"""

from capsctl.data.kinds.bands import BandCrops, Bands, Patches
from capsctl.data.kinds.base import InputKind
from capsctl.data.kinds.clouds import Clouds
from capsctl.data.kinds.crops import Crops
from capsctl.data.kinds.images import Images
from capsctl.data.kinds.points import Points
from capsctl.data.kinds.signals import Signals
from capsctl.data.spec import DataSpec

__all__ = ["InputKind", "kind_of"]

_KINDS: dict[str, type[InputKind]] = {
    "images": Images,
    "signals": Signals,
    "points": Points,
    "clouds": Clouds,
}


def kind_of(spec: DataSpec) -> InputKind:
    """Give the kind of input that `spec` describes."""
    if spec.bands and spec.task == "masks":
        return BandCrops(spec)
    if spec.bands:
        return Patches(spec) if spec.bands.scene else Bands(spec)
    return Crops(spec) if spec.task == "masks" else _KINDS[spec.input](spec)
