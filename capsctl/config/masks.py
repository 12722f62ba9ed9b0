"""The keys under `data.masks`: where the masks lie, and what their values mean."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from capsctl.config.section import Count, Need, Section, key

Colour = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]
Value = Annotated[int, Field(ge=-(2**31), lt=2**32)] | Colour

MASKS = Need("data.task=masks", "data.task model.name", lambda c: c.data.task == "masks")
NO_MASKS = Need("a task other than masks", "data.task model.name", lambda c: c.data.task != "masks")
_OWN = (MASKS, Need("data.path", "data.name", lambda c: c.data.path))
_PREDICTING = {"fixed": "", "adjustable": True}


class MasksConfig(Section):
    """[Masks](../guides/masks.md), for `data.task=masks`."""

    shared: ClassVar = {
        "fixed": "the run would mix two sets of masks",
        "needs": (MASKS,),
        "later": True,
    }

    folder: str | None = key(
        None,
        "The name of the masks' folders, or a path from `data.path`. Without it, a usual name",
        needs=_OWN,
        text=True,
        **_PREDICTING,
    )
    suffix: str | None = key(
        None,
        "How a mask's name ends, such as `_mask` or `.png`. Without it, a usual word",
        needs=_OWN,
        text=True,
        **_PREDICTING,
    )
    values: Annotated[tuple[Value, ...], Field(min_length=2, max_length=255)] | None = key(
        None,
        "Each class's number or `'#rrggbb'`, the background first. Without it, those in the masks",
        needs=_OWN,
    )
    names: tuple[str, ...] | None = key(None, "The classes' names, in that order", needs=_OWN)
    ignore: Value | None = key(None, "Pixels of this value are not learned or scored", needs=_OWN)
    threshold: float | None = key(
        None, "Values from this up are one class, and the rest is background", needs=_OWN
    )
    slice_axis: Annotated[int, Field(ge=0, le=2)] | None = key(
        None,
        "Cut NIfTI volumes into sagittal (0), coronal (1) or axial (2) slices. Without it, along "
        "the widest spacing, or else the shortest side",
        needs=_OWN,
    )
    tile: int = key(
        384,
        "A larger image is predicted in tiles of this side. It changes the memory, not the result",
        ge=16,
        le=65_536,
        incidental=True,
        **_PREDICTING,
    )
    min_size: Count | None = key(
        None,
        "Clean up each prediction: an object of fewer pixels or voxels becomes background",
        **_PREDICTING,
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Refuse repeated values or names, and keys that exclude each other."""
        values = [str(value).lower() for value in (*(self.values or ()), self.ignore)]
        if len(set(values)) < len(values):
            raise ValueError("a value may stand only once in data.masks.values and .ignore")
        if self.names and len(set(self.names)) < len(self.names):
            raise ValueError("data.masks.names should name each class differently")
        if self.values and self.threshold is not None:
            raise ValueError("give data.masks.values or data.masks.threshold, not both")
        return self
