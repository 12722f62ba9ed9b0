"""`capsctl reconstruct`: inputs drawn over what the model makes of them."""

from collections.abc import Sequence
from pathlib import Path

from capsctl.commands.inputs import refuse_overwrite
from capsctl.commands.views import view_of
from capsctl.errors import UserError
from capsctl.figures.canvas import check_format, save_figure
from capsctl.run.trained import TrainedRun

_MOST_IMAGES = 100


def reconstruct(
    run: TrainedRun,
    paths: Sequence[Path] = (),
    out: Path | None = None,
    count: int = 20,
    invert: bool = False,
    drawing: bool = False,
) -> Path:
    """Draw the user's own images, or else `count` test images, and give the picture's path."""
    view = view_of(run)
    view.require_pictures()
    out = out or run.figure_path("reconstructions-own.png" if paths else "reconstructions.png")
    check_format(out)
    files = view.inputs_in(paths)
    refuse_overwrite(out, paths)
    if len(files) > _MOST_IMAGES:
        raise UserError(f"One picture holds {_MOST_IMAGES} images, and these are {len(files):,}.")
    if files:
        figure = view.file_reconstructions(files, invert, drawing)
    else:
        figure = view.test_reconstructions(count)
    save_figure(figure, out)
    return out
