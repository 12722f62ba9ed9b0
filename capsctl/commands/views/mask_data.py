"""`capsctl check-data` for images with masks."""

import csv
import io
import logging
from pathlib import Path
from typing import Any, cast

import torch

from capsctl.commands.captions import file_captions
from capsctl.commands.check_data import collected_warnings
from capsctl.commands.predict_masks import telling_slice
from capsctl.config import Config
from capsctl.data.holdout import balanced_order
from capsctl.data.masks.loading import load_masks, pairs_of
from capsctl.data.masks.pairs import Pairs
from capsctl.data.masks.spec import IGNORED, value_of
from capsctl.data.masks.split import MaskSplit
from capsctl.data.own.catalog import SPLITS
from capsctl.data.own.contents import DROPPED
from capsctl.data.split import Dataset
from capsctl.errors import UserError
from capsctl.figures import masks as drawing
from capsctl.figures.canvas import save_figure
from capsctl.figures.console import say, table
from capsctl.figures.data_check import show_bands
from capsctl.figures.pictures import Caption

log = logging.getLogger(__name__)

_PREVIEWED = 20


def check_masks(config: Config, preview: Path | None = None) -> dict[str, Any]:
    """Load the data as a new run would, and report how each file was understood."""
    with collected_warnings() as warnings:
        pairs = pairs_of(config.data)
        dataset = load_masks(pairs, config.data, config.data.seed_of_splits(config.seed))
    spec, catalog = dataset.spec, pairs.catalog
    assert spec.masks is not None
    splits = cast(dict[str, MaskSplit], dataset.splits)
    rows = {name: splits[name].rows.tolist() if name in splits else [] for name in SPLITS}
    index = splits["train"].store.index
    counts = {name: index.counts[members] for name, members in rows.items()}  # each [n,J]
    shares = {name: found.sum(0) / max(1, found.sum()) for name, found in counts.items()}
    used = [row for members in rows.values() for row in members]
    sizes = sorted(index.shapes[used, 1:].tolist(), key=lambda size: (size[0] * size[1], size))
    dropped = [name for name, split in (dataset.assignments or {}).items() if split == DROPPED]
    skipped = catalog.skipped | dict.fromkeys(dropped, "it is a duplicate")
    if preview is not None:
        _draw_preview(pairs, dataset, shares["train"].tolist(), preview)
    return {
        "layout": catalog.notes,
        "task": spec.task,
        "unit": spec.masks.unit,
        "classes": list(spec.classes),
        "values": [value_of(code) for code in spec.masks.codes],
        "pixel_shares": {
            name: {split: float(shares[split][number]) for split in SPLITS}
            for number, name in enumerate(spec.classes)
        },
        "class_counts": {
            name: {split: int((counts[split][:, number] > 0).sum()) for split in SPLITS}
            for number, name in enumerate(spec.classes)
        },
        "ignored_share": float(1 - index.counts[used].sum() / index.shapes[used].prod(1).sum()),
        "counts": {split: len(rows[split]) for split in SPLITS},
        "groups": {s: len({catalog.items[r].group for r in rows[s]} - {None}) for s in SPLITS},
        "sizes": {"smallest": sizes[0], "largest": sizes[-1], "crop": spec.size},
        "channels": spec.channels,
        "bands": spec.bands and spec.bands.model_dump(),
        "value_range": spec.value_range or (None if spec.deep else (0, 255)),
        "files": [
            dict(zip(("path", "mask"), pairs.places(row), strict=True))
            | {"split": split, "group": catalog.items[row].group}
            for split in SPLITS
            for row in rows[split]
        ],
        "skipped": [{"path": catalog.place(name), "reason": why} for name, why in skipped.items()],
        "duplicates": list(csv.DictReader(io.StringIO(dataset.duplicates))),
        "warnings": warnings,
    }


def show_masks(report: dict[str, Any]) -> None:
    """Print how the data was understood, and then each class's share of each split's pixels."""
    sizes = {name: "x".join(map(str, size)) for name, size in report["sizes"].items()}
    found = " to ".join(dict.fromkeys([sizes["smallest"], sizes["largest"]]))
    title = "Slices" if report["unit"] == "volume" else "Images"
    for note in report["layout"]:
        say(f"Layout   {note}")
    say(f"{title}   {found}, in crops of {sizes['crop']}. Channels: {report['channels']}")
    if report["bands"]:
        show_bands(report["bands"])
    elif report["value_range"]:
        say("Values   {:g} is black and {:g} is white".format(*report["value_range"]))
    else:
        say(f"Values   each {report['unit']} is scaled by its own range")
    if report["ignored_share"]:
        say(f"Ignored  {report['ignored_share']:.2%} of the pixels")
    say(f"Skipped  {len(report['skipped']):,} files. Duplicates: {len(report['duplicates']):,}\n")
    rows = [
        [name, value, *(f"{share:.2%}" for share in shares.values())]
        for (name, shares), value in zip(
            report["pixel_shares"].items(), report["values"], strict=True
        )
    ]
    rows.append([f"{report['unit']}s", "", *(f"{count:,}" for count in report["counts"].values())])
    if any(report["groups"].values()):
        rows.append(["groups", "", *(f"{count:,}" for count in report["groups"].values())])
    table(["share of the pixels", "value", *report["counts"]], rows)


def _draw_preview(pairs: Pairs, dataset: Dataset, shares: list[float], path: Path) -> None:
    """Draw some training images over their masks, with every class among them."""
    places = (place for row in range(len(pairs.catalog.items)) for place in pairs.places(row))
    if path.exists() and any(path.resolve() == Path(place).resolve() for place in places):
        raise UserError(f"{path} is an image or a mask. Write the preview to another file.")
    train = cast(MaskSplit, dataset.splits["train"])
    chosen, columns = balanced_order(train.strata, 0)[:_PREVIEWED].tolist(), []
    for index in chosen:
        pixels, classes = train.case(index)
        at = telling_slice(classes)
        image = drawing.picture_of(pixels[at], dataset.spec, classes.shape[1:])
        columns.append((image, drawing.mask_picture_of(classes[at])))
    images, masks = map(torch.stack, zip(*columns, strict=True))
    figure = drawing.sheet(
        {"image": images, "mask": drawing.overlay(images, masks)},
        file_captions([pairs.catalog.items[row].name for row in train.rows[chosen].tolist()]),
        [Caption("")] * len(chosen),
        "Training images and their masks, with each class's share of the pixels",
        [
            f"{name[:14]}: {share:.1%}"
            for name, share in zip(dataset.spec.classes, shares, strict=True)
        ],
        bool((masks == IGNORED).any()),
    )
    save_figure(figure, path)
    log.info(f"Wrote {path}")
