"""The `loss` section of a config."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, Literal

from pydantic import ValidationError, field_validator

from capsctl.config.data_needs import LABELS
from capsctl.config.masks import NO_MASKS
from capsctl.config.models import CAPSULES, DECODER
from capsctl.config.section import Count, Need, Section, key

CLASSES = Need("data.task=classes or ordinal", "data.task", lambda c: c.data.task != "regression")
_MARGIN_LOSS = Need(
    "the margin loss: set loss.function=margin",
    "loss.function model.head model.routing model.name",
    lambda c: c.has_margin_loss,
)


class LossConfig(Section):
    """The loss of the classes, and what is added to it."""

    shared: ClassVar = {"fixed": "the run would mix two objectives", "clears": ("published.",)}

    function: Literal["margin", "cross-entropy"] | None = key(
        None,
        "[The loss of the classes](models.md#squash-and-loss). Without it, the model's own",
        needs=(LABELS, CLASSES, NO_MASKS),
        later=True,
    )
    margins: tuple[float, float, float] | None = key(
        None,
        "The least length of a present class, the greatest of an absent one, and the absent "
        "classes' weight. Without it, the model's own: `[0.9, 0.1, 0.5]` in all but DeepCaps",
        needs=(LABELS, CLASSES, NO_MASKS, _MARGIN_LOSS),
        later=True,
    )
    reconstruction_weight: float = key(
        0.0005,
        "Times the sum of squared pixel errors; 0 builds no decoder",
        ge=0,
        needs=(CAPSULES,),
        neutral=0,
    )
    reconstruction_pixels: Count | None = key(
        None, "Weigh that sum as if an image had this many values", needs=(DECODER,)
    )

    @field_validator("margins", mode="wrap")
    @classmethod
    def _margins_in_order(cls, value: Any, convert: Callable[[Any], Any]) -> Any:
        """Refuse anything but two margins in order and a weight, with one message for all."""
        with suppress(ValidationError):
            margins = convert(value)
            if margins is None or (1 >= margins[0] > margins[1] >= 0 and margins[2] >= 0):
                return margins
        raise ValueError(
            "should be like [0.9, 0.1, 0.5]: an upper and a lower margin between 0 and 1, and a "
            "weight of 0 or more"
        )
