"""Which values of `data.input` fit which data."""

_NOT_TAKEN = {"text": "text", "video": "video", "volume": "whole volumes as one sample"}


def checked_input(value: object, data_set: str | None) -> object:
    """Refuse a kind of input that capsctl does not take, or that the named data set is not."""
    if what := _NOT_TAKEN.get(str(value).removesuffix("s")):
        raise ValueError(f"capsctl takes no {what}, only images and signals")
    kinds = ["points"] if data_set == "constellations" else ["images"]
    if data_set is None:
        kinds += ["signals", "scene"]
    if value is not None and value not in kinds:
        raise ValueError(f"this data can only be read as {' or '.join(kinds)}")
    return value
