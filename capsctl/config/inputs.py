"""Checks of the keys that say what the data is: `data.input` and `data.pattern`."""

import re
from difflib import get_close_matches

from capsctl.config.registry import DATASETS

PATTERN_ROLES = ("label", "group", "split")  # the groups of `data.pattern` that training reads
_NOT_TAKEN = {"text": "text", "video": "video", "volume": "whole volumes as one sample"}


def checked_input(value: object, data_set: str | None) -> object:
    """Refuse a kind of input that capsctl does not take, or that the named data set is not."""
    if what := _NOT_TAKEN.get(str(value).removesuffix("s")):
        raise ValueError(f"capsctl takes no {what}, only images and signals")
    has_points = data_set in ("constellations", "digit-clouds") and DATASETS.is_built_in(data_set)
    kinds = ["points"] if has_points else ["images"]
    if data_set is None:
        kinds += ["signals", "scene", "points"]
    if value is not None and value not in kinds:
        raise ValueError(f"this data can only be read as {' or '.join(kinds)}")
    return value


def checked_pattern(pattern: str | None) -> str | None:
    """Refuse a pattern that does not compile, or whose named groups would say nothing."""
    if pattern is None:
        return None
    try:
        groups = set(re.compile(pattern).groupindex)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"should be a regular expression: {error}") from error
    others = groups - set(PATTERN_ROLES)
    is_misspelt = any(get_close_matches(n.lower(), PATTERN_ROLES, cutoff=0.75) for n in others)
    if others == groups or is_misspelt:
        raise ValueError(
            "should have groups named label, group or split, spelt exactly so, as in "
            r"(?P<group>patient\d+)"
        )
    return pattern
