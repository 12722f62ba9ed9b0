"""A list of images with their masks, whether they came in folders, a table or arrays."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsctl.config.data import ColumnsConfig, DataConfig
from capsctl.data.image_files import all_files
from capsctl.data.image_readers import Embedded, Source
from capsctl.data.masks.pairing import find_masks, pair_up, relative_folder, split_of
from capsctl.data.masks.volumes import NIFTI_SUFFIXES
from capsctl.data.own.catalog import SPLIT_NAMES, Catalog, Item, stamp_files
from capsctl.data.own.cells import TABLE_SUFFIXES, read_cells
from capsctl.data.own.columns import bare
from capsctl.data.own.doubts import doubt, keeping_doubts
from capsctl.data.own.finder import Finder
from capsctl.data.own.npz import array_catalog, arrays_in, holds_arrays
from capsctl.data.own.paths import EXCLUDED, is_excluded
from capsctl.data.own.reading import apply_keys
from capsctl.data.own.records import holds_images_in_parquet
from capsctl.data.own.table import read_table
from capsctl.data.readers.values import Values
from capsctl.data.sample_files import sample_files
from capsctl.errors import UserError, some_of

_COLUMN_ENDING = r"(path|file|filename|name|id)?s?"
_MASK_COLUMN = re.compile(rf"(mask|label|segmentation|seg|annotation|gt|target){_COLUMN_ENDING}")
_IMAGE_COLUMN = re.compile(rf"(image|img|volume|scan){_COLUMN_ENDING}|path|file(path|name)?")


@dataclass
class Pairs:
    """A catalog of images, and the mask of each by the image's name."""

    catalog: Catalog
    masks: dict[str, Source]

    def mask(self, row: int) -> Source:
        return self.masks[self.catalog.items[row].name]

    def places(self, row: int) -> tuple[str, str]:
        """Name an image and its mask for a message."""
        image, mask = self.catalog.place(self.catalog.items[row].name), self.mask(row)
        return image, str(mask) if isinstance(mask, Path) else f"the mask of {image}"

    def stamp(self) -> str:
        """Give a digest that changes whenever a file does, or "" if the data lies in none."""
        files = [str(mask) for mask in self.masks.values() if isinstance(mask, Path)]
        images = self.catalog.stamp()
        return images and f"{images} {stamp_files('', files)}"


def read_pairs(path: Path, config: DataConfig) -> Pairs:
    """List the images and masks of a folder, a table or an NPZ, with their splits and groups."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Point data.path at a folder, a table or an NPZ.")
    doubts: list[str] = []
    with keeping_doubts(doubts):
        if path.is_dir() and not holds_images_in_parquet(path):
            pairs = _from_folder(path, config)
        elif holds_arrays(path, config):
            pairs = pairs_in_arrays(arrays_in(path, config), path, config)
        elif path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES:
            pairs = _from_table(path, config)
        else:
            raise UserError(f"{path} is not a folder, a table or an NPZ of images and masks.")
        apply_keys(pairs.catalog, config, labelled=False)
    pairs.catalog.doubts += doubts
    return pairs


def is_sample(folder: Path, name: str, config: DataConfig) -> bool:
    """Say whether a file is an image or a volume."""
    return name.lower().endswith(NIFTI_SUFFIXES) or sample_files(config).is_sample(folder, name)


def _from_folder(folder: Path, config: DataConfig) -> Pairs:
    """Pair the images and masks below a folder by their paths."""
    files = list(all_files(folder))
    if config.masks.folder:
        elsewhere = relative_folder(config.masks.folder, folder)
        if elsewhere.startswith("..") and (folder / elsewhere).is_dir():
            files += [f"{elsewhere}/{name}" for name in all_files(folder / elsewhere)]
    catalog = Catalog(folder, folder, [])
    for name in files:
        if is_excluded(name, config.exclude):
            catalog.skipped[name] = EXCLUDED
        elif not is_sample(folder, name, config):
            catalog.skipped[name] = "it is no image or volume"
    names = [name for name in files if name not in catalog.skipped]
    masks, note = find_masks(names, folder, config.masks)
    images = sorted(set(names) - set(masks))
    if not masks or not images:
        raise UserError(
            f"{folder} has no {'images beside its masks' if masks else 'masks'} that capsctl can "
            f"tell by name. Its files are {some_of(files, 4) or 'none'}. Put them in images/ and "
            "masks/, set data.masks.folder or data.masks.suffix (such as _mask, or .png), or "
            "point data.path at a table of the pairs."
        )
    tables = [n for n in files if n.lower().endswith((".csv", ".tsv", ".xlsx")) and "/" not in n]
    if unread := [name for name in tables if catalog.skipped[name] != EXCLUDED]:
        doubt(
            f"{some_of(unread, 3)} is not read. If it gives splits or patients, point data.path "
            "at it. If not, add it to data.exclude."
        )
    excluded = [name for name, why in catalog.skipped.items() if why == EXCLUDED]
    paired = pair_up(images, masks, config.masks, excluded)
    catalog.items = [Item(name, (), split_of(name)) for name in images]
    catalog.notes.append(note)
    return Pairs(catalog, {image: folder / mask for image, mask in paired.items()})


def _from_table(path: Path, config: DataConfig) -> Pairs:
    """Read a table as one of labels, in which each label is the name of a mask."""
    catalog = read_table(path, _with_columns(path, config))
    inside = getattr(catalog, "files", {})  # the images that a Parquet file holds
    samples = sample_files(config)
    finders = [Finder(at, path, config.exclude, samples) for at in (catalog.folder, path.parent)]
    if config.masks.folder:
        finders = [Finder(path.parent / config.masks.folder, path, samples=samples)]
    masks: dict[str, Source] = {}
    lacking = []
    for item in catalog.items:
        cell = item.labels[0] if item.labels else ""
        if cell in inside:
            masks[item.name] = Embedded(catalog.place(cell), inside[cell])
        elif len(files := _files_named(cell, finders, catalog.folder / item.name)) == 1:
            masks[item.name] = files[0]
        elif not is_excluded(item.name, config.exclude):
            lacking.append(f"{catalog.row_of(item)} names '{cell}'")
    if lacking:
        raise UserError(
            f"{len(lacking):,} images of {path} have no mask, as their cell names no one file: "
            f"{some_of(lacking, 10)}. Mend the cells, or set data.masks.folder."
        )
    catalog.items = [item._replace(labels=()) for item in catalog.items]
    return Pairs(catalog, masks)


def _files_named(cell: str, finders: list[Finder], image: Path) -> list[Path]:
    """Give the files other than `image` that a cell may name, by the first finder that has any."""
    for finder in finders if cell else ():
        files = [finder.folder / name for name in finder.matches(cell)]
        if others := [file for file in files if file.resolve() != image.resolve()]:
            return others
    return []


def _header_of(path: Path, config: DataConfig) -> tuple[list[str], list[str], list[str]]:
    """Give a table's columns, then those that may name the images, and those of the masks."""
    given = config.columns
    names = {bare(name) for name in (given.path, given.label) if isinstance(name, str)}

    def is_header(cells: list[str]) -> bool:
        return any(
            name in names or _MASK_COLUMN.fullmatch(name) or _IMAGE_COLUMN.fullmatch(name)
            for name in map(bare, cells)
        )

    def is_data(cells: list[str]) -> bool:
        return any("." in cell and is_sample(path.parent, cell, config) for cell in cells)

    table = read_cells(path, is_header, is_data, config.sheet)
    if not table.has_header:
        return table.header, table.header[:1], table.header[1:]
    masks = [name for name in table.header if _MASK_COLUMN.fullmatch(bare(name))]
    masks = [name for name in masks if not bare(name).startswith(("label", "target"))] or masks
    images = [name for name in table.header if _IMAGE_COLUMN.fullmatch(bare(name))]
    images.sort(key=lambda name: bare(name).endswith("id"))
    return table.header, images, masks


def _with_columns(path: Path, config: DataConfig) -> DataConfig:
    """Name the columns of the images and of the masks, as both hold the names of pictures."""
    given, (header, images, masks) = config.columns, _header_of(path, config)
    if not isinstance(given.label, str) and len(masks) != 1:
        raise UserError(
            f"{path} has the columns {some_of(header, 20)}. Set data.columns.label to the one "
            "that names the masks."
        )
    label = given.label if isinstance(given.label, str) else masks[0]
    found = {"path": given.path or next(iter(images), None), "label": label}
    return config.model_copy(update={"task": None, "columns": given.model_copy(update=found)})


def with_image_column(path: Path, config: DataConfig) -> DataConfig:
    """Name only the column of the images, in a table whose masks are not needed."""
    header, images, _ = _header_of(path, config)
    column = config.columns.path if config.columns.path in header else next(iter(images), None)
    return config.model_copy(update={"task": None, "columns": ColumnsConfig(path=column)})


def pairs_in_arrays(arrays: dict[str, np.ndarray], path: Path, config: DataConfig) -> Pairs:
    """Pair arrays of images with those of masks, [N,H,W] or [N,H,W,C], which are named alike."""
    catalog = array_catalog(arrays, path, labelled=False, config=config)
    masks: dict[str, Source] = {}
    used = {"classes", "class_names"}
    for key in dict.fromkeys(item.name.partition("[")[0] for item in catalog.items):
        names = [key.replace("images", word) for word in ("masks", "labels")]
        if key.startswith("x"):
            names = [f"y{key[1:]}"]
        name = next((name for name in names if name in arrays), None)
        if name is None:
            raise UserError(f"{path} has '{key}' but no '{names[0]}'. Add them.")
        array = arrays[name]
        if array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] not in (1, 3):
            array = np.moveaxis(array, 1, -1)
        is_fit = array.ndim in (3, 4) and array.dtype.kind in "buif"
        if not is_fit or len(array) != len(arrays[key]):
            raise UserError(
                f"{path}: '{name}' is {array.dtype} {list(array.shape)}, and should be "
                f"{len(arrays[key]):,} masks of numbers [N,H,W] or of colours [N,H,W,3]."
            )
        masks |= {f"{key}[{row}]": Values(np.atleast_3d(mask)) for row, mask in enumerate(array)}
        used |= {key, name}
    groups = [
        "groups",
        *(f"{w}_groups" for w in SPLIT_NAMES),
        *(f"groups_{w}" for w in SPLIT_NAMES),
    ]
    if ignored := [name for name in arrays if name not in used and name not in groups]:
        doubt(f"{path.name}: the arrays {some_of(ignored)} are ignored.")
    listed = arrays.get("classes", arrays.get("class_names", np.empty(0)))
    catalog.class_names = listed.astype(str).ravel().tolist()
    catalog.notes = [f"the arrays {some_of((name for name in arrays if name in used), 12)}"]
    return Pairs(catalog, masks)
