"""What a model must know about its masks. `DataSpec.masks` holds it."""

from typing import Literal

from capsctl.config.section import Section

IGNORED = 255  # in place of a class's number, for a pixel that is neither learned nor scored
COLOUR = 1 << 40  # a colour's code is this plus 0xRRGGBB, and a number's or a grey's is itself
PREDICTED_BY = "predicted by capsctl"  # in a written mask's header, so that it may be replaced


class MaskSpec(Section):
    """Says what the values in a run's masks mean, and how its volumes are cut into slices."""

    codes: tuple[int, ...]  # of each class, the background first
    ignored: int | None = None  # the code of the pixels that belong to no class
    threshold: float | None = None  # if set, values from here up are the one class
    palette: tuple[int, ...] = ()  # the colours' codes, if the classes' codes index a palette
    soft: bool = False  # whether a value between classes, as at a JPEG's edge, takes the nearest
    slice_axis: int = 2  # of a NIfTI volume: 0 is left to right, 1 back to front, 2 bottom to top
    unit: Literal["image", "volume"] = "image"  # what messages call a sample
    shares: tuple[float, ...] = ()  # each class's share of the training pixels


def code_of(value: int | str) -> int:
    """Turn a number, or a colour written as '#rrggbb', into its code."""
    if isinstance(value, int):
        return value
    red, green, blue = bytes.fromhex(value[1:])
    return red if red == green == blue else COLOUR + int(value[1:], 16)


def value_of(code: int) -> int | str:
    """Turn a code back into the number, or the '#rrggbb', that a user would write."""
    return f"#{code - COLOUR:06x}" if code >= COLOUR else code


def colour_of(code: int) -> tuple[int, int, int]:
    """Give the red, green and blue of a code. A number counts as a grey."""
    if code < COLOUR:
        return code, code, code
    red, green, blue = (code - COLOUR).to_bytes(3)
    return red, green, blue
