"""The keys under `data.signals`, and the needs of keys that are only for signals or images."""

from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from capsctl import limits
from capsctl.config.section import Count, Need, Section, key

SIGNALS = Need("data.input=signals", "data.input", lambda c: c.data.input == "signals")
NO_SIGNALS = Need("images, and not signals", "data.input", lambda c: c.data.input != "signals")

Length = Annotated[int, Field(ge=1, le=limits.WINDOW_SAMPLES)]
Channel = Annotated[Annotated[int, Field(ge=1)] | str, Field(union_mode="left_to_right")]


class SignalsConfig(Section):
    """[Signals](../guides/signals.md), for `data.input=signals`."""

    shared: ClassVar = {
        "fixed": "the run would mix two sets of windows",
        "needs": (SIGNALS,),
        "later": True,
    }

    window: Annotated[Length, Field(ge=2)] | None = key(
        None,
        "The samples that the network sees at once. A longer recording is cut, and a shorter one "
        "padded. Without it, whole signals if they are many and short, or else up to 1,024",
    )
    hop: Count | None = key(
        None,
        "The samples from one training window to the next. Without it, half a window. Other "
        "windows lie end to end",
    )
    channels: Annotated[tuple[Channel, ...], Field(min_length=1)] | None = key(
        None, "The channels to use, by name or by number from 1. Without it, all"
    )

    @field_validator("channels", mode="before")
    @classmethod
    def _one_channel_is_a_list(cls, value: object) -> object:
        return (value,) if isinstance(value, str | int) else value
