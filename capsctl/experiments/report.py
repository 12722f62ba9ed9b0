"""`capsctl report`: many runs as one table, or as one page."""

import csv
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from capsctl.errors import UserError
from capsctl.experiments import significance
from capsctl.experiments.results import Entry, find_entries, judged_by
from capsctl.experiments.rows import complete_folds, group, repeat_warnings
from capsctl.figures import console, tables
from capsctl.files import write_text

if TYPE_CHECKING:
    from capsctl.figures.html import Details

log = logging.getLogger(__name__)

_MOST_IMAGES = 20_000  # that are scored again for a page's curves
_IMAGES_EXPLAINED = 10
_WRITERS = {".md": tables.markdown, ".csv": tables.csv_text, ".tex": tables.latex}


def report(
    paths: Sequence[Path],
    out: Path | None = None,
    against: str | None = None,
    metric: str | None = None,
    split: str = "test",
) -> None:
    """Show the runs as a table, or write it to `out` in the format that its name implies."""
    suffix = out.suffix.lower() if out else ""
    if out is not None and suffix not in (*_WRITERS, ".html"):
        raise UserError(f"Cannot write {out}: its name should end in .md, .csv, .tex or .html.")
    entries = judged_by(find_entries(paths), metric, split)
    experiments = group(entries, split)
    if against is not None:
        experiments = significance.against(experiments, against)
    rows = [row for row, _ in experiments]
    if out is None:
        console.table(*tables.cells(rows), left=tables.text_columns(rows))
        if split == "test" and len(rows) > 1 and any(row.validation is not None for row in rows):
            log.info("Choose settings by the val column. A test score that chose them is too good.")
    elif suffix == ".html":
        from capsctl.figures.html import page

        write_text(out, page(rows, [_details(runs, split) for _, runs in experiments]))
    else:
        write_text(out, _WRITERS[suffix](rows))
    if out is not None:
        console.say(str(out))
    repeat_warnings(entries)


def write_out_of_fold(paths: Sequence[Path], out: Path) -> None:
    """Write each training image as the run that held it out predicted it, if there are folds."""
    experiments = group(find_entries(paths))
    entries = [entry for _, runs in experiments for entry in complete_folds(runs)]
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


def _details(runs: list[Entry], split: str) -> "Details":
    """Gather a row's part of the page: all its runs' curves, and one finished run's pictures."""
    from capsctl.figures.charts import confusion_chart
    from capsctl.figures.html import Details

    details = Details([entry.folder.metrics for entry in runs if entry.folder])
    shown = next((entry for entry in runs if entry.results is not None), None)
    if shown is None or shown.results is None:
        return details
    details.run = shown.name
    if shown.results.confusion is not None:
        details.add("confusion", confusion_chart(shown.results.confusion, shown.results.classes))
    if shown.folder is not None and split == "test":  # the pictures are of test samples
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
        details.add(
            "explain", explain.sample_sheet(run, found.split, found.names, _IMAGES_EXPLAINED)
        )
