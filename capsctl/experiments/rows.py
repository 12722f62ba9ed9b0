"""Gathering the repeats of each experiment into one row of a report."""

import json
import logging
import statistics
from collections.abc import Sequence

from capsctl.config.keys import facts_of
from capsctl.errors import some_of
from capsctl.experiments.results import Entry
from capsctl.figures.tables import Row

log = logging.getLogger(__name__)

Experiment = tuple[Row, list[Entry]]  # a row, and the runs that it sums up
Settings = dict[str, str]  # as they are written in a table's cells

_ALWAYS_SHOWN = ("data", "model")
_MOST_SETTINGS_SHOWN = 4


def group(entries: Sequence[Entry], split: str = "test") -> list[Experiment]:
    """Give one row to the runs that differ only in seed, fold, device and the like.

    `split` is the one whose scores the entries hold: see `judged_by`.
    """
    repeats: dict[str, list[Entry]] = {}
    for entry in entries:
        repeats.setdefault(json.dumps(_settings(entry), sort_keys=True), []).append(entry)
    all_settings = [_settings(runs[0]) for runs in repeats.values()]
    keys = _keys_to_show(all_settings)
    experiments = []
    for settings, runs in zip(all_settings, repeats.values(), strict=True):
        _warn_if_not_repeats(runs)
        shown = {key: settings.get(key, "-") for key in keys}
        experiments.append((_row(shown, runs, split), runs))
    return sorted(experiments, key=lambda pair: list(map(_sort_key, pair[0].settings.values())))


def _settings(entry: Entry) -> Settings:
    """Write out the settings that make a run the experiment that it is."""
    values = {"data": entry.data_title, "model": entry.settings.get("model.name")}
    for key, value in entry.settings.items():
        if not facts_of(key).incidental and key not in ("data.name", "model.name"):
            values[key] = value
    return {key: _cell(value) for key, value in values.items()}


def _cell(value: object) -> str:
    if isinstance(value, list):
        return "x".join(map(str, value))
    return json.dumps(value, ensure_ascii=False, default=str).strip('"')


def _keys_to_show(rows: list[Settings]) -> list[str]:
    """Choose the settings that differ. Of very many, take only enough to tell the rows apart."""
    keys = list(dict.fromkeys(key for row in rows for key in row if key not in _ALWAYS_SHOWN))
    differing = [key for key in keys if len({row[key] for row in rows if key in row}) > 1]

    def rows_told_apart(shown: list[str]) -> int:
        return len({tuple(row.get(key) for key in shown) for row in rows})

    shown = list(_ALWAYS_SHOWN)
    if len(differing) <= _MOST_SETTINGS_SHOWN:
        shown += differing
    for key in (*differing, *keys):
        if rows_told_apart([*shown, key]) > rows_told_apart(shown):
            shown.append(key)
    return shown


def _sort_key(text: str) -> tuple[float, str]:
    """Sort numbers by their value, and before all other text."""
    try:
        return float(text), ""
    except ValueError:
        return float("inf"), text


def _warn_if_not_repeats(runs: list[Entry]) -> None:
    """Warn if the runs of one row are not what its mean and spread take them for."""
    these = f"Runs in the row of {runs[0].name}"
    repeats = [run.repeat for run in runs if run.results]
    if len(set(repeats)) < len(repeats):
        log.warning(f"{these} share a seed, which understates its spread.")

    finished = [run.results for run in runs if run.results]
    code = {tuple(results.plugin_digests.values()) for results in finished}
    if len(code - {()}) > 1:
        log.warning(f"{these} were trained with different versions of a plug-in.")

    tests = [results.outcomes for results in finished if results.outcomes]
    by_name = {(test.images, test.reading) for test in tests}
    if len({(test.images, test.reading, test.pixels) for test in tests}) > len(by_name):
        log.warning(f"{these} were tested on different images that have the same names.")


def repeat_warnings(entries: Sequence[Entry]) -> None:
    """Say again, beside a report's scores, what was doubtful about how the runs' data was read."""
    runs_by_warning: dict[str, list[str]] = {}
    for entry in entries:
        for warning in entry.results.warnings if entry.results else ():
            runs_by_warning.setdefault(warning, []).append(entry.name)
    for warning, names in runs_by_warning.items():
        log.warning(f"{some_of(names, 3)}: {warning}")


def _row(settings: Settings, runs: list[Entry], split: str) -> Row:
    """Sum up the runs of one experiment."""
    done = [run.results for run in runs if run.results is not None]
    values = [results.value for results in done if results.value is not None]
    precisions = [r.mean_average_precision for r in done if r.mean_average_precision is not None]
    held_out = [results.validation for results in done if results.validation]
    validations = [scores.value for scores in held_out if scores.value is not None]
    # A published figure is a test accuracy.
    is_comparable = split == "test" and all(results.metric == "accuracy" for results in done)
    names = dict.fromkeys(run.row_name for run in runs if run.row_name)
    return Row(
        settings=settings,
        mean=_mean(values),
        std=_deviation(values),
        count=len(done),
        unfinished=len(runs) - len(done),
        parameters=done[0].parameters if done else None,
        seconds=_mean([results.time.training_seconds for results in done]),
        published=runs[0].settings.get("published.accuracy") if is_comparable else None,
        source=runs[0].settings.get("published.source"),
        mean_average_precision=_mean(precisions),
        out_of_fold=_out_of_fold(runs),
        metric=done[0].metric if done else None,
        validation=_mean(validations),
        validation_std=_deviation(validations),
        split=split,
        name=", ".join(names) or None,
    )


def _deviation(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def _mean(values: list[float]) -> float | None:
    return statistics.mean(values) if values else None


def complete_folds(runs: list[Entry]) -> list[Entry]:
    """Give one experiment's runs of those seeds that have finished every fold."""
    folds = runs[0].settings.get("data.folds")
    if not folds:
        return []
    done = {run.repeat: run for run in runs if run.results and run.results.validation}
    return [
        run for (seed, _), run in done.items() if all((seed, fold) in done for fold in range(folds))
    ]


def _out_of_fold(runs: list[Entry]) -> float | None:
    """Average the folds' validation figures, each weighted by its number of images."""
    values, images = [], []
    for run in complete_folds(runs):
        fold = run.results and run.results.validation
        if fold and fold.value is not None and fold.total:
            values.append(fold.value)
            images.append(fold.total)
    return statistics.fmean(values, images) if values else None
