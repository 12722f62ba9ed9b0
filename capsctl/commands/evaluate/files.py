"""Runs an evaluation, and writes the pictures and tables that it leaves behind."""

import csv
import io
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import Evaluation, evaluate_runs
from capsctl.commands.views import view_for, view_of
from capsctl.config import flat_config
from capsctl.config.registry import DATASETS
from capsctl.data.kinds import kind_of
from capsctl.errors import RunError, UserError
from capsctl.figures import charts
from capsctl.figures.canvas import Figure, check_format, save_figure
from capsctl.figures.console import say, table
from capsctl.figures.subgroups import show_subgroups
from capsctl.files import inert, write_text
from capsctl.run.trained import TrainedRun

log = logging.getLogger(__name__)

FIGURES_VARIABLE = "CAPSCTL_FIGURES"  # 0 keeps `train` and `eval` from drawing into a run's folder

_WORDS_IN_FILE_NAMES = {
    "model.routing_iterations": "routing",
    "data.test_limit": "limit",
    "data.generated_test_size": "size",
    "data.digit_shift": "shift",
}


def evaluate(
    runs: Sequence[TrainedRun], options: Options, compare: bool = False, plot: Path | None = None
) -> list[dict[str, Any]]:
    """Give a report for each run if they are compared, or else one for all of them together."""
    if plot is not None:
        check_format(plot)
    if options.predictions is not None:
        kind_of(runs[0].network.spec).require_files()
        _check_predictions_file(options.predictions)
    reports = []
    ensembles = [[run] for run in runs] if compare else [list(runs)]
    for number, ensemble in enumerate(ensembles, start=1):
        run, found = ensemble[0], evaluate_runs(ensemble, options)
        reports.append(found.report)
        if options.predictions is not None:
            write_predictions(run, found, options.predictions)
        if options.out or (len(ensemble) == 1 and run.folder and _draws_unasked()):
            ending = f"-run{number}" if options.out and compare else ""
            _save_charts(run, found, options, view_of(run).charts(), ending)
    if options.attack is not None:
        name = options.attack
        if compare:
            name += "-compare"
        elif len(runs) > 1:
            name += "-ensemble"
        name += f"{_suffix(runs[0], reports[0], options)}.png"
        _save({plot or _path(runs[0], options, name): charts.attack_chart(reports)})
    return reports


def show_evaluation(report: dict[str, Any]) -> None:
    """Print a whole evaluation."""
    view = view_for(report["task"])
    view.show_headline(report)
    view.show_details(report)
    show_subgroups(report)


def show_comparison(reports: Sequence[dict[str, Any]]) -> None:
    """Print several evaluations as one table, with a row for each."""
    rows = [view_for(report["task"]).comparison_cells(report) for report in reports]
    header = list(dict.fromkeys(name for row in rows for name in row))
    table(header, ([row.get(name, "-") for name in header] for row in rows), left=2)
    for report in reports:
        if "subgroups" in report:
            say(f"\n{report['runs'][0]}")
            show_subgroups(report)
    for warning in dict.fromkeys(text for report in reports for text in report["warnings"]):
        log.warning(warning)


def draw_after_training(run: TrainedRun, found: Evaluation) -> None:
    """Draw the figures that show trouble first. `capsctl eval` draws the rest."""
    if _draws_unasked():
        _save_charts(run, found, Options(), view_of(run).first_charts)


def _draws_unasked() -> bool:
    """Say whether figures go into the run's folder without `--out`."""
    return os.environ.get(FIGURES_VARIABLE) != "0"


def _check_predictions_file(path: Path) -> None:
    """Refuse to overwrite any file but earlier predictions, such as the user's own labels."""
    check_format(path, (".csv",))
    if path.is_file() and not path.read_bytes().startswith(b"path,label,predicted,"):
        raise UserError(f"{path} exists, and holds no predictions. Choose another file.")


def write_predictions(run: TrainedRun, found: Evaluation, path: Path) -> None:
    """Write a CSV file with a row for each image."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for row in view_of(run).prediction_table(found):
        writer.writerow([inert(cell) if isinstance(cell, str) else cell for cell in row])
    write_text(path, output.getvalue())


def _path(run: TrainedRun, options: Options, name: str) -> Path:
    """Place a figure in the folder of `--out`, or else in the run's own."""
    return options.out / name if options.out else run.figure_path(name)


def _save_charts(
    run: TrainedRun, found: Evaluation, options: Options, names: Iterable[str], ending: str = ""
) -> None:
    """Draw those of the view's charts that are named, into files that end in `ending`."""
    if not found.has_targets:
        return
    ending += f"{_suffix(run, found.report, options)}.png"
    drawers = view_of(run).charts()
    figures = {_path(run, options, name + ending): drawers[name](found) for name in names}
    if options.out:  # that folder is the user's, so nothing is removed from it
        figures = {path: figure for path, figure in figures.items() if figure}
    _save(figures)


def _suffix(run: TrainedRun, report: dict[str, Any], options: Options) -> str:
    """Say in a file's name what was scored, so that it replaces no figure of other images."""
    parts = []
    if options.data:
        data = re.sub(r"\W+", "-", report["data"])[:40]
        # A folder called "val" or "limit5" must not be taken for one of the parts below.
        reads_as_another_part = re.fullmatch(r"(train|val|[a-z_]*\d+|)(-.*)?", data)
        parts.append(f"on-{data}" if reads_as_another_part and data not in DATASETS else data)
    if options.split != "test":
        parts.append(options.split)
    if options.limit:
        parts.append(str(options.limit))
    if run.config.tta != run.checkpoint.config.tta:
        parts.append(f"views{run.config.tta.views}")
    now, stored = flat_config(run.config), flat_config(run.checkpoint.config)
    for key, word in _WORDS_IN_FILE_NAMES.items():
        if now.get(key) != stored.get(key):
            parts.append(f"{word}{now.get(key)}")
    return "".join(f"-{part}" for part in parts)


def _save(figures: dict[Path, Figure | None]) -> None:
    """Save each figure, or for None, remove the outdated file.

    A failure is only a warning, so that a read-only run can still be evaluated.
    """
    try:
        for path, figure in figures.items():
            if figure:
                save_figure(figure, path)
            else:
                path.unlink(missing_ok=True)
    except (UserError, RunError, OSError) as error:
        log.warning(f"No figures were saved. {error}")
    else:
        if saved := [path for path, figure in figures.items() if figure]:
            log.info(f"Wrote {', '.join(path.name for path in saved)} in {saved[0].parent}")
