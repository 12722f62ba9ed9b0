"""The pictures and tables that an evaluation leaves behind."""

import csv
import io
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from capsctl.commands.captions import captions, file_captions
from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import Evaluation, evaluate_runs
from capsctl.config import flat_config
from capsctl.config.registry import DATASETS
from capsctl.data.batches import plain_batch
from capsctl.errors import RunError, UserError
from capsctl.figures import charts, curves
from capsctl.figures.canvas import Figure, check_format, save_figure
from capsctl.figures.pictures import Caption, image_rows
from capsctl.files import inert, write_text
from capsctl.run.trained import TrainedRun

log = logging.getLogger(__name__)

_WORDS = {
    "model.routing_iterations": "routing",
    "data.test_limit": "limit",
    "data.generated_test_size": "size",
    "data.digit_shift": "shift",
}


def evaluate(
    runs: Sequence[TrainedRun], options: Options, compare: bool = False, plot: Path | None = None
) -> list[dict[str, Any]]:
    """A report for each run if they are compared, or else a single one."""
    if plot is not None:
        check_format(plot)
    if options.predictions is not None:
        runs[0].network.require_images()
        _check_predictions_file(options.predictions)
    reports = []
    for number, group in enumerate([[run] for run in runs] if compare else [list(runs)], start=1):
        found = evaluate_runs(group, options)
        reports.append(found.report)
        if options.predictions is not None:
            write_predictions(found, options.predictions)
        if options.out or (len(group) == 1 and group[0].folder):
            own = f"-run{number}" * bool(options.out and compare)
            _save_for(group[0], found, options, FIGURES, own)
    if options.attack is not None:
        together = ("-compare" if compare else "-ensemble") * (compare or len(runs) > 1)
        name = f"{options.attack}{together}{_suffix(runs[0], reports[0], options)}.png"
        _save({plot or _path(runs[0], options, name): charts.attack_chart(reports)})
    return reports


def draw_after_training(run: TrainedRun, found: Evaluation) -> None:
    """The two that show trouble first. `capsctl eval` draws the rest."""
    _save_for(run, found, Options(), ["confusion", "mistakes"])


def _check_predictions_file(path: Path) -> None:
    check_format(path, (".csv",))
    if path.is_file() and not path.read_bytes().startswith(b"path,label,predicted,"):
        raise UserError(f"{path} exists, and holds no predictions. Choose another file.")


def write_predictions(found: Evaluation, path: Path) -> None:
    """One row an image. Several labels are joined by |."""
    task, (scores, labels), output = found.task, found.scored, io.StringIO()
    classes, writer = task.spec.classes, csv.writer(output, lineterminator="\n")
    writer.writerow(["path", "label", "predicted", *(f"p_{name}" for name in classes)])
    answers, chances = task.answers(scores, labels), task.probabilities(scores).tolist()
    truths = task.truths(labels) if found.has_classes else [[] for _ in answers]
    for name, *sets, row in zip(found.names, truths, answers, chances, strict=True):
        texts = [name, *("|".join(classes[number] for number in chosen) for chosen in sets)]
        writer.writerow([*map(inert, texts), *(f"{chance:.6g}" for chance in row)])
    write_text(path, output.getvalue())


def _confusion(found: Evaluation) -> Figure | None:
    counts = found.report.get("confusion")
    return charts.confusion_chart(counts, found.task.spec.classes) if counts else None


def _mistakes(found: Evaluation) -> Figure | None:
    task, (scores, labels) = found.task, found.scored
    if not len(worst := task.worst_mistakes(found.scored, 20)):
        return None
    truths, below = captions(task, scores[worst], labels[worst])
    files = file_captions([found.names[index] for index in worst.tolist()])
    above = [Caption(f"{f.text}\n{t.text}") for f, t in zip(files, truths, strict=True)]
    images = plain_batch(found.split, worst, task.spec).images
    return image_rows({"": images}, above, below, "The worst mistakes")


def _columns(found: Evaluation) -> curves.Columns:
    present, scores = found.task.present(found.scored.labels), found.scored.scores
    pairs = zip(present.T.numpy(), scores.T.numpy(), strict=True)
    return dict(zip(found.task.spec.classes, pairs, strict=True))


FIGURES: dict[str, Callable[[Evaluation], Figure | None]] = {
    "confusion": _confusion,
    "mistakes": _mistakes,
    "roc": lambda found: curves.roc_chart(_columns(found)),
    "precision-recall": lambda found: curves.precision_recall_chart(_columns(found)),
    "reliability": lambda found: curves.reliability_chart(found.report),
}


def _path(run: TrainedRun, options: Options, name: str) -> Path:
    return options.out / name if options.out else run.figure_path(name)


def _save_for(
    run: TrainedRun, found: Evaluation, options: Options, names: Iterable[str], more: str = ""
) -> None:
    if not found.has_classes:
        return
    end = f"{more}{_suffix(run, found.report, options)}.png"
    figures = {_path(run, options, name + end): FIGURES[name](found) for name in names}
    _save({path: f for path, f in figures.items() if f or not options.out})  # that folder is theirs


def _suffix(run: TrainedRun, report: dict[str, Any], options: Options) -> str:
    """Says what was scored, so that no figure replaces one of other images or settings."""
    now, stored = flat_config(run.config), flat_config(run.checkpoint.config)
    data = re.sub(r"\W+", "-", report["data"])[:40] if options.data else None
    if (
        data is not None
        and re.fullmatch(r"(train|val|[a-z_]*\d+|)(-.*)?", data)
        and data not in DATASETS
    ):
        data = f"on-{data}"  # it would read as one of the parts below
    parts = [
        data,
        options.split != "test" and options.split,
        options.limit,
        run.config.tta != run.checkpoint.config.tta and f"views{run.config.tta.views}",
        *(
            f"{word}{now.get(key)}"
            for key, word in _WORDS.items()
            if now.get(key) != stored.get(key)
        ),
    ]
    return "".join(f"-{part}" for part in parts if part)


def _save(figures: dict[Path, Figure | None]) -> None:
    """None removes an outdated picture. A read-only run can still be evaluated."""
    try:
        for path, figure in figures.items():
            save_figure(figure, path) if figure else path.unlink(missing_ok=True)
    except (UserError, RunError, OSError) as error:
        log.warning(f"No figures were saved. {error}")
    else:
        names = ", ".join(path.name for path, figure in figures.items() if figure)
        if names:
            log.info(f"Wrote {names} in {path.parent}")
