"""Copies among the user's images: warning of them, listing them, and dropping them.

A copy of a test image among the training images makes the score too good. Copies within the test
set make its interval too narrow, as they are counted as independent images.
"""

import csv
import hashlib
import io
import json
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from capsctl.config.data import DataConfig
from capsctl.data.own.cache import Decoded
from capsctl.data.own.catalog import Catalog, Item
from capsctl.data.own.contents import DROPPED
from capsctl.data.own.doubts import doubt
from capsctl.data.own.look_alikes import Pair, find_look_alikes
from capsctl.data.spec import DataSpec
from capsctl.errors import RunError, UserError, counted, some_of
from capsctl.files import cache_folder, inert, write_json, write_text

log = logging.getLogger(__name__)

_KEPT_FIRST = ("test", "val", "train")
_FEWEST_CACHED = 2000  # images; fewer are searched in a moment
_SEARCH_VERSION = 1  # raise it when `find_look_alikes` comes to find other pairs


def handle_duplicates(
    catalog: Catalog, decoded: Decoded, splits: dict[str, str], config: DataConfig, spec: DataSpec
) -> str:
    """Warn of copies, and give a table of them as CSV.

    `splits` has each image's split by its name. `data.duplicates=drop` marks copies there as
    `DROPPED`.
    """
    rows = [row for row, item in enumerate(catalog.items) if splits.get(item.name) in _KEPT_FIRST]
    copies = _gather_identical(decoded.digests, rows)
    if spec.reader >= 3:
        copies = _join_look_alikes(copies, catalog, decoded)
        choose_dropped = _all_but_one
    else:  # a lone checkpoint of an earlier format must come to the split that its run had
        choose_dropped = _training_copies
    alike = "identical, or only resized, compressed again or mirrored"
    return _handle(
        catalog, copies, splits, choose_dropped if config.duplicates == "drop" else None, alike
    )


def handle_identical(
    catalog: Catalog, digests: list[int], splits: dict[str, str], config: DataConfig
) -> str:
    """Do as `handle_duplicates` does for samples that are no pictures, by their `digests` alone."""
    rows = [row for row, item in enumerate(catalog.items) if splits.get(item.name) in _KEPT_FIRST]
    choose_dropped = _all_but_one if config.duplicates == "drop" else None
    return _handle(catalog, _gather_identical(digests, rows), splits, choose_dropped, "identical")


def _handle(
    catalog: Catalog,
    copies: list[list[int]],
    splits: dict[str, str],
    choose_dropped: Callable[[list[Item], dict[str, str]], list[str]] | None,
    alike: str,
) -> str:
    """Warn of these sets of rows, drop some if asked, and give the table."""
    sets = [[catalog.items[row] for row in members] for members in copies if len(members) > 1]
    if not sets:
        return ""
    dropped: set[str] = set()
    if choose_dropped is not None:
        dropped = {name for items in sets for name in choose_dropped(items, splits)}
    table = _as_csv(sets, splits, dropped)
    _warn(sets, splits, dropped, table, alike)
    splits |= dict.fromkeys(dropped, DROPPED)
    return table


def _gather_identical(digests: list[int], rows: list[int]) -> list[list[int]]:
    """Gather the rows whose images have the same pixels at the network's size."""
    copies = defaultdict(list)
    for row in rows:
        copies[digests[row]].append(row)
    return list(copies.values())


def _join_look_alikes(
    identical: list[list[int]], catalog: Catalog, decoded: Decoded
) -> list[list[int]]:
    """Join the sets of identical images that show one picture.

    The image with the most copies gathers them first. Copies of those copies do not follow, or all
    the frames of a slow film would become one set.
    """
    remaining = {members[0]: members for members in identical}
    alike = defaultdict(list)
    for first, second, is_mirrored in _look_alikes(decoded, list(remaining)):
        has_same_labels = set(catalog.items[first].labels) == set(catalog.items[second].labels)
        if has_same_labels or not is_mirrored:  # a b is no copy of a d
            alike[first].append(second)
            alike[second].append(first)
    joined = []
    for row in sorted(alike, key=lambda row: (-len(alike[row]), row)):
        if row in remaining:
            members = [copy for other in (row, *alike[row]) for copy in remaining.pop(other, [])]
            joined.append(sorted(members))
    return sorted([*joined, *remaining.values()])


def _look_alikes(decoded: Decoded, rows: list[int]) -> list[Pair]:
    """Search these rows, and keep a large set's result in the cache for a sweep's other runs."""
    if len(rows) < _FEWEST_CACHED:
        return find_look_alikes(decoded.images.numpy(), rows)
    facts = _SEARCH_VERSION, decoded.images.shape, rows, decoded.digests
    file = _cache_file(repr(facts), ".json")
    with suppress(OSError, ValueError, TypeError):
        return [Pair(*pair) for pair in json.loads(file.read_bytes())]
    pairs = find_look_alikes(decoded.images.numpy(), rows)
    with suppress(UserError, RunError):
        write_json(file, pairs)
    return pairs


def _cache_file(identity: str, suffix: str) -> Path:
    name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
    return cache_folder() / "duplicates" / (name + suffix)


def _all_but_one(items: list[Item], splits: dict[str, str]) -> list[str]:
    """Name the copies to drop. The one that stays is a test image, or else a validation image."""
    kept = min(items, key=lambda item: _KEPT_FIRST.index(splits[item.name]))
    return [item.name for item in items if item is not kept]


def _training_copies(items: list[Item], splits: dict[str, str]) -> list[str]:
    """Name the copies that formats 1 and 2 dropped, which were never held-out images."""
    training = [item.name for item in items if splits[item.name] == "train"]
    if len(training) == len(items):  # every copy is a training image, so keep one
        return training[1:]
    return training


def _as_csv(sets: list[list[Item]], splits: dict[str, str], dropped: set[str]) -> str:
    """Write the sets of duplicates as a table, with a row for each image."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["set", "path", "split", "labels", "dropped"])
    for number, items in enumerate(sets, start=1):
        for item in items:
            cells = [item.name, splits[item.name], "|".join(item.labels)]
            writer.writerow([number, *map(inert, cells), str(item.name in dropped).lower()])
    return text.getvalue()


def _warn(
    sets: list[list[Item]], splits: dict[str, str], dropped: set[str], table: str, alike: str
) -> None:
    """Say how many copies there are, and keep a doubt if they bear on the test score."""
    sentences = [
        f"{sum(map(len, sets)):,} images are duplicates, in {counted(len(sets), 'set')} of ones "
        f"that are {alike}."
    ]
    one_of_each_split = [{splits[item.name]: item.name for item in items} for items in sets]
    if leaks := [" = ".join(names.values()) for names in one_of_each_split if len(names) > 1]:
        sets_lie = counted(len(leaks), "of the sets lies", "of the sets lie")
        sentences.append(f"{sets_lie} across splits: {some_of(leaks, 3)}.")
    if conflicts := [items for items in sets if len({frozenset(i.labels) for i in items}) > 1]:
        sentences.append(f"{counted(len(conflicts), 'has', 'have')} different labels.")
    if dropped:
        sentences.append(f"{counted(len(dropped), 'copy is', 'copies are')} dropped.")
    else:
        sentences.append("data.duplicates=drop keeps one image of each set.")
    repeats_test_images = any([splits[i.name] for i in items].count("test") > 1 for items in sets)
    if (leaks or repeats_test_images) and not dropped:
        doubt(" ".join(sentences), aside=_save_listing(table))
    else:
        log.warning(" ".join([*sentences, _save_listing(table)]).rstrip())


def _save_listing(table: str) -> str:
    """Write the table into the cache folder, and say where. A run keeps a copy of its own."""
    listing = _cache_file(table, ".csv")
    try:
        write_text(listing, table)
    except (UserError, RunError):
        return ""
    return f"All are listed in {listing}"
