"""Warns of images that are no samples: masks, and other versions of the same pictures."""

import os
import re
import shlex
import string
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import Catalog, Item, split_named_by
from capsctl.data.own.doubts import doubt
from capsctl.data.own.paths import pattern_gives
from capsctl.data.own.unused import UnusedTable, list_settings
from capsctl.errors import UserError

_MASK_WORD = re.compile(
    r"(?i)(?<![a-z])(masks?|seg|segs|segmentations?|segmented|gt|ground[-_ ]?truths?|labels?"
    r"|anno|annotations?|trimaps?|outlines?|contours?|manual|superpixels)(?![a-z])"
)
_IMAGE_WORD = re.compile(r"(?i)image|img|input|photo|picture|frame|original|raw|rgb|scan")
_FOR_MASKS = "masks are learned only by the preset segment (data.task=masks)"
_FEWEST_NAMES = 8  # that two folders must share
_PAIRS_COMPARED = 64


class _Twins(NamedTuple):
    """Two folders that hold the same names, and the rows of the images that pair up."""

    first: str
    second: str
    pairs: list[tuple[int, int]]
    names: list[str]


def refuse_class_of_masks(catalog: Catalog, unused: list[UnusedTable], config: DataConfig) -> None:
    """Refuse to tell images from their masks while lists that may hold the labels lie unused."""
    classes = catalog.classes()
    lists = [table for table in unused if table.split and table.mentions.has_other_columns]
    if config.exclude == () or not lists or len(classes) != 2:
        return
    if any(map(_MASK_WORD.search, classes)) and (masks := _masks_by_word(catalog.items, config)):
        raise UserError(
            f"The classes would be the folders {' and '.join(classes)}. {masks} To take the labels "
            f"from the lists, also set {list_settings(lists)}."
        )


def check_samples(catalog: Catalog, images: Tensor, config: DataConfig) -> None:
    """Warn of masks and other versions among the decoded `images` [N,C,H,W], with one message."""
    if config.exclude == () or not catalog.has_files:
        return
    items = catalog.items
    message = _masks_by_word(items, config, images)
    if message is None and not pattern_gives(config.pattern, "group"):
        message = _versions_in_folders(items, images, config) or _versions_by_ending(items, config)
    if message is not None:
        doubt(f"{message} If all are samples, set 'data.exclude=[]'.")


def _setting(glob: str, config: DataConfig) -> str:
    """Write the setting that adds a glob to `data.exclude`, quoted for YAML and for the shell."""
    globs = [*(config.exclude or ()), glob]
    listed = ", ".join(f'"{glob}"' for glob in globs)
    return shlex.quote(f"data.exclude={glob}" if len(globs) == 1 else f"data.exclude=[{listed}]")


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _masks_by_word(
    items: list[Item], config: DataConfig, images: Tensor | None = None
) -> str | None:
    """Describe the images that a word such as `mask` in their paths sets apart from the others."""
    rows_by_glob = defaultdict(set)
    for row, item in enumerate(items):
        *folders, base = item.name.split("/")
        for folder in filter(_MASK_WORD.search, folders):
            rows_by_glob[folder].add(row)
        if match := _MASK_WORD.search(base):
            before = base[match.start() - 1].strip(string.digits)  # a digit differs among the masks
            start = f"*{before}" if match.start() else ""
            rows_by_glob[f"{start}{match[0]}*"].add(row)
    for glob, rows in sorted(rows_by_glob.items(), key=lambda entry: -len(entry[1]))[:10]:
        masks = [items[row] for row in sorted(rows)]
        others = [item for row, item in enumerate(items) if row not in rows]
        if len(masks) < 3 or not others or not _have_partners(masks, others, glob):
            continue
        if images is None or not _is_ordinary_class(items, rows, images):
            return (
                f"{len(masks):,} of the {len(items):,} images look like masks, such as "
                f"{masks[0].name}, but are read as samples, and {_FOR_MASKS}. Leave them out "
                f"with {_setting(glob, config)}."
            )
    return None


def _is_ordinary_class(items: list[Item], rows: set[int], images: Tensor) -> bool:
    """Say whether these rows are a class, such as `manual` or `Mustang GT`, and not masks.

    Their names then match the other images' only as both are numbered, and they are about as
    detailed as those, where masks would be flat.
    """
    other_rows = [row for row in range(len(items)) if row not in rows]
    other_labels = {items[row].labels for row in other_rows}
    if any(items[row].labels in other_labels for row in rows):
        return False
    if any(_IMAGE_WORD.search(label) for labels in other_labels for label in labels):
        return False
    are_numbered = _are_counters([items[row].name for row in rows])
    return are_numbered and _detail(images, sorted(rows)) > 0.8 * _detail(images, other_rows)


def _detail(images: Tensor, rows: list[int]) -> float:
    """Measure the share of pixels that differ from their right neighbour, in some of these rows.

    The commonest value is left out as the background, so that the objects' size does not count.
    """
    sample = images[rows[:: max(1, len(rows) // _PAIRS_COMPARED)]]  # [n,C,H,W]
    differs = sample[..., 1:] != sample[..., :-1]
    in_object = sample[..., :-1] != sample[0].flatten().mode().values
    return float(differs[in_object].float().mean())


def _have_partners(masks: list[Item], others: list[Item], glob: str) -> bool:
    """Say whether most of the masks share their name, or its first number, with another image.

    Classes such as `mask` and `no_mask`, of people's faces, have the word on both sides.
    """
    word = _MASK_WORD.search(glob.replace("*", " "))[0].lower().rstrip("s")  # type: ignore[index]
    mask_labels = {item.labels for item in masks}
    shares_classes = any(item.labels in mask_labels for item in others)
    if not shares_classes and any(word in str(item.labels).lower() for item in others):
        return False

    def keys(item: Item) -> set[str]:
        stem = _MASK_WORD.sub("", _stem(item.name)).strip("-_. ")
        folders = [part for part in item.name.split("/")[:-1] if re.search(r"\d", part)]
        return {stem, *re.findall(r"\d+", stem)[:1], *folders[-1:]}

    known = {key for item in others for key in keys(item)}
    return len([item for item in masks if keys(item) & known]) >= 0.8 * len(masks)


def _versions_in_folders(items: list[Item], images: Tensor, config: DataConfig) -> str | None:
    """Describe two folders that hold the same names, unless those merely count the files."""
    for twins in _twin_folders(items):
        if _are_counters(twins.names) and not _look_alike(images, twins.pairs):
            continue
        first, second = (items[row].name for row in twins.pairs[0])
        keep_together = shlex.quote(r"data.pattern=(?P<group>[^/]+)\.\w+$")
        return (
            f"The folders {twins.first} and {twins.second} hold {len(twins.pairs):,} images of the "
            f"same names, such as {first} and {second}. If they are versions of one set, point "
            f"data.path at one of them. If one holds masks, leave it out, as with "
            f"{_setting(twins.second.rpartition('/')[2], config)}: {_FOR_MASKS}. If they show "
            f"the same subjects, keep those in one split with {keep_together}."
        )
    return None


def _twin_folders(items: list[Item]) -> Iterator[_Twins]:
    """Yield pairs of folders, side by side and no splits, in which most paths are the same."""
    inside: dict[str, dict[str, int]] = defaultdict(dict)  # each folder's rows, by their paths
    for row, item in enumerate(items):
        parts = item.name.rpartition(".")[0].split("/")
        for depth in range(1, len(parts)):
            inside["/".join(parts[:depth])]["/".join(parts[depth:])] = row
    holders: dict[tuple[str, str], str] = {}  # the first folder with a path, among its siblings
    compared = 0
    for folder, rows in sorted(inside.items(), key=lambda entry: entry[0].count("/")):
        parent, _, name = folder.rpartition("/")
        if len(rows) < _FEWEST_NAMES or split_named_by(name):
            continue
        siblings = Counter(holders.setdefault((parent, path), folder) for path in rows)
        del siblings[folder]
        for other, count in siblings.most_common(1):
            if count >= 0.8 * max(len(rows), len(inside[other])) and compared < 20:
                compared += 1
                names = [path for path in rows if path in inside[other]]
                yield _Twins(other, folder, [(inside[other][n], rows[n]) for n in names], names)


def _are_counters(paths: list[str]) -> bool:
    """Say whether names such as IMG_0001 merely number each folder's files at even steps."""
    numbers = defaultdict(list)
    for path in paths:
        if match := re.fullmatch(r"(.*?)(\d+)(\D*)", path):
            numbers[match[1], match[3]].append(int(match[2]))
    steps = Counter(b - a for row in numbers.values() for a, b in pairwise(sorted(row)))
    return max(steps.values(), default=0) >= len(paths) / 2


def _look_alike(images: Tensor, pairs: list[tuple[int, int]]) -> bool:
    """Say whether most pairs of images match each other better than they match the others."""
    rows = torch.tensor(pairs[:: max(1, len(pairs) // _PAIRS_COMPARED)])  # [P,2]
    grey = images[rows.flatten()].float().mean(1, keepdim=True)
    small = torch.nn.functional.adaptive_avg_pool2d(grey, 16).view(len(rows), 2, -1)  # [P,2,256]
    small = small - small.mean(0)  # what all of a folder's images share tells nothing
    small = torch.nn.functional.normalize(small - small.mean(2, keepdim=True), dim=2)
    likeness = (small[:, 0] @ small[:, 1].T).abs()  # [P,P]: an inverted image counts as alike
    is_best_match = likeness.argmax(1) == torch.arange(len(rows))
    return bool(is_best_match.float().mean() > 0.6)


def _versions_by_ending(items: list[Item], config: DataConfig) -> str | None:
    """Describe images that are named as others beside them, but for one ending or their suffix."""
    by_stem: dict[str, str] = {}
    endings = defaultdict(list)
    for item in sorted(items, key=lambda item: (len(item.name), item.name.endswith(".png"))):
        stem, suffix = os.path.splitext(item.name)  # noqa: PTH122 (pathlib is slower)
        if stem in by_stem:
            endings[f"*{suffix}"].append((item.name, by_stem[stem]))
        elif (cut := re.fullmatch(r"(.*)([-_. ][A-Za-z]+)", stem)) and cut[1] in by_stem:
            endings[f"*{cut[2]}.*"].append((item.name, by_stem[cut[1]]))
        by_stem.setdefault(stem, item.name)
    for glob, pairs in endings.items():
        if len(pairs) >= max(3, len(items) / 5):
            version, original = pairs[0]
            return (
                f"{len(pairs):,} images are named after another beside them, as {version} is "
                f"after {original}. If they are masks or other "
                f"versions, leave them out with {_setting(glob, config)}: {_FOR_MASKS}."
            )
    return None
