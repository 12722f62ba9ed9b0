"""Knowing by their pixels the images that a run has seen, wherever their files lie now."""

import hashlib
import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from capsctl.data.own.catalog import Catalog
from capsctl.data.split import Split
from capsctl.errors import some_of

log = logging.getLogger(__name__)

DROPPED = "dropped"  # stands in place of the split of a duplicate that is left out


def digest_of(content: bytes) -> int:
    """Hash bytes into a signed 64-bit number, which a tensor in a checkpoint can hold."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def digests_of(split: Split) -> Tensor:
    """Hash the stored pixels of each of a split's images."""
    return torch.tensor(
        [digest_of(split.images[row].numpy().tobytes()) for row in split.rows.tolist()]
    )


def record_contents(
    catalog: Catalog, digests: Sequence[int], splits: dict[str, Split], held_out: list[int]
) -> dict[str, Tensor]:
    """Give what a checkpoint keeps to know its images again.

    "train" and "val" have the digests of those images. "held_out" has digests of the validation
    and test images together with their labels.
    """
    record = {}
    for name in ("train", "val"):
        rows = splits[name].rows.tolist() if name in splits else []
        record[name] = [digests[row] for row in rows]
    record["held_out"] = [_digest_with_labels(catalog, digests, row) for row in held_out]
    return {name: torch.tensor(values, dtype=torch.long) for name, values in record.items()}


def _digest_with_labels(catalog: Catalog, digests: Sequence[int], row: int) -> int:
    return digest_of(ascii((digests[row], sorted(catalog.items[row].labels))).encode())


def warn_of_changes(
    catalog: Catalog, digests: Sequence[int], rows: list[int], recorded: Tensor
) -> None:
    """Name the held-out images whose pixels or labels are not those that the run recorded."""
    known = set(recorded.tolist())
    changed = [
        catalog.items[row].name
        for row in rows
        if _digest_with_labels(catalog, digests, row) not in known
    ]
    if changed:
        log.warning(
            f"{len(changed):,} held-out images or their labels have changed since the run began, "
            f"so its figures may too: {some_of(changed, 3)}."
        )
