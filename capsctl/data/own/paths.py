"""What the keys `data.exclude` and `data.pattern` say of each file by its path."""

import fnmatch
import logging
import re
from collections.abc import Sequence
from functools import cache

from capsctl.config.inputs import PATTERN_ROLES
from capsctl.data.own.catalog import Catalog, Item, UnfitKeyError, composed, split_of_cell
from capsctl.data.own.doubts import doubt
from capsctl.data.own.numbers import plain_number
from capsctl.errors import UserError, counted, some_of

log = logging.getLogger(__name__)

EXCLUDED = "data.exclude matches it"


@cache
def _glob_as_regex(glob: str) -> re.Pattern[str]:
    glob = composed(glob).replace("\\", "/").removeprefix("./").removeprefix("**/").strip("/")
    return re.compile(fnmatch.translate(f"*/{glob}/*"))


def is_excluded(name: str, globs: Sequence[str] | None) -> bool:
    """Say whether a glob matches a file's name, one of its folders, or a run of those."""
    return any(_glob_as_regex(glob).match(f"/{composed(name)}/") for glob in globs or ())


def apply_exclude(catalog: Catalog, globs: Sequence[str] | None) -> None:
    """Leave out the images that `data.exclude` matches, and note how many files that makes."""
    if not globs:
        return
    catalog.leave_out([i.name for i in catalog.items if is_excluded(i.name, globs)], EXCLUDED)
    if count := list(catalog.skipped.values()).count(EXCLUDED):
        catalog.notes.append(f"data.exclude leaves out {counted(count, 'file')}")
    if not catalog.items:
        raise UnfitKeyError("exclude", f"data.exclude leaves no image of {catalog.source}.")


def pattern_gives(pattern: str | None, role: str) -> bool:
    """Say whether `data.pattern` has a group named "label", "group" or "split"."""
    return pattern is not None and role in re.compile(pattern).groupindex


def apply_pattern(catalog: Catalog, pattern: str, labelled: bool) -> None:
    """Give each image the label, group and split that `data.pattern` finds in its path."""
    regex = re.compile(composed(pattern))
    matches = [regex.search(composed(item.name)) for item in catalog.items]
    if not any(matches):
        raise UnfitKeyError(
            "pattern",
            f"data.pattern matches no path in {catalog.source}. They are like "
            f"{some_of((item.name for item in catalog.items), 2)}.",
        )
    roles = [role for role in regex.groupindex if labelled or role != "label"]
    lacking: dict[str, list[str]] = {role: [] for role in roles}
    for row, match in enumerate(matches):
        for role in roles:
            if match and match[role]:
                catalog.items[row] = _with_role(catalog.items[row], role, match[role])
            else:
                lacking[role].append(catalog.items[row].name)
    if "label" in roles:
        catalog.target_names = []  # the pattern's one label replaces all of a table's
    if known := [role for role in roles if role in PATTERN_ROLES]:
        catalog.notes.append(f"data.pattern gives each file's {' and '.join(known)}")
    if others := [role for role in roles if role not in PATTERN_ROLES]:
        catalog.notes.append(f"only `eval --by` reads data.pattern's {' and '.join(others)}")
    if names := lacking.get("group"):
        images = counted(len(names), "image")
        log.warning(f"data.pattern finds no group for {images}: {some_of(names, 3)}.")
    if names := lacking.get("label"):
        doubt(
            f"{counted(len(names), 'image is', 'images are')} left out, as data.pattern finds no "
            f"label: {some_of(names, 3)}. Add any that are no samples to data.exclude."
        )
        catalog.leave_out(names, "data.pattern finds no label in its path")


def _with_role(item: Item, role: str, text: str) -> Item:
    """Return the image with `text` as its label, group or split, or else in a column so named."""
    if role not in PATTERN_ROLES:
        return item._replace(columns=(role, *item.columns), cells=(text, *item.cells))
    if role == "label":
        return item._replace(labels=(text,))
    if role == "group":  # as in a table, `P7` and `p7` are one group, and so are `7` and `007`
        return item._replace(group=plain_number(text.casefold()))
    if split := split_of_cell(text):
        return item._replace(split=split)
    raise UserError(
        f"data.pattern finds the split '{text}' in {item.name}, which is not train, val or test. "
        "For splits with other names, list their members in the files of data.lists."
    )
