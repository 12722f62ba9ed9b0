"""Finding runs' results, and grouping the repeats of one experiment. No torch is needed."""

import json
import logging
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError, model_validator

from capsctl.config import Config, config_from_dict, flat_config
from capsctl.config.keys import facts_of
from capsctl.errors import UserError
from capsctl.figures.tables import Row
from capsctl.files import reading
from capsctl.metrics import METRICS
from capsctl.run.folder import Run
from capsctl.run.outcomes import Outcomes

log = logging.getLogger(__name__)

_MOST_SETTINGS_SHOWN = 4


class _Time(BaseModel):
    training_seconds: float


class _Scores(BaseModel):
    """What a split's report says of the task's headline metric."""

    metric: str
    value: float | None  # None for clusters without labels
    accuracy: float | None = Field(None, ge=0, le=1)
    total: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _headline(cls, report: Any) -> Any:
        """Results from before format 3 name no metric, as it was always the accuracy."""
        if not isinstance(report, dict):
            return report
        named = report.get("metric")
        name = named.get("name") if isinstance(named, dict) else "accuracy"
        if name not in METRICS or name not in report:
            return report | {"metric": None}
        return report | {"metric": name, "value": report[name]}


class Results(_Scores):
    """The part of `results.json` that reports use."""

    parameters: int
    time: _Time
    classes: list[str] = []
    confusion: list[list[int]] | None = None
    mean_average_precision: float | None = None
    config: dict[str, Any]
    groups: int | None = None
    outcomes: Outcomes | None = None
    validation: _Scores | None = None


@dataclass(frozen=True)
class Entry:
    name: str
    config: Config
    results: Results | None  # None while the run is unfinished
    folder: Run | None  # None for a result file on its own


def find_entries(paths: Sequence[Path]) -> list[Entry]:
    """Run folders, result files, and folders of either. A run named twice counts once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give run folders or results.json files.")
        if not (sources := list(_search(path))):
            raise UserError(f"{path} holds no runs and no result files.")
        found |= {source.resolve(): source for source in sources}
    return [_read(source) for source in found.values()]


def _search(path: Path, given: bool = True) -> Iterator[Path]:
    if path.is_dir() and Run(path).is_planned:
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and not (
                child.is_symlink() and path.resolve().is_relative_to(child.resolve())
            ):
                yield from _search(child, given=False)
    elif given and (run := Run.around(path)):
        yield run.path
    elif given or (path.suffix == ".json" and b'"training_seconds"' in path.read_bytes()):
        yield path


def _read(source: Path) -> Entry:
    folder = Run(source) if source.is_dir() else None
    file = folder.results_file if folder else source
    name = source.resolve().name if folder else source.stem
    name = source.resolve().parent.name if file == source and name == "results" else name
    if folder and not file.exists():
        return Entry(name, folder.config, None, folder)
    with reading(file, "a run's results"):
        try:
            results = Results.model_validate(json.loads(file.read_bytes()))
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise ValueError(f"it has no valid '{where}'") from error
    # A folder's own config has absolute paths, like those of its unfinished siblings.
    config = folder.config if folder else config_from_dict(results.config, str(file))
    return Entry(name, config, results, folder)


def _settings(config: Config) -> dict[str, str]:
    flat = {"data": config.data.title, "model": config.model.name} | flat_config(config)
    return {
        key: "x".join(map(str, value))
        if isinstance(value, list)
        else json.dumps(value, ensure_ascii=False).strip('"')
        for key, value in flat.items()
        if not facts_of(key).incidental and key not in ("data.name", "model.name")
    }


def _telling_keys(experiments: list[dict[str, str]]) -> list[str]:
    """The settings that differ. Of very many, only enough to tell the rows apart."""
    keys = list(dict.fromkeys(key for settings in experiments for key in settings))[2:]
    differing = [key for key in keys if len({s[key] for s in experiments if key in s}) > 1]

    def distinct(shown: list[str]) -> int:
        return len({tuple(settings.get(key) for key in shown) for settings in experiments})

    shown = ["data", "model"]
    if len(differing) <= _MOST_SETTINGS_SHOWN:
        shown += differing
    for key in (*differing, *keys):
        if distinct([*shown, key]) > distinct(shown):
            shown.append(key)
    return shown


def _natural(text: str) -> tuple[float, str]:
    try:
        return float(text), ""
    except ValueError:
        return float("inf"), text


def group(entries: Sequence[Entry]) -> list[tuple[Row, list[Entry]]]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(json.dumps(_settings(entry.config), sort_keys=True), []).append(entry)
    experiments = [_settings(members[0].config) for members in groups.values()]
    keys = _telling_keys(experiments)
    rows = [
        (_row({key: settings.get(key, "-") for key in keys}, members), members)
        for settings, members in zip(experiments, groups.values(), strict=True)
    ]
    return sorted(rows, key=lambda pair: list(map(_natural, pair[0].settings.values())))


def _row(settings: dict[str, str], members: list[Entry]) -> Row:
    done = [entry.results for entry in members if entry.results is not None]
    repeats = [(entry.config.seed, entry.config.data.fold) for entry in members if entry.results]
    if len(set(repeats)) < len(repeats):
        log.warning(
            f"Runs in the row of {members[0].name} share a seed, which understates its spread."
        )
    values = [results.value for results in done if results.value is not None]
    published = members[0].config.published
    precisions = [r.mean_average_precision for r in done if r.mean_average_precision is not None]
    return Row(
        settings=settings,
        mean=statistics.mean(values) if values else None,
        std=statistics.stdev(values) if len(values) > 1 else None,
        count=len(done),
        unfinished=len(members) - len(done),
        parameters=done[0].parameters if done else None,
        seconds=statistics.mean(results.time.training_seconds for results in done)
        if done
        else None,
        published=published.accuracy,
        source=published.source,
        mean_average_precision=statistics.mean(precisions) if precisions else None,
        out_of_fold=_out_of_fold(members),
        metric=done[0].metric if done else None,
    )


def complete_folds(members: list[Entry]) -> list[Entry]:
    """The runs of those seeds that have finished every fold."""
    done = {
        (e.config.seed, e.config.data.fold): e
        for e in members
        if e.results and e.results.validation
    }
    folds = range(members[0].config.data.folds or 0)
    return [e for (seed, _), e in done.items() if folds and all((seed, f) in done for f in folds)]


def _out_of_fold(members: list[Entry]) -> float | None:
    """Average the folds' validation figures, each weighted by its number of images."""
    folds = [entry.results.validation for entry in complete_folds(members) if entry.results]
    scored = [(f.value, f.total) for f in folds if f and f.value is not None and f.total]
    return statistics.fmean(*zip(*scored, strict=True)) if scored else None
