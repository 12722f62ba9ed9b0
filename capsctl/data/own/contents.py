"""Knowing images by their pixels: duplicates, and what a run has seen, wherever it lies now."""

import csv
import hashlib
import io
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from capsctl.data.own.catalog import Catalog
from capsctl.data.split import Split
from capsctl.errors import RunError, UserError, some_of
from capsctl.files import cache_folder, inert, write_text

log = logging.getLogger(__name__)

DROPPED = "dropped"  # in place of a split


def digest_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def digests_of(split: Split) -> Tensor:
    return torch.tensor(
        [digest_of(split.images[row].numpy().tobytes()) for row in split.rows.tolist()]
    )


def find_duplicates(
    catalog: Catalog, digests: Sequence[int], splits: dict[str, str]
) -> list[list[int]]:
    """The rows of each set of images that the network could not tell apart."""
    copies = defaultdict(list)
    for row, (item, digest) in enumerate(zip(catalog.items, digests, strict=True)):
        if item.name in splits:
            copies[digest].append(row)
    return [rows for rows in copies.values() if len(rows) > 1]


def handle_duplicates(
    catalog: Catalog, sets: list[list[int]], splits: dict[str, str], drop: bool
) -> str:
    """Warns, and to `drop`, changes `splits`. Gives a table of all of them as CSV."""
    if not sets:
        return ""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["set", "path", "split", "labels", "dropped"])
    leaks, conflicts, dropped = [], 0, 0
    for number, rows in enumerate(sets, start=1):
        items = [catalog.items[row] for row in rows]
        by_split = {splits[item.name]: item.name for item in items}
        leaks += [" = ".join(by_split.values())] * (len(by_split) > 1)
        conflicts += len({frozenset(item.labels) for item in items}) > 1
        training = [item.name for item in items if splits[item.name] == "train"]
        extra = training[len(training) == len(items) :] if drop else []
        for item in items:
            cells = [item.name, splits[item.name], "|".join(item.labels)]
            writer.writerow([number, *map(inert, cells), str(item.name in extra).lower()])
        splits |= dict.fromkeys(extra, DROPPED)
        dropped += len(extra)
    message = (
        f"{sum(map(len, sets)):,} images are duplicates, in {len(sets):,} sets of identical ones."
    )
    if leaks:
        message += f" {len(leaks):,} of the sets lie across splits: {some_of(leaks, 3)}."
    message += f" {conflicts:,} have different labels." * bool(conflicts)
    message += (
        f" {dropped:,} are dropped from training."
        if drop
        else " data.duplicates=drop drops them from training."
    )
    listing = (
        cache_folder()
        / "duplicates"
        / f"{digest_of(ascii(text.getvalue()).encode()) % 16**8:08x}.csv"
    )
    with suppress(UserError, RunError):  # a run keeps a copy of its own
        write_text(listing, text.getvalue())
        message += f" All are listed in {listing}"
    log.warning(message)
    return text.getvalue()


def record_contents(
    catalog: Catalog, digests: Sequence[int], splits: dict[str, Split], held_out: list[int]
) -> dict[str, Tensor]:
    """For a checkpoint: the digests of the "train" and "val" images, and of the "held_out"
    images with their labels."""
    rows = {name: split.rows.tolist() for name, split in splits.items()}
    seen = {name: [digests[row] for row in rows.get(name, [])] for name in ("train", "val")}
    seen["held_out"] = [_labelled(catalog, digests, row) for row in held_out]
    return {name: torch.tensor(values, dtype=torch.long) for name, values in seen.items()}


def _labelled(catalog: Catalog, digests: Sequence[int], row: int) -> int:
    return digest_of(ascii((digests[row], sorted(catalog.items[row].labels))).encode())


def warn_of_changes(
    catalog: Catalog, digests: Sequence[int], rows: list[int], recorded: Tensor
) -> None:
    known = set(recorded.tolist())
    if changed := [
        catalog.items[row].name for row in rows if _labelled(catalog, digests, row) not in known
    ]:
        log.warning(
            f"{len(changed):,} held-out images or their labels have changed since the run began, "
            f"so its figures may too: {some_of(changed, 3)}."
        )
