"""Finding runs, and reading their settings and results. No torch is needed."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, Field, ValidationError, model_validator

from capsctl import limits
from capsctl.config import config_from_dict, flat_config
from capsctl.config.layers import file_layers, tree_layer
from capsctl.config.loading import with_whole_label_map
from capsctl.config.registry import REGISTRIES
from capsctl.errors import UserError, some_of, suggest
from capsctl.experiments.folders import STUDY_FILE, row_names_in
from capsctl.files import read_text, reading
from capsctl.metrics import ALL_METRICS, METRICS
from capsctl.run.folder import Run
from capsctl.run.outcomes import Outcomes
from capsctl.run.provenance import arrays_digest


class _Time(BaseModel):
    training_seconds: float


class _Scores(BaseModel):
    """What a split's report says of the task's headline metric."""

    metric: str
    value: float | None  # None for clusters without labels
    accuracy: float | None = Field(None, ge=0, le=1)
    total: int | None = None
    figures: dict[str, float | None] = {}  # all of `ALL_METRICS` that it has

    @model_validator(mode="before")
    @classmethod
    def _headline(cls, report: Any) -> Any:
        """Find the headline metric. Results from before format 3 name none: it is the accuracy."""
        if not isinstance(report, dict):
            return report
        named = report.get("metric")
        name = named.get("name") if isinstance(named, dict) else "accuracy"
        if name not in METRICS or name not in report:
            return report | {"metric": None}
        figures = {other: report[other] for other in ALL_METRICS if other in report}
        return report | {"metric": name, "value": report[name], "figures": figures}


class Results(_Scores):
    """The part of `results.json` that reports use."""

    name: str | None = None  # of the run, where one file holds many
    parameters: int
    time: _Time
    classes: list[str] = []
    confusion: list[list[int]] | None = None
    mean_average_precision: float | None = None
    config: dict[str, Any]
    groups: int | None = None
    outcomes: Outcomes | None = None
    validation: _Scores | None = None
    warnings: list[str] = []
    arrays: str | None = None  # see `run/provenance.py` for these two
    plugin_digests: dict[str, str] = {}


@dataclass(frozen=True)
class Entry:
    """One run of a report."""

    name: str
    settings: dict[str, Any]  # its config by dotted keys, which needs none of its plug-ins
    results: Results | None  # None while the run is unfinished
    folder: Run | None  # None for a result file on its own
    row_name: str | None = None  # what its sweep file calls its row

    @property
    def repeat(self) -> tuple[int, int]:
        """Give the seed and the fold, which tell the runs of one experiment apart."""
        return self.settings.get("seed", 0), self.settings.get("data.fold", 0)

    @property
    def data_title(self) -> str:
        """Give what results call the run's data, as `DataConfig.title` does."""
        name = self.settings.get("data.label") or self.settings.get("data.name")
        return str(name or Path(str(self.settings.get("data.path"))).name)


def judged_by(entries: Sequence[Entry], metric: str | None, split: str) -> list[Entry]:
    """Put another metric, or validation's figures, in the place of each run's test headline."""
    finished = [entry.results for entry in entries if entry.results]
    if split == "val" and finished and not any(results.validation for results in finished):
        raise UserError("--split val: no run held anything out. Train with data.val_fraction=0.1.")
    known = {name for results in finished for name in results.figures}
    if metric is not None and metric not in (known or ALL_METRICS):
        advice = f"They have {some_of(sorted(known), 20)}." if metric in ALL_METRICS else ""
        advice = advice or suggest(metric, known or ALL_METRICS)
        raise UserError(f"--metric {metric}: the runs have no such figure. {advice}")
    return [
        replace(entry, results=entry.results and _judged(entry.results, metric, split))
        for entry in entries
    ]


def _judged(results: Results, metric: str | None, split: str) -> Results:
    metric = metric or results.metric
    if (metric, split) == (results.metric, "test"):
        return results
    changes: dict[str, Any] = {"metric": metric, "value": results.figures.get(metric)}
    held_out = results.validation.figures if results.validation else {}
    if results.validation:
        changed = {"metric": metric, "value": held_out.get(metric)}
        changes["validation"] = results.validation.model_copy(update=changed)
    if results.outcomes:  # which still say which images were tested, but are of the headline
        changes["outcomes"] = results.outcomes.model_copy(update={"correct": None, "values": None})
    if split == "val":  # nothing of the test is left
        changes |= {"value": held_out.get(metric), "outcomes": None, "confusion": None}
        changes["mean_average_precision"] = held_out.get("mean_average_precision")
    return results.model_copy(update=changes)


def find_entries(paths: Sequence[Path]) -> list[Entry]:
    """Read run folders, result files, and folders of either. A run named twice counts once."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give run folders or results.json files.")
        if path.is_dir():
            sources = list(_runs_under(path))
        else:
            run = Run.around(path)
            sources = [run.path if run else path]
        if not sources:
            raise UserError(f"{path} holds no runs and no result files.")
        found |= {source.resolve(): source for source in sources}
    return [entry for path in found.values() for entry in _read_source(path)]


def _read_source(path: Path) -> list[Entry]:
    """Read a run's folder, a result file, or JSON Lines with one run's name and results a line."""
    if path.is_dir():
        return [_read_run(Run(path))]
    if path.suffix == ".jsonl":
        with reading(path, "a run's results"):
            lines = [line for line in path.read_bytes().splitlines() if line.strip()]
            if not lines:
                raise ValueError("it is empty")
        found = [_parse_results(line, path) for line in lines]
        return [_entry_of(results.name or path.stem, results, path) for results in found]
    name = path.resolve().parent.name if path.stem == "results" else path.stem
    return [_entry_of(name, _read_results(path), path)]


def _runs_under(folder: Path) -> Iterator[Path]:
    """Yield the folder if it is a run, or else the runs and result files at any depth in it."""
    if Run(folder).is_planned:
        yield folder
        return
    if (folder / STUDY_FILE).exists():  # its `best` is a copy of one of these
        yield from (path for path in sorted(folder.glob("runs/*")) if Run(path).is_planned)
        return
    for child in sorted(folder.iterdir()):
        leads_back_up = child.is_symlink() and folder.resolve().is_relative_to(child.resolve())
        if child.name.startswith(".") or leads_back_up:
            continue
        if child.is_dir():
            yield from _runs_under(child)
        elif child.suffix in (".json", ".jsonl") and b'"training_seconds"' in child.read_bytes():
            yield child


def _read_run(run: Run) -> Entry:
    """Read a run's folder. Its own config has absolute paths, like its unfinished siblings'."""
    results = _read_results(run.results_file) if run.is_finished else None
    try:
        settings = flat_config(run.config)
    except UserError:
        file_layers(run.config_file)  # which refuses a file that is not safe YAML
        settings = _unchecked(yaml.safe_load(read_text(run.config_file, limits.CONFIG_BYTES)))
        if not _names_a_plugin(settings):
            raise
    arrays = (results and results.arrays) or arrays_digest(settings.get("data.path"), run)
    path = run.path.resolve()
    row_name = row_names_in(path.parent).get(path.name)
    return Entry(path.name, _with_arrays(settings, arrays), results, run, row_name)


def _entry_of(name: str, results: Results, file: Path) -> Entry:
    """Make an entry of the results in a file that lies in no run's folder."""
    try:
        settings = flat_config(config_from_dict(results.config, str(file)))
    except UserError:
        settings = _unchecked(results.config)
        if not _names_a_plugin(settings):
            raise
    return Entry(name, _with_arrays(settings, results.arrays), results, None)


def _read_results(file: Path) -> Results:
    with reading(file, "a run's results"):
        return _parse_results(file.read_bytes(), file)


def _parse_results(content: bytes, file: Path) -> Results:
    with reading(file, "a run's results"):
        try:
            return Results.model_validate(json.loads(content))
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise ValueError(f"it has no valid '{where}'") from error


def _unchecked(config: dict[str, Any]) -> dict[str, Any]:
    """Flatten a stored config as it stands, for a plug-in that is absent or has other options."""
    layer = with_whole_label_map(tree_layer(config, ""))
    return {key: setting.value for key, setting in layer.items()}


def _names_a_plugin(settings: dict[str, Any]) -> bool:
    """Say whether the settings name a model, router or data set that is not built in."""
    for key, registry in REGISTRIES.items():
        if name := settings.get(key):
            entry = registry.get(str(name))
            if entry is None or entry.plugin:
                return True
    return False


def _with_arrays(settings: dict[str, Any], digest: str | None) -> dict[str, Any]:
    """Put the digest of a run's arrays, if it has any, in place of the path of its own copy."""
    return settings | {"data.path": f"arrays {digest}"} if digest else settings
