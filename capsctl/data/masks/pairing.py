"""Telling a folder's masks from its images by their paths, and pairing the two."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from capsctl.config.masks import MasksConfig
from capsctl.data.masks.volumes import stem_of
from capsctl.data.own.catalog import composed, split_named_by, words_of
from capsctl.data.own.doubts import doubt
from capsctl.errors import UserError, some_of

_MASK = (
    r"masks?|labels?|segmentations?|segs?|gt|ground[-_ ]?truths?|annotations?|annot|anno|trimaps?"
    r"|manual\d?"
)
_IMAGE = r"images?|imgs?|volumes?|scans?|raw"
_MASK_FOLDER = re.compile(rf"(?i)(?<![a-z])(train|val|test)?({_MASK})(?![a-z])")
_IMAGE_FOLDER = re.compile(rf"(?i)(?<![a-z])({_IMAGE})(?![a-z])")
_MASK_IN_NAME = re.compile(rf"(?i)[-_. ]?(?<![a-z])({_MASK})(?![a-z])[-_. ]?")
# nnU-Net ends an image's name with the number of its channel.
_IMAGE_IN_NAME = re.compile(rf"(?i)[-_. ]?(?<![a-z])({_IMAGE})(?![a-z])[-_. ]?|_0000$")


def find_masks(names: list[str], folder: Path, config: MasksConfig) -> tuple[list[str], str]:
    """Pick the masks among a folder's files, and say by what. There may be none."""
    if not config.folder and not config.suffix:
        if masks := [name for name in names if _lies_in_folder_of_masks(name)]:
            return masks, f"masks in folders of their own, such as {masks[0]}"
        masks = [name for name in names if _MASK_IN_NAME.search(stem_of(name))]
        return masks, f"masks beside their images, such as {some_of(masks[:1])}"
    masks = names
    if config.folder:
        inside = f"/{composed(relative_folder(config.folder, folder))}/"
        masks = [name for name in masks if inside in f"/{composed(name)}"]
    if config.suffix:
        masks = [name for name in masks if _has_suffix(name, config.suffix)]
    return masks, f"masks as data.masks says, such as {some_of(masks[:1])}"


def relative_folder(given: str, folder: Path) -> str:
    """Write `data.masks.folder` as a path from the data's folder, if it is an absolute one."""
    return Path(os.path.relpath(given, folder) if Path(given).is_absolute() else given).as_posix()


def _lies_in_folder_of_masks(name: str) -> bool:
    """Judge by the innermost folder whose name speaks of images or of masks."""
    for folder in reversed(name.split("/")[:-1]):
        words = " ".join(words_of(folder))
        if _MASK_FOLDER.search(words) and not re.match(r"seg (train|val|test)", words):
            return True
        if _IMAGE_FOLDER.search(words):
            return False
    return False


def _has_suffix(name: str, suffix: str) -> bool:
    return name.endswith(suffix) or stem_of(name).endswith(suffix)


def pair_up(
    images: list[str], masks: list[str], config: MasksConfig, excluded: list[str]
) -> dict[str, str]:
    """Give each image's mask. An image with none, or with several, is an error.

    A mask without an image is warned of, unless its image is among the `excluded` files.
    """

    def whole(name: str) -> str:
        if config.suffix and _has_suffix(name, config.suffix):
            cut = name.removesuffix(config.suffix)
            name = Path(cut).name if cut != name else stem_of(name).removesuffix(config.suffix)
            return composed(name).casefold()
        return composed(stem_of(name)).casefold()

    def without_words(name: str) -> str:
        return _IMAGE_IN_NAME.sub("", _MASK_IN_NAME.sub("", whole(name)))

    def numbers(name: str) -> str:
        found = re.findall(r"\d+", without_words(name))
        return "-".join(str(int(number)) for number in found) or whole(name)

    # A looser way to compare names is tried only if the stricter ones pair less than half.
    attempts = []
    for key in (whole, without_words, numbers):
        attempts.append(_candidates(images, masks, key))
        if _paired(attempts[-1]) > min(len(images), len(masks)) / 2:
            break
    found = max(attempts, key=_paired)

    if lacking := [image for image in images if not found[image]]:
        raise UserError(
            f"{len(lacking):,} of the {len(images):,} images have no mask: {some_of(lacking, 10)}. "
            f"The masks are like {masks[0]}. Add theirs, or leave them out with data.exclude."
        )
    if several := [image for image in images if len(found[image]) > 1]:
        raise UserError(
            f"{len(several):,} images have several masks: {several[0]} has "
            f"{some_of(found[several[0]], 4)}. Choose with data.masks.folder or data.masks.suffix, "
            "or merge them into one."
        )
    owners = defaultdict(list)
    for image in images:
        owners[found[image][0]].append(image)
    if shared := [mask for mask, its_images in owners.items() if len(its_images) > 1]:
        raise UserError(
            f"{len(shared):,} masks fit several images: {shared[0]} fits "
            f"{some_of(owners[shared[0]], 4)}. Leave out those that are no samples with "
            "data.exclude, or list the pairs in a table."
        )
    gone = set(map(without_words, excluded))
    if unused := [mask for mask in masks if mask not in owners and without_words(mask) not in gone]:
        doubt(
            f"{len(unused):,} masks fit no image, and are left out: {some_of(unused, 5)}. If that "
            "is right, add them to data.exclude."
        )
    return {image: found[image][0] for image in images}


def _paired(found: dict[str, list[str]]) -> int:
    """Count the images that have a mask."""
    return len([masks for masks in found.values() if masks])


def _candidates(
    images: list[str], masks: list[str], key: Callable[[str], str]
) -> dict[str, list[str]]:
    """List each image's masks: those of its name, and if that is not enough, of its folders."""
    masks_named, images_named = defaultdict(list), defaultdict(list)
    for mask in masks:
        masks_named[key(mask)].append(mask)
    for image in images:
        images_named[key(image)].append(image)
    found: dict[str, list[str]] = {image: [] for image in images}
    for name, namesakes in images_named.items():
        by_place = defaultdict(list)
        for image in namesakes:
            by_place[_place(image)].append(image)
        for mask in masks_named[name]:
            owners = by_place.get(_place(mask)) or _nearest(mask, namesakes)
            for image in owners:
                found[image].append(mask)
    return found


def _place(name: str) -> frozenset[str]:
    """Give the words and numbers of a file's folders, less those for images and for masks."""
    words = (
        re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]", f) for f in name.split("/")[:-1]
    )
    text = " ".join(word.casefold() for folder in words for word in folder)
    return frozenset(_IMAGE_FOLDER.sub("", _MASK_FOLDER.sub(r"\1", text)).split())


def _nearest(mask: str, images: list[str]) -> list[str]:
    """Give the images, of no other split, whose folders share the most words with the mask's."""
    split = split_of(mask)
    possible = [image for image in images if not split or split_of(image) in (split, None)]
    shared = {image: len(_place(image) & _place(mask)) for image in possible}
    most = max(shared.values(), default=0)
    return [image for image in possible if shared[image] == most]


def split_of(name: str) -> str | None:
    """Give the split that the innermost of a file's folders names, if any does."""
    folders = reversed(name.split("/")[:-1])
    return next(filter(None, map(split_named_by, folders)), None)
