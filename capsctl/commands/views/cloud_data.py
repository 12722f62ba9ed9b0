"""`capsctl check-data` for point clouds."""

import logging
from pathlib import Path
from typing import Any

import torch

from capsctl.commands.captions import file_captions
from capsctl.commands.check_data import collected_warnings
from capsctl.config import Config
from capsctl.data.clouds.loading import load_clouds, read_clouds
from capsctl.data.holdout import balanced_order
from capsctl.data.own.catalog import SPLITS
from capsctl.data.own.targets import targets_for
from capsctl.data.split import Dataset
from capsctl.figures.canvas import check_format, save_figure
from capsctl.figures.clouds import Coloured, cloud_rows
from capsctl.figures.console import say, table

log = logging.getLogger(__name__)

_SHAPES_PREVIEWED = 32
_MOST_CLASSES_LISTED = 30


def check_clouds(config: Config, preview: Path | None) -> dict[str, Any]:
    """Load the shapes as a new run would, and report how each file was understood."""
    if preview is not None:
        check_format(preview)
    with collected_warnings() as warnings:
        catalog = read_clouds(config.data)
        dataset = load_clouds(catalog, config.data, config.data.seed_of_splits(config.seed))
    if preview is not None:
        _draw_preview(dataset, preview)
    rows = {name: split.rows.tolist() for name, split in dataset.splits.items()}
    members = {name: [catalog.items[row] for row in rows.get(name, ())] for name in SPLITS}
    labels = targets_for(config.data).describe(dataset.spec, members)
    return {
        "layout": catalog.notes,
        "task": "canonical",
        **(labels if dataset.spec.labelled else {"classes": [], "class_counts": {}}),
        "counts": {name: len(items) for name, items in members.items()},
        "dimensions": dataset.spec.channels,
        "points": config.data.points,
        "files": [
            {"path": catalog.place(i.name), "split": name, "labels": i.labels, "group": i.group}
            for name, items in members.items()
            for i in items
        ],
        "skipped": [
            {"path": catalog.place(n), "reason": why} for n, why in catalog.skipped.items()
        ],
        "warnings": warnings,
    }


def show_clouds(report: dict[str, Any]) -> None:
    """Print what `check_clouds` found."""
    for note in report["layout"]:
        say(f"Layout   {note}")
    say(f"Shapes   in {report['dimensions']}-D, each used as {report['points']:,} points")
    say(f"Skipped  {len(report['skipped']):,}\n")
    rows = [*report["class_counts"].items()][:_MOST_CLASSES_LISTED]
    rows.append(("all shapes", report["counts"]))
    title = f"{len(report['classes']):,} classes" if report["classes"] else "no labels"
    cells = ([name, *(f"{count:,}" for count in counts.values())] for name, counts in rows)
    table([title, *report["counts"]], cells)


def _draw_preview(dataset: Dataset, path: Path) -> None:
    """Draw the stored points of some training shapes, as their files have them turned."""
    train = dataset.splits["train"]
    rows = train.rows[balanced_order(train.strata, 0)[:_SHAPES_PREVIEWED]].sort().values
    points = train.images[rows][:, :, 0]
    shown = Coloured(points, torch.zeros_like(points[:, 0], dtype=torch.long))
    items = [dataset.items[row] for row in rows.tolist()]
    names = [" ".join([*item.labels, Path(item.name).name]) for item in items]
    title = "Training shapes, centred and scaled, before they are turned at random"
    save_figure(cloud_rows({"": shown}, file_captions(names), title), path)
    log.info(f"Wrote {path}")
