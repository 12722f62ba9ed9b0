"""Checks of the splits: what would keep a model from training, or make its score mislead."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import Catalog, Item
from capsctl.data.own.doubts import doubt
from capsctl.data.own.labels import stands_for_no_label
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

_RESPLIT = "data.resplit=true pools the given splits and cuts new ones"


def _classes_of(members: Mapping[str, Sequence[Item]]) -> dict[str, set[str]]:
    return {
        split: {label for item in items for label in item.labels}
        for split, items in members.items()
    }


def require_trained_classes(
    catalog: Catalog, members: Mapping[str, Sequence[Item]], config: DataConfig
) -> None:
    """Refuse a class that has no training image."""
    classes = _classes_of(members)
    if unseen := sorted(set(catalog.classes()) - classes["train"]):
        raise UserError(
            f"{config.path} has no training image of the classes {some_of(unseen)}. "
            + _why_unseen(unseen, classes)
        )


def warn_of_untested_classes(catalog: Catalog, members: Mapping[str, Sequence[Item]]) -> None:
    """Warn of a class that has no test image."""
    classes = _classes_of(members)
    untested = sorted(set(catalog.classes()) - classes["test"])
    if not untested:
        return
    message = f"No test image has the classes {some_of(untested)}, so no figure covers them."
    if len(classes["test"]) <= 1 and any(item.split == "test" for item in catalog.items):
        message += (
            " If the test labels are withheld, leave those images out with data.exclude. "
            f"If not, {_RESPLIT}."
        )
    doubt(message)


def _why_unseen(unseen: list[str], classes: dict[str, set[str]]) -> str:
    """Name the likeliest cause of held-out classes that training lacks, with its remedy."""
    trained, first = sorted(classes["train"]), unseen[0]
    is_the_only_label = len(unseen) == 1 and {first} in (classes["test"], classes["val"])
    if is_the_only_label or all(map(stands_for_no_label, unseen)):
        return (
            f"'{first}' seems to stand for a withheld label. If so, leave those images out with "
            f""""data.label_map={{'{first}': null}}". If it is a class, {_RESPLIT}."""
        )
    if len(trained) == 1:
        return (
            f"Only one class trains, '{trained[0]}', as in a set for detecting anomalies, and a "
            f"classifier needs examples of every class. {_RESPLIT}."
        )
    # A class that was misspelt in one split is missing from that split under its right name.
    held_out = [classes[split] for split in ("val", "test") if first in classes[split]]
    missing = [name for name in trained if not any(name in split for split in held_out)]
    advice = f"{_RESPLIT}, and data.label_map can leave classes out."
    if len(unseen) <= len(trained) / 2 and (near := difflib.get_close_matches(first, missing, 1)):
        merge = f""""data.label_map={{'{first}': '{near[0]}'}}\""""
        return f"If '{first}' is another name for '{near[0]}', set {merge}. If not, {advice}"
    return f"The given splits hold different classes. {advice}"


def check_groups_in_splits(members: Mapping[str, Sequence[Item]], config: DataConfig) -> None:
    """Warn of groups that lie in several of the given splits, and of a missing validation split."""
    if config.val_fraction and not members["val"]:
        log.warning("There are too few images or groups to hold any out for validation.")
    sides = defaultdict(set)
    for split, items in members.items():
        for item in items:
            sides[item.group].add(split)
    if shared := [group for group, splits in sides.items() if group and len(splits) > 1]:
        doubt(
            f"These groups are in more than one of the given splits: {some_of(shared)}. "
            f"The scores may be too good. {_RESPLIT}, with each group on one side."
        )
