"""Checks of the values of those `data` keys that say what the input is, and how it is read."""

import re
from difflib import get_close_matches

from capsctl.config.registry import DATASETS

PATTERN_ROLES = ("label", "group", "split")  # the groups of `data.pattern` that training reads
_NOT_TAKEN = {"text": "text", "video": "video", "volume": "whole volumes as one sample"}


def checked_input(value: object, data_set: str | None) -> object:
    """Refuse a kind of input that capsctl does not take, or that the named data set is not."""
    if what := _NOT_TAKEN.get(str(value).removesuffix("s")):
        raise ValueError(f"capsctl takes no {what}, only images, signals and points")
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


def checked_class_order(order: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Refuse an order that has a class twice, or only one class."""
    if order is not None and len(set(order)) < max(2, len(order)):
        raise ValueError("should list two or more classes, and each of them once")
    return order


def checked_value_range(value: tuple[float, float] | None) -> tuple[float, float] | None:
    """Refuse a range that is empty or the wrong way round."""
    if value and value[0] >= value[1]:
        raise ValueError("should be [low, high], with low below high")
    return value


def checked_channels(value: int | None) -> int | None:
    """Refuse two channels, which are neither grey nor colour."""
    if value == 2:
        raise ValueError("should be 1 (grey) or 3 (colour)")
    return value


def one_glob_as_a_list(value: object) -> object:
    """Let a single glob stand for a list that holds it."""
    return (value,) if isinstance(value, str) else value


def one_side_as_a_square(value: object) -> object:
    """Let a single number stand for both the height and the width."""
    return (value, value) if isinstance(value, int | str) else value
