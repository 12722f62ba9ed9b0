"""`capsctl check-data`: what training would see of the user's data, by training's own code."""

import csv
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capsctl.config import Config
from capsctl.data.batches import plain_batch
from capsctl.data.holdout import balanced_order
from capsctl.data.image_readers import reader_of
from capsctl.data.own.catalog import SPLITS, Catalog, Item
from capsctl.data.own.contents import DROPPED
from capsctl.data.own.loading import load_own
from capsctl.data.own.reading import read_catalog
from capsctl.data.own.survey import survey
from capsctl.data.own.targets import targets_for
from capsctl.data.split import Dataset
from capsctl.errors import UserError
from capsctl.figures.canvas import save_figure
from capsctl.figures.names import distinct, folded
from capsctl.figures.painter import Painter
from capsctl.figures.pictures import Caption

log = logging.getLogger(__name__)

_IMAGES_PREVIEWED = 40


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Give a list that gains each warning that capsctl logs meanwhile."""
    messages: list[str] = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())  # type: ignore[method-assign]
    logging.getLogger("capsctl").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("capsctl").removeHandler(handler)


def check_data(config: Config, preview: Path | None = None) -> dict[str, Any]:
    """Load the data as a new run would, and report how each file was understood."""
    with collected_warnings() as warnings:
        catalog = read_catalog(Path(str(config.data.path)), config.data)
        dataset = load_own(catalog, config.data, config.data.seed_of_splits(config.seed))
    if preview is not None:
        draw_preview(catalog, dataset, Painter(dataset.spec), preview)
    spec = dataset.spec
    members: dict[str, list[Item]] = {split: [] for split in SPLITS}
    for name, split in dataset.splits.items():
        members[name] = [catalog.items[row] for row in split.rows.tolist()]
    surveyed = survey(catalog, reader_of(config.data, spec)).values()
    sizes = [(image.height, image.width) for image in surveyed]
    sizes.sort(key=lambda size: (size[0] * size[1], size))
    dropped = [name for name, split in (dataset.assignments or {}).items() if split == DROPPED]
    skipped = catalog.skipped | dict.fromkeys(dropped, "it is a duplicate")
    return {
        "layout": catalog.notes,
        "task": spec.task,
        **targets_for(config.data).describe(spec, members),
        "multi_label": spec.multi_label,
        "counts": {split: len(members[split]) for split in SPLITS},
        "groups": {s: len({item.group for item in members[s]} - {None}) for s in SPLITS},
        "sizes": {"smallest": sizes[0], "largest": sizes[-1], "used": spec.stored_size},
        "channels": spec.channels,
        "bands": spec.bands and spec.bands.model_dump(),
        "value_range": spec.value_range or (0, 255),
        "windowed": spec.windowed,
        "files": [
            {"path": catalog.place(i.name), "split": split, "labels": i.labels, "group": i.group}
            for split in SPLITS
            for i in members[split]
        ],
        "skipped": [{"path": catalog.place(name), "reason": why} for name, why in skipped.items()],
        "duplicates": list(csv.DictReader(io.StringIO(dataset.duplicates))),
        "warnings": warnings,
    }


def draw_preview(catalog: Catalog, dataset: Dataset, painter: Painter, path: Path) -> None:
    """Draw some training images of each class, or range of values, with their labels and names."""
    if path.exists() and any(
        path.resolve() == (catalog.folder / item.name).resolve() for item in catalog.items
    ):
        raise UserError(f"{path} is one of the images. Write the preview to another file.")
    train = dataset.splits["train"]
    chosen = balanced_order(train.strata, 0)[:_IMAGES_PREVIEWED]
    chosen = chosen[train.strata[chosen].argsort(stable=True)]
    items = [dataset.items[row] for row in train.rows[chosen].tolist()]
    labels = [", ".join(item.labels) or "no label" for item in items]
    figure = painter.rows(
        {"": plain_batch(train, chosen, dataset.spec).images},
        [Caption(folded(name, 14)) for name in distinct(labels, 28)],
        [Caption(folded(name, 14)) for name in distinct([Path(i.name).name for i in items], 28)],
        f"Training {dataset.spec.input}, as the network will see them",
    )
    save_figure(figure, path)
    log.info(f"Wrote {path}")
