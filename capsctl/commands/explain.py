"""`capsctl explain`: for each image, a map of what the model's answer rests on."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.analysis.occlusion import fall_when_all_is_covered, occlusion_map
from capsctl.commands.captions import file_captions
from capsctl.commands.inputs import Input, refuse_overwrite
from capsctl.commands.views import view_of
from capsctl.data.batches import plain_batch
from capsctl.data.holdout import balanced_order
from capsctl.data.split import Split
from capsctl.errors import UserError, some_of
from capsctl.figures.canvas import Figure, check_format, save_figure
from capsctl.figures.pictures import Caption
from capsctl.files import atomic_write
from capsctl.progress import track
from capsctl.run.trained import TrainedRun
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

_IMAGES_ON_A_SHEET = 20
_FAINTEST_SEEN = 0.3  # of a change that matters: a map that stays below it looks blank


class Blank(NamedTuple):
    """A reason why a map shows nothing."""

    caption: str
    sentence: str


_SPREAD_OUT = Blank(
    "no one part\nmatters",
    "Covering the whole input changes the answer, but no small part does. So the model rests on "
    "something larger than the cover, or on several things of which any one is enough.",
)
_AS_FOR_NOTHING = Blank(
    "no fall if all\nis covered",
    "Even covering the whole input takes nothing from this answer. So the model gives it for what "
    "the input lacks, or sees nothing of it here.",
)


class Explained(NamedTuple):
    """One image with its map."""

    image: Tensor  # [C,H,W]
    capsule: int  # the class or target that the map is about
    score: float
    falls: Tensor  # [H,W]: how far covering each place lowers the evidence for it
    blank: Blank | None  # if the map shows nothing


@torch.no_grad()
def explained(run: TrainedRun, image: Tensor, capsule: int | None = None) -> Explained:
    """Map one image [C,H,W] for that capsule, or else for the one that stands out."""
    scores = run.network.classify(image[None]).scores[0]
    if capsule is None:
        capsule = run.task.main_capsule(scores)
    falls = occlusion_map(run.network, image, capsule, default_batch_size(run.config))
    blank = _why_blank(run, image, capsule, falls)
    return Explained(image.cpu(), capsule, float(scores[capsule]), falls, blank)


def _why_blank(run: TrainedRun, image: Tensor, capsule: int, falls: Tensor) -> Blank | None:
    """If a map shows nothing, find out why by covering the whole input."""
    heat = view_of(run).heat
    if heat(falls, capsule).max() >= _FAINTEST_SEEN:
        return None
    whole = heat(fall_when_all_is_covered(run.network, image, capsule), capsule)
    return _SPREAD_OUT if whole >= _FAINTEST_SEEN else _AS_FOR_NOTHING


def sheet(run: TrainedRun, found: Sequence[Explained], names: Sequence[str]) -> Figure:
    """Draw the images in a row, over their maps."""
    view = view_of(run)
    images = torch.stack([row.image for row in found])
    maps = torch.stack([view.heat(row.falls, row.capsule) for row in found])
    below = [view.explained_caption(row.capsule, row.score) for row in found]
    for place, row in enumerate(found):
        if row.blank:
            below[place] = Caption(f"{below[place].text}\n{row.blank.caption}")
    title = view.explanation if len(found) > 3 else ""  # it needs the width of four images
    return view.painter.with_maps(images, maps, file_captions(names), below, title)


def sample_sheet(run: TrainedRun, split: Split, names: Sequence[str], count: int) -> Figure:
    """Explain a few images, with the strata taking turns, and not chosen by how well they do."""
    chosen = balanced_order(split.strata.cpu(), 0)[:count]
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
    """Save a picture for each image, and a sheet of the first ones, and give their folder."""
    view = view_of(run)
    if reason := view.why_no_explanation:
        raise UserError(reason)
    chosen = None if class_name is None else view.capsule_named(class_name)
    out = out or run.figure_path("explain")
    if _lies_among(out, paths):
        raise UserError(
            f"{out} lies among the inputs, and would pass for data. Choose another --out."
        )
    if maps is not None:
        check_format(maps, (".npz",))
        refuse_overwrite(maps, paths)
    files = view.inputs_in(paths)
    digits = len(str(len(files)))
    found: list[tuple[Input, Explained]] = []
    with track("Explaining", len(files)) as advance:
        for number, file in enumerate(files, start=1):
            try:
                image = view.read([file.source], invert, drawing)[0]
            except UserError as error:
                log.warning(str(error))
                continue
            explanation = explained(run, image, chosen)
            found.append((file, explanation))
            stem = re.sub(r"\W+", "-", Path(file.title).stem).strip("-")[:60]
            figure = sheet(run, [explanation], [file.title])
            save_figure(figure, out / f"{number:0{digits}}-{stem}.png")
            advance(1)
    if found:
        _save_together(run, found, out / "sheet.png", maps)
    for blank in (_SPREAD_OUT, _AS_FOR_NOTHING):
        if titles := [file.title for file, row in found if row.blank == blank]:
            log.info(f"The map is blank for {some_of(titles)}. {blank.sentence}")
    if unread := len(files) - len(found):
        raise UserError(f"{unread:,} of the files, named above, could not be read.")
    return out


def _lies_among(folder: Path, paths: Sequence[Path]) -> bool:
    """Say whether a folder is inside one of `paths`, or directly holds a file of them."""
    folder = folder.resolve()
    for path in map(Path.resolve, paths):
        if folder.is_relative_to(path) or (path.is_file() and path.parent == folder):
            return True
    return False


def _save_together(
    run: TrainedRun, found: list[tuple[Input, Explained]], picture: Path, maps: Path | None
) -> None:
    """Save the sheet of the first images, and all the maps' values if `maps` names a file."""
    files, rows = zip(*found, strict=True)
    titles = [file.title for file in files[:_IMAGES_ON_A_SHEET]]
    save_figure(sheet(run, rows[:_IMAGES_ON_A_SHEET], titles), picture)
    if maps is not None:
        with atomic_write(maps) as target:
            np.savez(
                target,
                maps=np.stack([row.falls for row in rows]),
                paths=[file.name for file in files],
                classes=[run.network.spec.classes[row.capsule] for row in rows],
            )
