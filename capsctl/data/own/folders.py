"""Class folders, with or without train/, val/ and test/ above them."""

import logging
from pathlib import Path

from capsctl.data.images import SUFFIXES, image_files
from capsctl.data.own.catalog import SPLIT_NAMES, Catalog, Item
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)


def read_folders(folder: Path) -> Catalog:
    paths = [name.split("/") for name in image_files(folder)]
    if not paths:
        raise UserError(f"{folder} holds no images ({', '.join(SUFFIXES)}). Check data.path.")
    # A folder called "train" with images directly inside is a class, as among vehicles.
    has_splits = any(len(parts) > 2 and parts[0].lower() in SPLIT_NAMES for parts in paths)
    items, outside = [], []
    for parts in paths:
        name = "/".join(parts)
        if not has_splits and len(parts) > 1:
            items.append(Item(name, parts[0]))
        elif has_splits and len(parts) > 2 and parts[0].lower() in SPLIT_NAMES:
            items.append(Item(name, parts[1], SPLIT_NAMES[parts[0].lower()]))
        else:
            outside.append(name)
    if not items:
        raise UserError(
            f"The images in {folder} have no labels. Put them in one folder for each class, "
            "or give data.path a CSV file of path and label."
        )
    if outside:
        log.warning(f"Left out, as they are in no class folder: {some_of(outside)}.")
    return Catalog(folder, folder, items)
