"""`capsctl study`, from its arguments to its report."""

import logging
import shlex
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from capsctl.commands.train import run_name
from capsctl.commands.views import view_for
from capsctl.config.keys import config_keys
from capsctl.config.layers import Layer, file_layers, merge, override_layer
from capsctl.config.loading import resolve
from capsctl.config.presets import find_config, preset_for_own_data
from capsctl.config.schema import LENGTHS
from capsctl.config.search import Space, describe_space, split_arguments, with_settings
from capsctl.data.kinds import kind_of
from capsctl.errors import Stopped, UserError
from capsctl.experiments.folders import STUDY_FILE, claim, default_folder, plugin_flags, recipe
from capsctl.experiments.study.contenders import choose_backbone, pick_contenders
from capsctl.experiments.study.data import StudyData, refuse_doubts, settle_data
from capsctl.experiments.study.findings import Findings
from capsctl.experiments.study.page import write_report
from capsctl.experiments.study.plan import Planner
from capsctl.experiments.study.record import Record, StudyFolder
from capsctl.experiments.study.workflow import Workflow
from capsctl.experiments.trainings import Trainings, quietly, steps_of
from capsctl.figures.console import say, table
from capsctl.files import writing
from capsctl.metrics import ALL_METRICS
from capsctl.run.folder import Run

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 30


@dataclass(frozen=True)
class Request:
    """Holds the arguments of `capsctl study`."""

    path: Path
    arguments: Sequence[str] = ()
    added: Sequence[str] = ()
    minutes: float | None = None
    trials: int | None = None
    folder: Path | None = None
    accepts_warnings: bool = False

    @property
    def command(self) -> str:
        """Write the command line that repeats the study, in a folder of its own choice."""
        words = ["capsctl", "study", str(self.path), *self.arguments]
        words += [word for text in self.added for word in ("--add", text)]
        if self.minutes is not None:
            words += ["--minutes", f"{self.minutes:g}"]
        if self.trials is not None:
            words += ["--trials", str(self.trials)]
        if self.accepts_warnings:
            words.append("--accept-warnings")
        return shlex.join([*words, *plugin_flags()])


def study(request: Request, started: float) -> dict[str, Any]:
    """Do a study, or what is left of it, and give its summary. `started` is by `monotonic`."""
    layers, space, given, added, backbone = _read_arguments(request)
    identity = recipe(resolve(layers, "the study")) | {"the search": describe_space(space)}
    if backbone:
        identity |= recipe(with_settings(layers, {"model.backbone": backbone}, "the study"))
    identity |= {"--add": added, "--trials": request.trials}
    name = f"study-{run_name(request.path.resolve().name)}"
    folder = StudyFolder(request.folder or default_folder(name, identity | {"": request.minutes}))

    trainings = Trainings()
    with quietly():
        data = settle_data(layers, given, trainings)
    if not request.accepts_warnings:
        refuse_doubts(data)
    contenders = pick_contenders(data, space, given, added, backbone)
    claim(folder.path, STUDY_FILE, identity | {"the data's digest": data.digest})
    with Run(folder.path).locked():
        log.info(f"Study    {folder.path}")
        record = folder.read_record() or _new_record(request, data, folder)
        if record.summary is not None and folder.report.exists():
            log.info("This study has ended. For another one, choose another --run-dir.")
            return _with_paths(record.summary, folder)
        planner = _planner(request, data, given)
        workflow = Workflow(folder, record, data, planner, trainings, started)
        try:
            if record.summary is None:
                record.command, record.minutes = request.command, request.minutes
                if request.minutes is None and request.trials is None:
                    record.minutes = DEFAULT_MINUTES
                workflow.prepare(contenders, needs_backbone="model.backbone" in given)
                workflow.run()
                _keep_best(folder, record)
                workflow.save()
            with quietly():
                findings = Findings(folder, record, data, contenders, planner, trainings)
                record.summary = write_report(findings)
            folder.write_record(record)
        except Stopped as stop:
            workflow.save()
            stop.args = ("Stopped. The same command goes on from here.",)
            raise
        _drop_other_checkpoints(folder, record, data)
    return _with_paths(record.summary, folder)


class _Arguments(NamedTuple):
    """What a request's arguments mean."""

    layers: list[Layer]  # of the capsule network's config
    space: Space  # the keys to search
    given: set[str]  # the keys with one value
    added: list[str]  # contenders
    backbone: str | None


def _read_arguments(request: Request) -> _Arguments:
    """Sort the arguments, and lay those with one value over the preset that suits the data."""
    if not request.path.exists():
        raise UserError(f"{request.path} does not exist. Give a folder, a table or an NPZ.")
    added, arguments = list(request.added), []
    for argument in request.arguments:
        if argument.startswith("model.name="):  # which can only mean more contenders
            added += argument.partition("=")[2].split(",")
        else:
            arguments.append(argument)
    fixed, space = split_arguments(arguments)
    preset_name = preset_for_own_data(fixed)
    preset = file_layers(find_config(preset_name))
    if "model.head" not in config_keys(merge(preset)["model.name"].value):
        raise UserError(
            "This kind of data has only a model that learns without labels, and no CNN to compare "
            f"it with. Use `capsctl train {preset_name}`, or `capsctl tune`."
        )
    own = override_layer([f"data.path={request.path}", *fixed])
    # A refitted decoder only makes better pictures, which no score needs.
    layers = [*preset, override_layer(["train.refit_steps=0"]), own]
    if backbone := choose_backbone(preset, own):
        # This switches off any keys of the backbone, for the contenders that have none.
        layers.append(override_layer(["model.backbone=null"]))
    return _Arguments(layers, space, set(own), added, backbone)


def _new_record(request: Request, data: StudyData, folder: StudyFolder) -> Record:
    """Say what the data is, with every warning, and begin the record with that."""
    spec, splits = data.dataset.spec, data.dataset.splits
    checked = view_for(spec.task, spec.input).check_data(data.config, folder.preview)
    checked |= {"skipped": len(checked["skipped"]), "files": None, "duplicates": None}
    sizes = ", ".join(f"{len(splits[name]):,} {name}" for name in ("train", "val", "test"))
    log.info(f"Data     {data.config.data.title}: {sizes}; {kind_of(spec).describe()}")
    for note in data.notes:
        log.info(f"         {note}")
    return Record(command=request.command, data=checked)


def _planner(request: Request, data: StudyData, given: set[str]) -> Planner:
    """Make the planner, which leaves alone what the user has set."""
    steps = steps_of(data.config, data.dataset)
    fixed = {} if request.trials is None else {"trials": request.trials}
    if given & set(LENGTHS):
        fixed["steps"] = steps
    return Planner(steps, data.folds, len(data.dataset.splits["test"]), fixed)


def _keep_best(folder: StudyFolder, record: Record) -> None:
    """Copy the chosen run to `best`."""
    assert record.chosen is not None
    with writing(folder.best.path):
        shutil.copytree(folder.run(*record.chosen), folder.best, dirs_exist_ok=True)


def _drop_other_checkpoints(folder: StudyFolder, record: Record, data: StudyData) -> None:
    """Keep the weights of each contender's best run alone, as a study may have a hundred."""
    for name, entrant in record.entrants.items():
        merits = [data.metric.merit(final.validation) for final in entrant.finals]
        for number in set(range(len(merits))) - {merits.index(max(merits))}:
            shutil.rmtree(folder.run(name, number).checkpoints, ignore_errors=True)


def _with_paths(summary: dict[str, Any], folder: StudyFolder) -> dict[str, Any]:
    return summary | {"best": str(folder.best.path), "report": str(folder.report)}


def show_summary(summary: dict[str, Any]) -> None:
    """Print the table of scores, the answer, and where the rest is."""
    metric = ALL_METRICS[summary["metric"]["name"]]
    rows = [
        [model["name"], *(metric.format(model[split]) for split in ("validation", "test"))]
        for model in summary["models"]
    ]
    table(["model", f"validation {metric.title}", f"test {metric.title}"], rows)
    for paragraph in (*summary["answer"], *summary["warnings"]):
        say(f"\n{textwrap.fill(paragraph, 100)}")
    say(f"\nReport   {summary['report']}\nNetwork  {summary['best']}")
