"""`capsctl check-data`: what training would see of the user's data, by training's own code."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from capsctl.config import Config
from capsctl.data.batches import plain_batch
from capsctl.data.holdout import balanced_order
from capsctl.data.own.catalog import Catalog
from capsctl.data.own.contents import DROPPED
from capsctl.data.own.loading import load_own, read_catalog
from capsctl.data.own.survey import survey
from capsctl.data.split import Dataset
from capsctl.errors import UserError

SPLITS = ("train", "val", "test")
_PREVIEWED = 40


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    messages: list[str] = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())  # type: ignore[method-assign]
    logging.getLogger("capsctl").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("capsctl").removeHandler(handler)


def check_data(config: Config, preview: Path | None = None) -> dict[str, Any]:
    with _collected_warnings() as warnings:
        catalog = read_catalog(Path(str(config.data.path)), config.data)
        dataset = load_own(catalog, config.data, config.seed)
    spec, sizes = (
        dataset.spec,
        sorted((g.height * g.width, g[:2]) for g in survey(catalog).values()),
    )
    members = {
        s: [catalog.items[r] for r in dataset.splits[s].rows.tolist()]
        if s in dataset.splits
        else []
        for s in SPLITS
    }
    labels = {s: Counter(label for item in members[s] for label in item.labels) for s in SPLITS}
    dropped = [name for name, split in (dataset.assignments or {}).items() if split == DROPPED]
    skipped = catalog.skipped | dict.fromkeys(dropped, "it is a duplicate")
    if preview is not None:
        _draw(catalog, dataset, preview)
    return {
        "layout": catalog.notes,
        "classes": list(spec.classes),
        "multi_label": spec.multi_label,
        "counts": {split: len(members[split]) for split in SPLITS},
        "class_counts": {name: {s: labels[s][name] for s in SPLITS} for name in spec.classes},
        "groups": {s: len({item.group for item in members[s]} - {None}) for s in SPLITS},
        "sizes": {"smallest": sizes[0][1], "largest": sizes[-1][1], "used": spec.stored_size},
        "channels": spec.channels,
        "value_range": spec.value_range or (0, 255),
        "files": [
            {"path": catalog.place(i.name), "split": split, "labels": i.labels, "group": i.group}
            for split in SPLITS
            for i in members[split]
        ],
        "skipped": [{"path": catalog.place(name), "reason": why} for name, why in skipped.items()],
        "duplicates": list(csv.DictReader(io.StringIO(dataset.duplicates))),
        "warnings": warnings,
    }


def _draw(catalog: Catalog, dataset: Dataset, path: Path) -> None:
    """Training images, the classes taking turns."""
    from capsctl.figures.canvas import save_figure
    from capsctl.figures.names import distinct, folded
    from capsctl.figures.pictures import Caption, image_rows

    if path.exists() and any(
        path.resolve() == (catalog.folder / i.name).resolve() for i in catalog.items
    ):
        raise UserError(f"{path} is one of the images. Write the preview to another file.")
    train = dataset.splits["train"]
    chosen = balanced_order(train.labels, 0)[:_PREVIEWED]
    chosen = chosen[train.labels[chosen].argsort(stable=True)]
    items = [catalog.items[row] for row in train.rows[chosen].tolist()]
    labels = [", ".join(item.labels) or "no label" for item in items]
    figure = image_rows(
        {"": plain_batch(train, chosen, dataset.spec).images},
        [Caption(folded(name, 14)) for name in distinct(labels, 28)],
        [Caption(folded(name, 14)) for name in distinct([Path(i.name).name for i in items], 28)],
        "Training images, as the network will see them",
    )
    save_figure(figure, path)
    logging.getLogger(__name__).info(f"Wrote {path}")
