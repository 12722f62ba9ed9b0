"""The `model` section of the network for signals."""

from typing import ClassVar, Literal

from pydantic import field_validator

from capsctl.config.models import SquashingConfig, VectorCapsuleConfig, Widths, built_in
from capsctl.config.section import Width, key


@built_in("signals", "SignalNet")
class SignalNetConfig(SquashingConfig, VectorCapsuleConfig):
    in_words: ClassVar[str] = "in which 1-D convolutions with batch norm feed two capsule layers"

    widths: Widths = key(
        (16, 32, 64, 64), "Each convolution's width; each halves the length", min_length=1
    )
    kernel_size: Width = key(7, "The samples that each convolution spans, an odd number")
    largest_grid: Width = key(
        16, "More convolutions are put in front until the capsules have at most this many places"
    )
    head: Literal["capsules", "softmax", "dense"] = key(
        "capsules",
        "The controls: `softmax` averages over time, and `dense` is of the capsules' size",
    )
    primary_types: Width = 8
    decoder_widths: Widths = (128, 256)
    decoder_resolution: Width | None = 1024

    @field_validator("kernel_size")
    @classmethod
    def _has_a_middle(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("should be odd")
        return size
