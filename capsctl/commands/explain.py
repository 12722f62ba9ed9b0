"""`capsctl explain`: for each image, a map of what its class's score rests on."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.analysis.occlusion import occlusion_map
from capsctl.commands.captions import class_caption, file_captions
from capsctl.commands.classifier import Classifier
from capsctl.commands.inputs import Input, expand_paths, refuse_overwrite
from capsctl.commands.pictures import class_number
from capsctl.data.batches import plain_batch
from capsctl.data.holdout import balanced_order
from capsctl.data.split import Split
from capsctl.errors import UserError
from capsctl.figures.canvas import Figure, check_format, save_figure
from capsctl.figures.pictures import image_rows, with_heat
from capsctl.files import atomic_write
from capsctl.progress import track
from capsctl.run.trained import TrainedRun
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

_SHEET = 20


class Explained(NamedTuple):
    image: Tensor  # [C,H,W]
    chosen: int
    score: float
    heat: Tensor  # [H,W]


@torch.no_grad()
def explained(run: TrainedRun, image: Tensor, chosen: int | None = None) -> Explained:
    """For the `chosen` class, or else the best."""
    scores = run.network.classify(image[None]).scores[0]
    chosen = int(scores.argmax()) if chosen is None else chosen
    heat = occlusion_map(run.network, image, chosen, default_batch_size(run.config))
    return Explained(image.cpu(), chosen, float(scores[chosen]), heat)


def sheet(run: TrainedRun, found: Sequence[Explained], names: Sequence[str]) -> Figure:
    images, maps = torch.stack([x.image for x in found]), torch.stack([x.heat for x in found])
    below = [class_caption(run.task, row.chosen, row.score) for row in found]
    title = "Bright: covering this lowers the class's score the most" * (len(found) > 3)
    rows = {"input": images, "map": with_heat(images, maps)}
    return image_rows(rows, file_captions(names), below, title)


def sample_sheet(run: TrainedRun, split: Split, names: Sequence[str], count: int) -> Figure:
    """The classes take turns. The images are not chosen by how well they do."""
    chosen = balanced_order(split.labels.cpu(), 0)[:count]
    images = plain_batch(split, chosen, run.network.spec).images
    return sheet(run, [explained(run, i) for i in images], [names[n] for n in chosen.tolist()])


def explain(
    run: TrainedRun,
    paths: Sequence[Path],
    class_name: str | None = None,
    out: Path | None = None,
    maps: Path | None = None,
    invert: bool = False,
    drawing: bool = False,
) -> Path:
    """Gives the folder, which has a picture for each image and a sheet of the first ones."""
    chosen = None if class_name is None else class_number(run, class_name)
    out = out or run.figure_path("explain")
    beside = [path.resolve().parent for path in paths if path.is_file()]
    if out.resolve() in beside or any(out.resolve().is_relative_to(p.resolve()) for p in paths):
        raise UserError(
            f"{out} lies among the inputs, and would pass for data. Choose another --out."
        )
    if maps is not None:
        check_format(maps, (".npz",))
        refuse_overwrite(maps, paths)
    model, files = Classifier(run), list(expand_paths(paths, run.network))
    found: list[tuple[Input, Explained]] = []
    with track("Explaining", len(files)) as advance:
        for number, file in enumerate(files, start=1):
            try:
                image = model.prepare([file.source], invert=invert, drawing=drawing)[0]
            except UserError as error:
                log.warning(str(error))
                continue
            found.append((file, explained(run, image, chosen)))
            stem = re.sub(r"\W+", "-", Path(file.title).stem).strip("-")[:60]
            figure = sheet(run, [found[-1][1]], [file.title])
            save_figure(figure, out / f"{number:0{len(str(len(files)))}}-{stem}.png")
            advance(1)
    if found:
        _save_together(run, found, out / "sheet.png", maps)
    if unread := len(files) - len(found):
        raise UserError(f"{unread:,} of the files, named above, could not be read.")
    return out


def _save_together(
    run: TrainedRun, found: list[tuple[Input, Explained]], picture: Path, maps: Path | None
) -> None:
    files, rows = zip(*found, strict=True)
    save_figure(sheet(run, rows[:_SHEET], [file.title for file in files[:_SHEET]]), picture)
    if maps is not None:
        with atomic_write(maps) as target:
            np.savez(
                target,
                maps=np.stack([row.heat for row in rows]),
                paths=[file.name for file in files],
                classes=[run.network.spec.classes[row.chosen] for row in rows],
            )
