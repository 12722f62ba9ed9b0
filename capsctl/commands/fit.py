"""A training from end to end, inside a folder that is already claimed."""

import logging
import math
import platform
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from capsctl import __version__
from capsctl.commands.final_test import final_test
from capsctl.commands.fine_tuning import start_from
from capsctl.commands.views import view_for
from capsctl.config import Config
from capsctl.data.kinds import kind_of
from capsctl.data.loading import Check, fingerprint, load_dataset, with_statistics
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset
from capsctl.errors import UserError
from capsctl.files import reading, write_json, write_text
from capsctl.models import Network
from capsctl.run.checkpoint import Checkpoint
from capsctl.run.folder import Run
from capsctl.run.trained import data_of
from capsctl.runtime.devices import Runtime, set_up
from capsctl.runtime.distributed import ProcessGroup, join_process_group
from capsctl.tasks import task_for
from capsctl.training.loop import Trainer
from capsctl.training.memory import fit_in_memory
from capsctl.training.recorder import Recorder, RunRecorder

log = logging.getLogger(__name__)


def fit(config: Config, run: Run | None, start: Checkpoint | None) -> None:
    """Train from scratch or from `start`, and then test once.

    Under `torchrun`, only the first process has a `run` to write into.
    """
    runtime = set_up(config.runtime)
    with join_process_group(runtime.device) as processes:

        def plan_memory(spec: DataSpec, images: int) -> tuple[Runtime, list[str]]:
            return fit_in_memory(config, spec, runtime, processes.size, images)

        dataset = load_data(config, start, plan_memory)
        runtime, kernels = plan_memory(dataset.spec, len(dataset.splits["train"]))
        trainer = make_trainer(config, dataset, start, runtime, processes)
        if run is not None and trainer.finished and run.is_finished:
            return _test_again(run, config, dataset)
        faster = trainer.accelerate()
        _announce(trainer, dataset, run, faster.techniques or kernels)
        for note in faster.notes:
            log.info(note)
        recorder = Recorder() if run is None else _open_folder(run, trainer, dataset)
        trainer.run(recorder)
    if run is None or not isinstance(recorder, RunRecorder):
        return

    facts, step, features = (
        training_facts(trainer, dataset, processes),
        trainer.step,
        trainer.stages.memory,
    )
    del trainer  # its data, optimiser and graph would crowd the device
    results = final_test(run, dataset, step, features)
    picture = next(iter(view_for(results["task"]).first_charts), None)
    recorder.test_results(step, results["metric"]["value"], picture)
    run.write_results(results | facts)


def _test_again(run: Run, config: Config, dataset: Dataset) -> None:
    """Test a finished run under changed settings, such as test-time augmentation.

    No step is taken, so the stored record of how it was trained stays as it is.
    """
    stored = run.config if run.is_planned else config
    config = config.model_copy(update={"train": stored.train, "runtime": stored.runtime})
    if config != stored:
        run.write_config(config)
        earlier = {key: value for key, value in run.results.items() if key != "aids"}
        run.write_results(earlier | final_test(run, dataset, earlier["steps"], {}))


def load_data(config: Config, start: Checkpoint | None, check: Check) -> Dataset:
    """Load and measure a new run's data, or reload a resumed run's and check that it is the same.

    `check` refuses a run that would not fit in memory, before the images are decoded.
    """
    if start is None:
        dataset = with_statistics(load_dataset(config.data, config.seed, check=check))
        dataset = replace(dataset, spec=task_for(dataset.spec).fitted_to(dataset.splits["train"]))
    else:
        dataset = data_of(start, config)
        split = dataset.splits.get("train")
        if split is None or fingerprint(split) != start.spec.fingerprint:
            raise UserError(
                "Cannot resume: the training images or labels are not the ones that this run "
                "started with. Restore them, or start a new run."
            )
    train = config.train
    uses_validation = (
        train.patience or train.target_accuracy or train.validate_every or train.fine_tune_steps
    )
    if uses_validation and "val" not in dataset.splits:
        raise UserError("Validation is set up, but no image is held out. Set data.val_fraction.")
    return dataset


def make_trainer(
    config: Config,
    dataset: Dataset,
    start: Checkpoint | None,
    runtime: Runtime,
    processes: ProcessGroup,
) -> Trainer:
    """Build the network with its first weights, and the trainer with any state to go on from."""
    if start is None:
        torch.manual_seed(config.seed)
        network = Network(config, dataset.spec)
        if config.model.init_from is None:
            network.encoder.load_pretrained()
        else:
            dataset = start_from(Path(config.model.init_from), network, dataset)
    else:
        network = start.network(config)
        network.refitted = None  # it only fits the weights as they are now
    runtime.place(network)
    trainer = Trainer(network, dataset, runtime, processes)
    if start is not None:
        with reading(start.path, "a checkpoint to resume"):
            trainer.load_state_dict(start.step, start.training)
            planned = int(start.training["total_steps"])
        if (parent := Run.around(start.path)) and not parent.has_best():
            trainer.selection.best_merit = -math.inf  # a lost best must not outrank later ones
        _check_length(trainer, planned)
    return trainer


def _check_length(trainer: Trainer, planned: int) -> None:
    """Refuse a resumed run that is past its new end, and say if that end has moved."""
    if trainer.total < trainer.step:
        raise UserError(
            f"This run is already at step {trainer.step:,}, past the {trainer.total:,} asked for. "
            "Raise train.epochs or train.max_steps."
        )
    if trainer.total != planned:
        stretched = trainer.config.train.rises_and_falls or trainer.network.encoder.scheduled_loss
        note = " Its schedule depends on its length, and is stretched to fit." if stretched else ""
        log.info(f"The run now ends at step {trainer.total:,} instead of {planned:,}.{note}")
    if trainer.finished:
        advice = "raise its limit"
        if trainer.step == trainer.config.train.max_steps:
            advice += ", train.max_steps"
            if trainer.config.train.fine_tune_steps:
                advice += ", which counts train.fine_tune_steps too"
        log.info(f"This run is already finished. To train it further, {advice}.")


def _announce(trainer: Trainer, dataset: Dataset, run: Run | None, kernels: list[str]) -> None:
    """Log what is about to be trained, on what, and for how long."""
    config, spec = trainer.config, dataset.spec
    splits = [name for name in ("train", "val", "test") if name in dataset.splits]
    sizes = ", ".join(f"{len(dataset.splits[name]):,} {name}" for name in splits)
    parameters = sum(parameter.numel() for parameter in trainer.network.parameters())
    several = f", {trainer.processes.size} processes" if trainer.processes.size > 1 else ""
    resumed = f", resuming after step {trainer.step:,}" if trainer.step else ""
    steps, tuning = trainer.stages.first, trainer.total - trainer.stages.first
    floor = " (train.min_steps)" if steps == config.train.min_steps else ""
    log.info(f"Run      {run.path if run else ''}")
    log.info(f"Data     {config.data.title}: {sizes}; {kind_of(spec).describe()}")
    if spec.windowed:
        log.info("Values   each DICOM file's own window is black to white")
    elif spec.value_range:
        log.info("Values   {:g} is black and {:g} is white".format(*spec.value_range))
    view_for(trainer.task.name, spec.input).announce(config, spec)
    log.info(f"Model    {config.model.name}, {parameters:,} parameters")
    if (backbone := trainer.network.staged_backbone) is not None:
        later = f"; then {tuning:,} steps on augmented ones" if tuning else ""
        plan = f"frozen, on plain images{later}"
        log.info(f"Backbone {backbone.name} at {backbone.size[0]}x{backbone.size[1]}: {plan}")
    log.info(f"Device   {trainer.runtime.describe(kernels)}{several}")
    batch = kind_of(spec).reworded(f"{config.train.batch_size} images")
    log.info(f"Steps    {steps:,}{floor}, of {batch} each{resumed}")


def write_start(run: Run, trainer: Trainer, dataset: Dataset) -> None:
    """Write what is known before the first step."""
    run.set_aside_damage()
    run.write_config(trainer.config)
    if dataset.assignments is not None:
        write_json(run.splits_file, dataset.assignments)
    if dataset.duplicates:
        write_text(run.duplicates_file, dataset.duplicates)


def _open_folder(run: Run, trainer: Trainer, dataset: Dataset) -> RunRecorder:
    """Begin the run's folder, and give the recorder of the rest."""
    write_start(run, trainer, dataset)
    pictures = view_for(trainer.task.name, dataset.spec.input).training_pictures
    return RunRecorder(run, trainer.evaluated_model, trainer.step, pictures)


def training_facts(trainer: Trainer, dataset: Dataset, processes: ProcessGroup) -> dict[str, Any]:
    """Gather what `results.json` says of the training itself."""
    metric = trainer.selecting if trainer.selection.has_best else None
    facts: dict[str, Any] = {}
    if trainer.timings.chosen:
        facts["timings"] = trainer.timings.model_dump(exclude={"case"})
    return facts | {
        "parameters": sum(parameter.numel() for parameter in trainer.network.parameters()),
        "train_images": len(dataset.splits["train"]),
        "steps": trainer.step,
        "epochs": round(trainer.step / trainer.sampler.steps_per_epoch, 3),
        "best_val_accuracy": trainer.selection.best_merit if metric and metric.is_share else None,
        "selected_by": metric and metric.name,
        "time": {
            "training_seconds": round(trainer.seconds, 1),
            "finished": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        },
        "versions": {
            "capsctl": __version__,
            "python": platform.python_version(),
            "torch": version("torch"),
        },
        "hardware": trainer.runtime.hardware() | {"processes": processes.size},
    }
