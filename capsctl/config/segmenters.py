"""The `model` section of the networks that give each pixel a class."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from capsctl.config.models import CAPSULES, DECODER, ModelConfig, Widths, built_in, router_takes
from capsctl.config.registry import ROUTERS, checked_options
from capsctl.config.section import Iterations, Width, key


class SegmenterConfig(ModelConfig):
    """A model that draws masks, with a capsule for each class at each pixel."""

    routing: str = key(
        "dynamic",
        "One of [the routers](models.md#routers), or a [plug-in's](../contribute/plugins.md)",
        needs=(CAPSULES,),
        clears=("model.router.", "published."),
    )
    router: dict[str, Any] = key(
        {},
        "`model.router.NAME` is an option of that router",
        needs=(CAPSULES,),
        validate_default=True,
    )
    routing_iterations: Iterations = key(
        3, "1 means uniform couplings", needs=router_takes("iterations"), neutral=1
    )
    decoder_widths: Widths = key((64, 128), "The decoder's hidden layers", needs=(DECODER,))

    @field_validator("router")
    @classmethod
    def _options_of_the_router(cls, options: Any, info: ValidationInfo) -> dict[str, Any]:
        return checked_options(ROUTERS, info.data.get("routing"), options)


@built_in("segcaps", "SegCaps")
class SegCapsConfig(SegmenterConfig):
    width: Width = key(16, "Dimensions of the smallest capsules; others have 2 and 4 times as many")
    routed_layers: Literal["all", "resizing"] = key(
        "all", "Which layers iterate: the paper's R3, or its R1, where only those with a stride do"
    )
    share_kernel: bool = key(True, "All of a layer's child types vote through one kernel")


@built_in("segment", "CapsuleUNet")
class SegmentConfig(SegmenterConfig):
    in_words: ClassVar[str] = "a U-Net with capsule layers at its two lowest levels and its output"
    twin_in_words: ClassVar[str] = "a convolution replaced each capsule layer, as in a plain U-Net"

    width: Annotated[int, Field(ge=8, le=4096, multiple_of=8)] = key(
        16, "Channels at full size; the levels below have 2, 4, 6 and then 8 times as many"
    )
    depth: Annotated[int, Field(ge=1, le=7)] | None = key(
        None, "How often the image is halved. Without it, as often as the crop allows, up to 4"
    )
    head: Literal["capsules", "softmax"] = key("capsules", "`softmax` gives the plain U-Net")
    decoder_widths: Widths = (16,)
