"""What a model must know about its data. Every checkpoint holds one."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from capsctl import limits
from capsctl.config.data import DataConfig, Side
from capsctl.config.section import Section
from capsctl.config.signals import Length
from capsctl.data.bands.spec import BandSpec
from capsctl.data.masks.spec import MaskSpec
from capsctl.data.signals.spec import SignalSpec
from capsctl.errors import UserError


class DataSpec(Section):
    """Says what goes into a network and what comes out. With a config, it fixes the model."""

    task: Literal["classes", "regression", "ordinal", "masks", "motions"] = "classes"
    # `points` are those of constellations, and `clouds` those of shapes.
    input: Literal["images", "signals", "scene", "points", "clouds"] = "images"
    # Ordinal classes are in rising order. For regression, these are the targets' names.
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    channels: int = Field(ge=1, le=limits.CHANNELS)
    stored_size: tuple[Side, Length]  # images are resized to this...
    size: tuple[Side, Length]  # ...and the network sees a crop of this size
    objects: int = Field(1, ge=1, le=2)  # labelled things in one image
    multi_label: bool = False  # any number of labels an image
    clusters: int | None = None  # to be found without labels
    labelled: bool = True  # if not, `classes` name the clusters
    thresholds: tuple[float, ...] | None = None  # of each label, chosen on validation
    calibration: tuple[float, float, float] | None = None  # see `tasks/calibration.py`
    operating_point: float | None = None  # of two classes: a threshold on the second's probability
    reader: Literal[1, 2, 3] = 3  # the checkpoint format whose way of reading files the run keeps
    windowed: bool = False  # the training images bring their own black and white, as in DICOM
    doubts: tuple[str, ...] = ()  # warnings of how the data was read, repeated with each score
    masks: MaskSpec | None = None
    signals: SignalSpec | None = None  # whose size is 1 by the length of a window
    bands: BandSpec | None = None
    # Measured on the training images:
    mean: tuple[float, ...]  # of each channel
    std: tuple[float, ...]
    channel_ranges: tuple[tuple[float, float], ...] = ()  # of floats: what a decoder can draw
    brightness_std: float = 1.0  # of the images' mean values
    fingerprint: str = ""
    value_range: tuple[float, float] | None = None  # the stored values of black and white...
    deep: bool = False  # ...in images that are not 8-bit, or else in those that are
    fill: tuple[float, ...] = ()  # the background's colour, if not black
    target_mean: tuple[float, ...] = ()  # of each target of a regression
    target_std: tuple[float, ...] = ()

    @property
    def has_one_label(self) -> bool:
        """Say whether each sample belongs to exactly one class."""
        return self.task != "regression" and self.objects == 1 and not self.multi_label

    def untuned(self) -> Self:
        """Give the spec without the thresholds and calibration that validation chose."""
        chosen = ("thresholds", "calibration", "operating_point")
        return self.model_copy(update=dict.fromkeys(chosen))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Refuse lists whose lengths do not match the channels or the classes."""
        if not len(self.mean) == len(self.std) == self.channels:
            raise ValueError("mean and std need one value for each channel")
        if self.input != "signals" and max(*self.size, *self.stored_size) > limits.IMAGE_SIDE:
            raise ValueError(f"an image's side may be at most {limits.IMAGE_SIDE}")
        if len(self.fill) not in (0, self.channels):
            raise ValueError("fill needs one value for each channel")
        if len(self.channel_ranges) not in (0, self.channels):
            raise ValueError("channel_ranges needs one range for each channel")
        if self.thresholds is not None and len(self.thresholds) != len(self.classes):
            raise ValueError("thresholds needs one value for each class")
        return self


def check_shift(key: str, pixels: int, size: tuple[int, int]) -> None:
    """Refuse a shift, set by `key`, that would leave nothing of images of that size."""
    if pixels >= min(size):
        raise UserError(
            f"{key}={pixels} would move {size[0]}x{size[1]} images out of sight. Lower it."
        )


def make_spec(
    config: DataConfig,
    classes: tuple[str, ...],
    channels: int,
    stored_size: tuple[int, int],
    objects: int = 1,
) -> DataSpec:
    """Make a spec whose statistics are not measured yet."""
    size = config.crop or stored_size
    if size[0] > stored_size[0] or size[1] > stored_size[1]:
        raise UserError(
            f"data.crop is {size[0]}x{size[1]}, larger than the {stored_size[0]}x{stored_size[1]} "
            "images. Lower it, or set data.crop=null."
        )
    check_shift("data.augment.shift", config.augment.shift, size)
    if config.clusters and objects > 1:
        raise UserError("A cluster is of whole images, and these have two objects each.")
    if config.task == "motions":  # it has no use for labels, so any images will do to test it
        classes = ()
    clusters = tuple(f"cluster {number}" for number in range(config.clusters or 0))
    return DataSpec(
        task=config.task or "classes",
        classes=classes or clusters or ("unlabelled",),
        clusters=config.clusters,
        labelled=bool(classes),
        channels=channels,
        stored_size=stored_size,
        size=size,
        objects=objects,
        mean=(0.0,) * channels,
        std=(1.0,) * channels,
    )
