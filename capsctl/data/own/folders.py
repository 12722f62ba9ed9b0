"""A folder of classes or of splits, perhaps inside wrappers, or with tables for the labels.

A wrapper is a folder that only holds the data, as one that an archive unpacks to.
"""

import glob
import re
from collections import defaultdict
from pathlib import Path

from capsctl.config.data import ColumnsConfig, DataConfig
from capsctl.data.image_files import all_files, count_by_suffix
from capsctl.data.not_taken import refuse_by_name
from capsctl.data.own.catalog import (
    SPLIT_NAMES,
    Catalog,
    Item,
    UnfitKeyError,
    composed,
    split_named_by,
)
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.doubts import doubt
from capsctl.data.own.paths import EXCLUDED, is_excluded, pattern_gives
from capsctl.data.own.table import read_table
from capsctl.data.sample_files import sample_files
from capsctl.errors import UserError, some_of

Parts = tuple[str, ...]  # of a path below the data's folder

NO_IMAGE = "it is no image"
NO_LABEL = "it has no label"
_HOLDS_NO_LABELS = re.compile("readme|licen|submission|requirements|words|wnids", re.IGNORECASE)
# Of several tables, those with the likeliest kind of suffix are taken for the labels.
_LIKELIEST_SUFFIXES = ((".csv", ".tsv", ".xlsx"), set(TABLE_SUFFIXES) - {".txt"}, (".txt",))


def list_folder(folder: Path, config: DataConfig) -> Catalog:
    """List every image at any depth, as yet with no label or split. Other files are `skipped`."""
    catalog, samples = Catalog(folder, folder, []), sample_files(config)
    for name in all_files(folder):
        if is_excluded(name, config.exclude):
            catalog.skipped[name] = EXCLUDED
        elif samples.is_sample(folder, name):
            catalog.items.append(Item(name, ()))
        else:
            catalog.skipped[name] = NO_IMAGE
    if catalog.items:
        return catalog
    if EXCLUDED in catalog.skipped.values():
        raise UnfitKeyError("exclude", f"data.exclude leaves no image of {folder}.")
    refuse_by_name(folder, catalog.skipped)
    holds = f", only {count_by_suffix(list(catalog.skipped))}" if catalog.skipped else ""
    raise UserError(
        f"{folder} holds no images{holds}. "
        "Point data.path at the images' folder, a table or an NPZ. If each image is an NPY, NPZ, "
        "MAT or HDF5 file, set data.bands=all."
    )


def read_unlabelled(folder: Path, config: DataConfig) -> Catalog:
    """List every image with no label. Folders of splits are still splits."""
    catalog = list_folder(folder, config)
    if pattern_gives(config.pattern, "split") or config.resplit:
        return catalog
    images = [tuple(item.name.split("/")) for item in catalog.items]
    places = _split_folders(folder, images)
    for row, parts in enumerate(images):
        split = next((s for place, s in places.items() if _lies_in(parts, place)), None)
        catalog.items[row] = catalog.items[row]._replace(split=split)
    return catalog


def read_folders(folder: Path, config: DataConfig, as_released: bool = False) -> Catalog:
    """List the images with the labels and splits that their folders, or tables in those, give."""
    catalog = list_folder(folder, config)
    images = [tuple(item.name.split("/")) for item in catalog.items]
    reader = _FolderReader(catalog, config, as_released)
    places = _split_folders(folder, images)
    # Training first, as its classes tell a wrapper from a class in the other splits.
    for place in sorted(places, key=lambda place: places[place] != "train"):
        reader.read(place, places[place], [parts for parts in images if _lies_in(parts, place)])
    return reader.finish()


def _lies_in(parts: Parts, place: Parts) -> bool:
    return parts[: len(place)] == place


def _split_folders(folder: Path, images: list[Parts]) -> dict[Parts, str | None]:
    """Find the topmost folders that are splits. If there are none, return the whole, as `()`."""
    folders = dict.fromkeys(parts[:-1] for parts in images)
    for depth in range(max(map(len, folders))):
        level = dict.fromkeys(path[: depth + 1] for path in folders if len(path) > depth)
        named = {path: split for path in level if (split := split_named_by(path[-1]))}
        with_subfolders = {path[: depth + 1] for path in folders if len(path) > depth + 1}
        nested = with_subfolders & set(named)
        # A folder called "train" with images directly inside is a class, as among vehicles.
        has_exact_name = any(path[-1].lower() in SPLIT_NAMES for path in nested)
        has_train_and_more = "train" in named.values() and len(set(named.values())) > 1
        are_all_named = len(named) == len(level)
        if not (has_exact_name or (has_train_and_more and (nested or are_all_named))):
            continue
        parents = dict.fromkeys(path[:-1] for path in named)
        if len(parents) > 1 and nested:
            raise UserError(
                f"{folder} holds several data sets: {some_of('/'.join(p) for p in parents)}. "
                "Point data.path at one, or give data.pattern the groups label and split."
            )
        return dict(named)
    return {(): None}


def _keys_for_tables(config: DataConfig) -> list[str]:
    """Name the keys that are set and only apply to a table. `none` suits folders as well."""
    columns = config.columns.model_dump()
    keys = [f"columns.{role}" for role, name in columns.items() if name not in (None, "none")]
    return keys + [key for key in ("image_dir", "sheet") if getattr(config, key)]


class _FolderReader:
    """Labels the images of one split's folder after another, and then completes the catalog."""

    def __init__(self, catalog: Catalog, config: DataConfig, as_released: bool) -> None:
        self.catalog, self.config, self.as_released = catalog, config, as_released
        lists = {(catalog.folder / file).resolve() for file in config.lists.given().values()}
        self.tables = [  # those that may hold labels
            Path(name)
            for name, reason in catalog.skipped.items()
            if reason == NO_IMAGE
            and name.lower().endswith(TABLE_SUFFIXES)
            and not _HOLDS_NO_LABELS.search(Path(name).stem)
            and not (lists and (catalog.folder / name).resolve() in lists)
        ]
        self.items: dict[str, Item] = {}
        self.classes: set[str] = set()
        self.subfolders: dict[str, set[str]] = defaultdict(set)  # of each class
        self.split_folders: dict[str, list[str]] = defaultdict(list)

    def read(self, place: Parts, split: str | None, images: list[Parts]) -> None:
        """Label the `images` that lie in the folder `place`, which holds that split."""
        if split:
            self.split_folders[split].append("/".join(place) + "/")
        images, depth = self._inside_wrappers(images, len(place))
        in_folders = [parts for parts in images if len(parts) > depth + 1]
        inside = {parts[depth] for parts in in_folders}
        has_classes = len(inside) > 1 or bool(self.classes & set(map(composed, inside)))
        if _keys_for_tables(self.config) or not has_classes:
            tables = self._tables_for(images[0][:depth], place, split)
            if not tables and len(inside) == 1 and split is None:  # such as a lone train/
                tables = self._tables_for(in_folders[0][: depth + 1], place, split)
            if tables:
                self._read_tables(tables, split)
                return
        if not inside and len(place) > 1 and self._is_split_of_a_class(place):
            self._label_by_folder(images, len(place) - 2, split, with_subfolders=False)
        elif has_classes or (inside and not self.classes):
            self._label_by_folder(in_folders, depth, split)
            if depth > len(place) and not split:
                self.catalog.notes.append(f"under {'/'.join(images[0][:depth])}/")

    def _inside_wrappers(self, images: list[Parts], depth: int) -> tuple[list[Parts], int]:
        """Go down through lone folders that hold more folders. Return the images and the depth."""
        while len(inside := {parts[depth] for parts in images if len(parts) > depth + 1}) == 1:
            holds_folders = any(len(parts) > depth + 2 for parts in images)
            if not holds_folders or composed(*inside) in self.classes:
                break
            images = [parts for parts in images if len(parts) > depth + 1]
            depth += 1
        return images, depth

    def _is_split_of_a_class(self, place: Parts) -> bool:
        """Say whether a split's folder lies inside a class's, as cats/train/ beside dogs/train/."""
        above_classes = self.catalog.folder.joinpath(*place[:-2])
        return len(list(above_classes.glob(f"*/{glob.escape(place[-1])}"))) > 1

    def _label_by_folder(
        self, images: list[Parts], depth: int, split: str | None, with_subfolders: bool = True
    ) -> None:
        """Take each image's folder at `depth` for its class."""
        for parts in images:
            label, group = composed(parts[depth]), None
            self.classes.add(label)
            if with_subfolders and len(parts) > depth + 2:
                subfolder = composed(parts[depth + 1])
                self.subfolders[label].add(subfolder)
                if self.config.subfolders == "classes":
                    label = f"{label}/{subfolder}"
                elif self.config.subfolders == "groups":
                    group = subfolder
            name = "/".join(parts)
            self.items[name] = Item(name, (label,), split, group)

    def _tables_for(self, innermost: Parts, place: Parts, split: str | None) -> list[Path]:
        """Find the tables from `place` down to `innermost`, or beside it and named `split`."""
        on_the_way = {innermost[:depth] for depth in range(len(place), len(innermost) + 1)}

        def is_beside(table: Path) -> bool:
            is_named = split is not None and split_named_by(table.stem) == split
            return is_named and table.parent.parts == place[:-1]

        found = [t for t in self.tables if t.parent.parts in on_the_way or is_beside(t)]
        for suffixes in _LIKELIEST_SUFFIXES:
            if likeliest := [table for table in found if table.suffix.lower() in suffixes]:
                return likeliest
        return []

    def _read_tables(self, tables: list[Path], split: str | None) -> None:
        """Read the one table of a split, or outside the splits' folders, a table for each split."""
        if len(tables) == 1:
            self._read_table(tables[0], split)
            return
        named = [split_named_by(table.stem) for table in tables]
        if split or None in named:
            raise UserError(
                f"{self.catalog.source} has several tables: {some_of(tables)}. "
                "Point data.path at the one with the labels, and data.lists at lists of splits."
            )
        for table, own_split in zip(tables, named, strict=True):
            self._read_table(table, own_split)

    def _read_table(self, name: Path, split: str | None) -> None:
        """Label images by one table. A test table that cannot be read only gets a warning."""
        config, catalog = self.config, self.catalog
        path = catalog.folder / name
        if name.name == "val_annotations.txt":  # Tiny-ImageNet: a file, its class and a box
            config = config.model_copy(update={"columns": ColumnsConfig(label="2")})
        try:
            table = read_table(path, config, as_released=self.as_released)
        except UserError as error:
            if split != "test":
                raise
            doubt(f"The test images are left out, as {name} gives them no labels.", str(error))
            return
        if not table.has_files:
            raise UserError(f"{path} holds images itself. Point data.path at it.")
        table.move_to(catalog.folder)
        for item in table.items:
            # A table in the training folder may cut that further, as into train and val.
            if split not in (None, "train") or not item.split:
                item = item._replace(split=split)
            if not self.items.setdefault(item.name, item).agrees_with(item):
                raise UserError(f"{path} contradicts another table about {item.name}.")
        self.classes |= {label for item in table.items for label in item.labels}
        table.notes = [note.replace(name.name, name.as_posix(), 1) for note in table.notes]
        catalog.take_notes_of(table)

    def finish(self) -> Catalog:
        """Put the labelled images into the catalog, in the folder's order, and skip the others."""
        catalog = self.catalog
        if not self.items:
            raise UserError(self._explain_no_labels())
        if not catalog.tables and (keys := _keys_for_tables(self.config)):
            raise UnfitKeyError(
                keys[0],
                "data.columns, data.sheet and data.image_dir are for tables, and "
                f"{catalog.folder} has none. To read one that lies deeper, give it as data.path.",
            )
        order = {item.name: number for number, item in enumerate(catalog.items)}
        catalog.items = sorted(self.items.values(), key=lambda i: order.get(i.name, len(order)))
        catalog.skipped |= {name: NO_LABEL for name in order if name not in self.items}

        layout = [] if catalog.tables else ["a folder for each class"]
        used = {item.split for item in catalog.items}
        layout += [f"{s} in {some_of(at)}" for s, at in self.split_folders.items() if s in used]
        if layout:
            catalog.notes.insert(0, "; ".join(layout))
        self._warn_of_subfolders()
        return catalog

    def _explain_no_labels(self) -> str:
        """Word the refusal of a folder without labels, with each way to give them."""
        places = [place for places in self.split_folders.values() for place in places]
        message = f"The images in {self.catalog.folder} have no labels."
        if places:
            message = (
                f"The images in {some_of(places)} have no labels: those are names of splits, not "
                "of classes."
            )
        tables = f" (perhaps {some_of(self.tables, 3)})" if self.tables else ""
        return (
            f"{message} Put them in one folder for each class, or give data.path a table of path "
            f"and label{tables}. If names such as {self.catalog.items[0].name} hold the label, "
            r"set data.pattern, as in 'data.pattern=(?P<label>[^/]+)_\d+\.' for cat_12.jpg."
        )

    def _warn_of_subfolders(self) -> None:
        """Warn that folders inside a class were merged, unless a key says what they are."""
        nested = [label for label, inside in self.subfolders.items() if len(inside) > 1]
        if nested and self.config.subfolders is None and self.config.pattern is None:
            doubt(
                f"The folders inside {some_of(nested, 3)} (such as "
                f"{min(self.subfolders[nested[0]])}) are merged into those classes. Set "
                "data.subfolders=classes if each is a class, groups if each is a patient or the "
                "like, or merge."
            )
