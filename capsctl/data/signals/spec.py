"""What a model of signals must know of its recordings, beyond their channels and its window."""

from pydantic import Field

from capsctl.config.section import Section


class SignalSpec(Section):
    """Lets a trained model read other recordings as it read its own."""

    channel_names: tuple[str, ...] = ()  # if the files name them
    rate: float | None = Field(None, gt=0)  # samples a second, if the files say so
    shortest: int = Field(ge=1)  # of the recordings, in samples
    longest: int = Field(ge=1)
    label_column: str = ""  # in a table with a signal in each row
