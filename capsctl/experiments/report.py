"""`capsctl report`: many runs as one table, or as one page."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from capsctl.errors import UserError
from capsctl.experiments.results import Entry, find_entries, group
from capsctl.figures import console, tables
from capsctl.files import write_text

if TYPE_CHECKING:
    from capsctl.figures.html import Details

log = logging.getLogger(__name__)

_WRITERS = {".md": tables.markdown, ".csv": tables.csv_text, ".tex": tables.latex}


def report(paths: Sequence[Path], out: Path | None = None) -> None:
    """To the terminal, or to `out` in the format that its name implies."""
    kind = out and out.suffix.lower()
    if out is not None and kind not in (*_WRITERS, ".html"):
        raise UserError(f"Cannot write {out}: its name should end in .md, .csv, .tex or .html.")
    groups = group(find_entries(paths))
    rows = [row for row, _ in groups]
    if out is None:
        console.table(*tables.cells(rows), left=len(rows[0].settings))
        return
    if kind == ".html":
        from capsctl.figures.html import page

        write_text(out, page(rows, [_details(members) for _, members in groups]))
    else:
        write_text(out, _WRITERS[str(kind)](rows))
    console.say(str(out))


def _details(members: list[Entry]) -> "Details":
    """Every member's curves, and the pictures of the first that is finished."""
    from capsctl.commands import perturb, pictures
    from capsctl.figures.html import Details
    from capsctl.run.trained import open_run

    details = Details([entry.folder.metrics for entry in members if entry.folder])
    shown = next((entry for entry in members if entry.results is not None), None)
    if shown is None or shown.results is None:
        return details
    details.run = shown.name
    if shown.results.confusion is not None:
        details.confusion = (shown.results.confusion, shown.results.classes)
    if shown.folder is not None and shown.config.has_decoder:
        try:
            run = open_run(shown.folder.path, ["data.download=false"])
            details.reconstructions = pictures.sample_reconstructions(run, 10)
            details.offsets = perturb.offsets_for(0.25, 0.05)
            image, chosen = pictures.pick_image(run, None, None, None)
            details.perturbations = perturb.perturbations(
                run.network, image, chosen, details.offsets
            )
        except UserError as error:
            log.warning(f"The page has no pictures of {shown.name}: {error}")
    return details
