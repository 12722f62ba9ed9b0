"""A folder: of classes or of splits, under any wrappers, perhaps with tables for the labels."""

import glob
import logging
import os
from collections import defaultdict
from pathlib import Path

from capsctl.config.data import ColumnsConfig, DataConfig
from capsctl.data.image_files import all_files, count_by_suffix, is_image
from capsctl.data.own.catalog import (
    SPLIT_NAMES,
    ArrayCatalog,
    Catalog,
    Item,
    composed,
    split_named_by,
)
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.table import read_table
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

Parts = tuple[str, ...]  # of a path below the data's folder
_NO_LABELS = ("readme", "licen", "submission", "requirements", "words", "wnids")


def read_folders(folder: Path, config: DataConfig) -> Catalog:
    files = {name: is_image(folder, name) for name in all_files(folder)}
    images = [tuple(name.split("/")) for name, yes in files.items() if yes]
    others = [name for name, yes in files.items() if not yes]
    if not images:
        holds = f", only {count_by_suffix(others)}" if others else ""
        raise UserError(
            f"{folder} holds no images{holds}. "
            "Point data.path at the images' folder, a table or an NPZ."
        )
    reader = _Reader(Catalog(folder, folder, []), config, others)
    places = _split_folders(folder, images)
    # Training first, as its classes tell a wrapper from a class in the other splits.
    for place in sorted(places, key=lambda place: places[place] != "train"):
        reader.read(
            place, places[place], [parts for parts in images if parts[: len(place)] == place]
        )
    return reader.finish(["/".join(parts) for parts in images])


def read_unlabelled(folder: Path) -> Catalog:
    """Every image, at any depth. Folders of splits are still splits."""
    files = {name: is_image(folder, name) for name in all_files(folder)}
    images = [tuple(name.split("/")) for name, yes in files.items() if yes]
    if not images:
        raise UserError(f"{folder} holds no images. Point data.path at the images' folder.")
    places = _split_folders(folder, images)
    catalog = Catalog(folder, folder, [])
    for parts in images:
        split = next((s for place, s in places.items() if parts[: len(place)] == place), None)
        catalog.items.append(Item("/".join(parts), (), split))
    catalog.skipped = {name: "it is no image" for name, yes in files.items() if not yes}
    if catalog.skipped:
        log.warning(
            f"Skipped, as capsctl reads no such images: {count_by_suffix(list(catalog.skipped))}."
        )
    return catalog


def _split_folders(folder: Path, images: list[Parts]) -> dict[Parts, str | None]:
    """Each folder that is a split. If there is none, the whole."""
    folders = dict.fromkeys(parts[:-1] for parts in images)
    for depth in range(max(map(len, folders))):
        level = dict.fromkeys(path[: depth + 1] for path in folders if len(path) > depth)
        named = {path: split for path in level if (split := split_named_by(path[-1]))}
        deeper = {path[: depth + 1] for path in folders if len(path) > depth + 1}
        # A folder called "train" with images directly inside is a class, as among vehicles.
        is_exact = any(path[-1].lower() in SPLIT_NAMES and path in deeper for path in named)
        is_pair = "train" in named.values() and len(set(named.values())) > 1
        if not (is_exact or (is_pair and (deeper & set(named) or len(named) == len(level)))):
            continue
        parents = dict.fromkeys(path[:-1] for path in named)
        if len(parents) > 1 and deeper & set(named):
            raise UserError(
                f"{folder} holds several data sets: {some_of('/'.join(p) for p in parents)}. "
                "Point data.path at one."
            )
        return dict(named)
    return {(): None}


class _Reader:
    def __init__(self, catalog: Catalog, config: DataConfig, others: list[str]) -> None:
        self.catalog, self.config, self.others = catalog, config, others
        self.items: dict[str, Item] = {}
        self.classes: set[str] = set()
        self.subfolders: dict[str, set[str]] = defaultdict(set)
        self.splits: dict[str, list[str]] = defaultdict(list)
        self.tables: list[str] = []

    def read(self, place: Parts, split: str | None, images: list[Parts]) -> None:
        depth = len(place)
        while len(inside := {p[depth] for p in images if len(p) > depth + 1}) == 1:
            is_deeper = any(len(p) > depth + 2 for p in images)
            if not is_deeper or composed(*inside) in self.classes:
                break
            images, depth = [p for p in images if len(p) > depth + 1], depth + 1  # a wrapper
        has_classes = len(inside) > 1 or bool(self.classes & set(map(composed, inside)))
        wants_table = self.config.columns != ColumnsConfig() or self.config.image_dir
        if split:
            self.splits[split].append("/".join(place))
        if (wants_table or not has_classes) and self._read_tables(images[0][:depth], place, split):
            return
        if not inside and len(place) > 1 and self._is_split_of_a_class(place):
            self._add(images, len(place) - 2, split, with_subfolders=False)
        elif has_classes or (inside and not self.classes):
            self._add([parts for parts in images if len(parts) > depth + 1], depth, split)
            if depth > len(place) and not split:
                self.catalog.notes.append(f"under {'/'.join(images[0][:depth])}/")

    def _is_split_of_a_class(self, place: Parts) -> bool:
        """As in cats/train/ beside dogs/train/."""
        return (
            len(list(self.catalog.folder.joinpath(*place[:-2]).glob(f"*/{glob.escape(place[-1])}")))
            > 1
        )

    def _add(
        self, images: list[Parts], depth: int, split: str | None, with_subfolders: bool = True
    ) -> None:
        for parts in images:
            label, group = composed(parts[depth]), None
            self.classes.add(label)
            if with_subfolders and len(parts) > depth + 2:
                self.subfolders[label].add(inner := composed(parts[depth + 1]))
                label = f"{label}/{inner}" if self.config.subfolders == "classes" else label
                group = inner if self.config.subfolders == "groups" else None
            self.items["/".join(parts)] = Item("/".join(parts), (label,), split, group)

    def _read_tables(self, inner: Parts, place: Parts, split: str | None) -> bool:
        """Those on the way down to the images, or beside a split and named after it."""
        within = {inner[:n] for n in range(len(place), len(inner) + 1)}
        tables = [
            name
            for name in self.others
            if (path := Path(name)).suffix.lower() in TABLE_SUFFIXES
            and not any(word in path.stem.lower() for word in _NO_LABELS)
            and (
                path.parent.parts in within
                or (
                    split and path.parent.parts == place[:-1] and split_named_by(path.stem) == split
                )
            )
        ]
        tables = [name for name in tables if not name.lower().endswith(".txt")] or tables
        named = [split_named_by(Path(name).stem) for name in tables]
        if len(tables) > 1 and (split or None in named):
            raise UserError(
                f"{self.catalog.source} has several tables: {some_of(tables)}. "
                "Point data.path at one."
            )
        for name, own in zip(tables, named, strict=True):
            self._read_table(name, split or (own if len(tables) > 1 else None))
        return bool(tables)

    def _read_table(self, name: str, split: str | None) -> None:
        config, root = self.config, self.catalog.folder
        if Path(name).name == "val_annotations.txt":  # Tiny-ImageNet: a file, its class and a box
            config = config.model_copy(update={"columns": ColumnsConfig(label="2")})
        try:
            table = read_table(root / name, config)
        except UserError as error:
            if split != "test":
                raise
            log.warning(f"The test images are left out, as their labels cannot be read. {error}")
            return
        if isinstance(table, ArrayCatalog):
            raise UserError(f"{root / name} holds images itself. Point data.path at it.")
        prefix = Path(os.path.relpath(table.folder, root))
        for item in table.items:
            # A table in a split's folder may cut that further, as into train and val.
            own = item.split if split in (None, "train") and item.split else split
            item = item._replace(name=(prefix / item.name).as_posix(), split=own)
            if self.items.setdefault(item.name, item) != item:
                raise UserError(f"{root / name} contradicts another table about {item.name}.")
        self.classes |= {label for item in table.items for label in item.labels}
        self.catalog.notes += [note.replace(Path(name).name, name, 1) for note in table.notes]
        self.catalog.class_names += table.class_names
        self.tables.append(name)

    def finish(self, images: list[str]) -> Catalog:
        catalog, config = self.catalog, self.config
        places = [f"{place}/" for places in self.splits.values() for place in places]
        if not self.items:
            raise UserError(
                f"The images in {some_of(places) or catalog.folder} have no labels"
                f"{': those are names of splits, not of classes' * bool(places)}. Put them in one "
                "folder for each class, or give data.path a table of path and label."
            )
        if not self.tables and (config.columns != ColumnsConfig() or config.image_dir):
            raise UserError(
                f"data.columns and data.image_dir are for tables, and {catalog.folder} has none."
            )
        order = {name: number for number, name in enumerate(images)}
        catalog.items = sorted(
            self.items.values(), key=lambda item: order.get(item.name, len(order))
        )
        used = {item.split for item in catalog.items}
        splits = [
            f"{split} in {some_of(p + '/' for p in places)}"
            for split, places in self.splits.items()
            if split in used
        ]
        catalog.notes[:0] = ["; ".join(["a folder for each class"] * (not self.tables) + splits)]
        catalog.notes = list(filter(None, catalog.notes))
        self._warn([name for name in images if name not in self.items])
        return catalog

    def _warn(self, outside: list[str]) -> None:
        catalog, others = self.catalog, [name for name in self.others if name not in self.tables]
        catalog.skipped = dict.fromkeys(outside, "it has no label") | dict.fromkeys(
            others, "it is no image"
        )
        if outside:
            why = "no table or class folder gives" if self.tables else "no class folder gives"
            log.warning(
                f"{len(outside):,} images are left out, as {why} their labels: "
                f"{some_of(outside, 3)}."
            )
        if others:
            tables = [n for n in others if n.lower().endswith((".csv", ".tsv", ".xlsx"))]
            hint = f" If {tables[0]} has splits or groups, give it as data.path." if tables else ""
            log.warning(
                f"Skipped, as capsctl reads no such images: {count_by_suffix(others)}.{hint}"
            )
        if self.config.subfolders is None and (
            nested := [c for c, s in self.subfolders.items() if len(s) > 1]
        ):
            log.warning(
                f"The folders inside {some_of(nested, 3)} (such as "
                f"{min(self.subfolders[nested[0]])}) are merged into those classes. Set "
                "data.subfolders=classes if each is a class, groups if each is a patient or the "
                "like, or merge."
            )
