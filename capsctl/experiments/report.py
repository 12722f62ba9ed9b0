"""`capsctl report`: many runs as one table, or as one page."""

import csv
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from capsctl.errors import UserError
from capsctl.experiments import significance
from capsctl.experiments.results import Entry, find_entries
from capsctl.experiments.rows import complete_folds, group, repeat_warnings
from capsctl.figures import console, tables
from capsctl.files import write_text

if TYPE_CHECKING:
    from capsctl.figures.html import Details

log = logging.getLogger(__name__)

_MOST_IMAGES = 20_000  # that are scored again for a page's curves
_EXPLAINED = 10
_WRITERS = {".md": tables.markdown, ".csv": tables.csv_text, ".tex": tables.latex}


def report(paths: Sequence[Path], out: Path | None = None, against: str | None = None) -> None:
    """To the terminal, or to `out` in the format that its name implies."""
    kind = out and out.suffix.lower()
    if out is not None and kind not in (*_WRITERS, ".html"):
        raise UserError(f"Cannot write {out}: its name should end in .md, .csv, .tex or .html.")
    entries = find_entries(paths)
    groups = group(entries)
    if against is not None:
        groups = significance.against(groups, against)
    rows = [row for row, _ in groups]
    if out is None:
        console.table(*tables.cells(rows), left=len(rows[0].settings))
    elif kind == ".html":
        from capsctl.figures.html import page

        write_text(out, page(rows, [_details(members) for _, members in groups]))
    else:
        write_text(out, _WRITERS[str(kind)](rows))
    if out is not None:
        console.say(str(out))
    repeat_warnings(entries)


def write_out_of_fold(paths: Sequence[Path], out: Path) -> None:
    """Each training image as it was predicted by the run that held it out, if there are folds."""
    entries = [e for _, members in group(find_entries(paths)) for e in complete_folds(members)]
    lines: list[dict[str, object]] = []
    for entry in entries:
        if entry.folder and (file := entry.folder.fold_predictions_file).exists():
            seed, fold = entry.repeat
            own = {"run": entry.name, "seed": seed, "fold": fold}
            lines += [row | own for row in csv.DictReader(io.StringIO(file.read_text("utf-8")))]
    if lines:
        columns, text = dict.fromkeys(name for line in lines for name in line), io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)
        write_text(out, text.getvalue())
        log.info(f"Wrote the out-of-fold predictions to {out}")


def _details(members: list[Entry]) -> "Details":
    """Every member's curves, and the pictures of the first that is finished."""
    from capsctl.figures.charts import confusion_chart
    from capsctl.figures.html import Details

    details = Details([entry.folder.metrics for entry in members if entry.folder])
    shown = next((entry for entry in members if entry.results is not None), None)
    if shown is None or shown.results is None:
        return details
    details.run = shown.name
    if shown.results.confusion is not None:
        details.add("confusion", confusion_chart(shown.results.confusion, shown.results.classes))
    if shown.folder is not None:
        try:
            _add_pictures(details, shown.folder.path)
        except UserError as error:
            log.warning(f"The page has no pictures of {shown.name}: {error}")
    return details


def _add_pictures(details: "Details", path: Path) -> None:
    """Score the run again, and add what its view shows, and a few maps of where it looked."""
    from capsctl.commands import explain
    from capsctl.commands.evaluate.data import Options
    from capsctl.commands.evaluate.scoring import evaluate_runs
    from capsctl.commands.views import view_of
    from capsctl.run.trained import open_run

    run = open_run(path, ["data.download=false"])
    found = evaluate_runs([run], Options(limit=_MOST_IMAGES))
    view_of(run).add_to_page(details, found)
    if found.has_targets and not view_of(run).why_no_explanation:
        details.add("explain", explain.sample_sheet(run, found.split, found.names, _EXPLAINED))
