"""The keys of images with many bands: which are read, and how one scene is cut into patches."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from capsctl import limits
from capsctl.config.section import Need, Section, key

BANDS = Need("data.bands", "data.bands", lambda c: c.data.bands)
NO_BANDS = Need("data.bands=null", "data.bands", lambda c: not c.data.bands)
SCENE = Need("data.input=scene", "data.input", lambda c: c.data.input == "scene")
_BY_AREA = Need("data.scene.split=area", "data.scene.split", lambda c: c.data.scene.split == "area")

# The keys of `data` that are about a set of files, which one scene is not.
_NOT_FOR_A_SCENE = (
    *("clusters", "columns", "image_dir", "sheet", "pattern", "exclude", "lists", "resplit"),
    *("subfolders", "multi_label", "duplicates", "image_size", "resize", "crop", "background"),
    "skip_unreadable",
)


def band_numbers(value: object) -> object:
    """Read `all`, one number, or a list of numbers and of runs such as `1-103`."""
    if value in (None, "all"):
        return value
    numbers: list[int] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        run = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", str(entry))
        first, last = (int(run[1]), int(run[2] or run[1])) if run else (0, 0)
        if not 1 <= first <= last <= limits.CHANNELS:
            raise ValueError("should be all, or list bands counted from 1, as in [2,3,4,8-13]")
        numbers += range(first, last + 1)
    if not numbers or len(set(numbers)) < len(numbers):
        raise ValueError("should list at least one band, and each band once")
    return tuple(numbers)


Bands = Annotated[Literal["all"] | tuple[int, ...] | None, BeforeValidator(band_numbers)]
BandNumber = Annotated[int, Field(ge=1, le=limits.CHANNELS)]


class SceneConfig(Section):
    """One [scene](../guides/bands.md) with a label map, whose labelled pixels are the samples."""

    shared: ClassVar = {
        "fixed": "the run would mix two sets of patches",
        "needs": (SCENE,),
        "later": True,
    }

    patch: int = key(7, "The side of the patch around each pixel, an odd number", ge=1, le=255)
    labels: str | None = key(
        None,
        "The label map's file, or its array in the scene's file. Without it, the only map in that "
        "file, or a file beside it with a name such as `scene_gt.mat`",
        path="if it exists",
        fixed="",
        adjustable=True,
    )
    test_labels: str | None = key(
        None,
        "A second map, of the pixels to test on. Without it, the labelled pixels are split",
        path="if it exists",
        fixed="",
        adjustable=True,
    )
    unlabelled: float | None = key(
        None, "The value of pixels without a label, besides NaN. Without it, 0 in a map of classes"
    )
    split: Literal["area", "random"] = key(
        "area",
        "`area` holds out blocks, so that no two splits' patches overlap. `random` holds out "
        "pixels, as most papers do, and inflates the score",
    )
    block: Annotated[int, Field(ge=1, le=1_000_000)] | None = key(
        None,
        "The side of those blocks. Without it, three patches, or more in a large scene",
        needs=(SCENE, _BY_AREA),
    )

    @model_validator(mode="after")
    def _sides_fit(self) -> Self:
        if self.patch % 2 == 0:
            raise ValueError("data.scene.patch should be odd, so that a pixel lies in its middle")
        if self.block and self.block < self.patch:
            raise ValueError("data.scene.block should be at least data.scene.patch")
        return self


def check_scene(data: Any) -> None:
    """Refuse a `data` section that asks of one scene what it cannot give."""
    if data.name or not data.bands or data.task == "masks":
        raise ValueError(
            "data.input=scene needs data.path and data.bands, and a task other than masks"
        )
    for name in _NOT_FOR_A_SCENE:
        default = type(data).model_fields[name].get_default(call_default_factory=True)
        if getattr(data, name) != default:
            raise ValueError(f"data.{name} does not apply to the pixels of one scene")
