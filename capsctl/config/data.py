"""The `data` section."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from capsctl import limits
from capsctl.config.section import Count, Section, Share

Side = Annotated[int, Field(ge=1, le=limits.IMAGE_SIDE)]
ResizeRule = Literal["stretch", "pad", "crop"]
Standardize = Literal["none", "image", "dataset"]
DataName = Literal[
    "mnist",
    "mnist-sample",
    "fashion-mnist",
    "affnist",
    "affnist-generated",
    "multimnist",
    "cifar10",
    "svhn",
    "smallnorb",
]


class AugmentConfig(Section):
    shift: int = Field(0, ge=0, le=limits.IMAGE_SIDE)
    flip: bool = False
    translate: Share = 0
    rotate: float = Field(0, ge=0, le=180)
    scale: Share = 0
    shear: Share = 0
    brightness: Share = 0
    contrast: Share = 0
    erase: Share = 0


class DataConfig(Section):
    name: DataName | None = None
    root: str | None = None
    download: bool = True
    path: str | None = None
    label: str | None = None

    image_size: tuple[Side, Side] | None = None
    resize: ResizeRule = "stretch"
    crop: tuple[Side, Side] | None = None
    channels: Annotated[int, Field(ge=1, le=3)] | None = None
    background: Literal["white", "black"] = "white"
    skip_unreadable: bool = False
    standardize: Standardize = "none"
    augment: AugmentConfig = Field(default_factory=AugmentConfig)

    val_fraction: Share = 0
    test_fraction: float = Field(0.15, gt=0, lt=1)
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    fold: int = Field(0, ge=0)
    train_limit: Count | None = None
    test_limit: Count | None = None
    balance: Literal["none", "weights", "sampling"] = "none"

    generated_test_size: int = Field(10_000, ge=1, le=100_000_000)
    digit_shift: int = Field(4, ge=0, le=6)
    viewpoints: Literal["all", "novel-azimuth", "novel-elevation"] = "all"

    @field_validator("image_size", "crop", mode="before")
    @classmethod
    def _one_side_means_a_square(cls, value: object) -> object:
        return (value, value) if isinstance(value, int | str) else value

    @field_validator("channels")
    @classmethod
    def _grey_or_colour(cls, value: int | None) -> int | None:
        if value == 2:
            raise ValueError("should be 1 (grey) or 3 (colour)")
        return value

    @property
    def title(self) -> str:
        """What results call this data."""
        return self.label or self.name or str(self.path).rstrip("/").rpartition("/")[2]
