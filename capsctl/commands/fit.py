"""A training from end to end, inside a folder that is already claimed."""

import json
import logging
import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from capsctl import __version__
from capsctl.commands.evaluate import Options, evaluate_runs
from capsctl.config import Config, config_to_dict, config_to_yaml
from capsctl.data.loading import load_dataset, measured
from capsctl.data.split import Dataset
from capsctl.errors import UserError, some_of
from capsctl.files import reading, write_json, write_text
from capsctl.models import Network
from capsctl.run.checkpoint import Checkpoint
from capsctl.run.folder import RunFolder
from capsctl.run.trained import open_run
from capsctl.runtime.devices import Runtime, set_up
from capsctl.runtime.distributed import Team, join_team
from capsctl.training.loop import Trainer
from capsctl.training.memory import check_fits
from capsctl.training.recorder import Recorder, RunRecorder

log = logging.getLogger(__name__)


def fit(
    config: Config, folder: RunFolder | None, start: Checkpoint | None
) -> tuple[Path, dict[str, Any]] | None:
    """Train, then test once. Every process but the leader has no `folder`, and gives nothing."""
    runtime = set_up(config.runtime)
    with join_team(runtime.device) as team:
        dataset = _load_data(config, start)
        trainer = _make_trainer(config, dataset, start, runtime, team)
        if folder is not None and trainer.finished and folder.results.exists():
            with reading(folder.results, "a run's results"):  # nothing new, so its record stands
                return folder.path, dict(json.loads(folder.results.read_bytes()))
        _announce(trainer, dataset, folder, trainer.accelerate())
        recorder = Recorder() if folder is None else _open_folder(folder, trainer, dataset, start)
        trainer.run(recorder)
    if folder is None or not isinstance(recorder, RunRecorder):
        return None

    facts, step = _facts(trainer, dataset, team), trainer.step
    del trainer  # its data, optimiser and graph would crowd the device
    run = open_run(folder.path, [f"runtime.device={runtime.device}"])
    run.dataset = dataset
    results = evaluate_runs([run], Options()) | facts
    recorder.test_results(step, results["accuracy"])
    write_json(folder.results, results | {"runs": [folder.path.resolve().name]})
    return folder.path, results


def _load_data(config: Config, start: Checkpoint | None) -> Dataset:
    if start is None:
        dataset = measured(load_dataset(config.data, config.seed))
    else:
        dataset = load_dataset(config.data, config.seed, start.spec, start.saved_splits())
        if (
            "train" not in dataset.splits
            or measured(dataset).spec.fingerprint != start.spec.fingerprint
        ):
            raise UserError(
                "Cannot resume: the training images or labels are not the ones that this run "
                "started with. Restore them, or start a new run."
            )
    train = config.train
    if "val" not in dataset.splits and (
        train.patience or train.target_accuracy or train.validate_every
    ):
        raise UserError("Validation is set up, but no image is held out. Set data.val_fraction.")
    return dataset


def _make_trainer(
    config: Config, dataset: Dataset, start: Checkpoint | None, runtime: Runtime, team: Team
) -> Trainer:
    check_fits(config, dataset.spec, runtime.memory(), team.size, len(dataset.splits["train"]))
    if start is None:
        torch.manual_seed(config.seed)
        network = Network(config, dataset.spec)
        network.encoder.load_pretrained()
    else:
        network = start.network(config)
    runtime.place(network)
    trainer = Trainer(network, dataset, runtime, team)
    if start is not None:
        with reading(start.path, "a checkpoint to resume"):
            trainer.load_state_dict(start.step, start.training)
            planned = int(start.training["total_steps"])
        _check_length(trainer, planned)
    return trainer


def _check_length(trainer: Trainer, planned: int) -> None:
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
        log.info("This run is already finished. To train it further, raise its limit.")


def _announce(
    trainer: Trainer, dataset: Dataset, folder: RunFolder | None, techniques: list[str]
) -> None:
    config, spec = trainer.config, dataset.spec
    sizes = ", ".join(
        f"{len(dataset.splits[s]):,} {s}" for s in ("train", "val", "test") if s in dataset.splits
    )
    parameters = sum(parameter.numel() for parameter in trainer.network.parameters())
    processes = f", {trainer.team.size} processes" if trainer.team.size > 1 else ""
    resumed = f", resuming after step {trainer.step:,}" if trainer.step else ""
    channels = f"{spec.channels} channel{'s' * (spec.channels > 1)}"
    log.info(f"Run      {folder.path if folder else ''}")
    log.info(f"Data     {config.data.title}: {sizes}; {spec.size[0]}x{spec.size[1]}, {channels}")
    log.info(f"Classes  {len(spec.classes)}: {some_of(spec.classes, 12)}")
    log.info(f"Model    {config.model.name}, {parameters:,} parameters")
    log.info(f"Device   {', '.join([trainer.runtime.describe(), *techniques])}{processes}")
    log.info(f"Steps    {trainer.total:,} of {config.train.batch_size} images{resumed}")


def _open_folder(
    folder: RunFolder, trainer: Trainer, dataset: Dataset, start: Checkpoint | None
) -> RunRecorder:
    write_text(folder.config, config_to_yaml(trainer.config))
    if dataset.assignments is not None:
        write_json(folder.splits, dataset.assignments)
    folder.results.unlink(missing_ok=True)  # its presence marks a finished run
    if start is not None and start.path == folder.checkpoint("previous"):
        start.path.replace(folder.checkpoint("last"))  # or the damaged one would become the spare
    return RunRecorder(folder, trainer.product, trainer.step)


def _facts(trainer: Trainer, dataset: Dataset, team: Team) -> dict[str, Any]:
    config = config_to_dict(trainer.config)
    for key in ("path", "root"):  # results get shared, so they say no more of the disk than needed
        if config["data"][key] and (path := Path(config["data"][key])).is_relative_to(Path.cwd()):
            config["data"][key] = path.relative_to(Path.cwd()).as_posix()
    best = trainer.selection.best_accuracy
    return {
        "config": config,
        "parameters": sum(parameter.numel() for parameter in trainer.network.parameters()),
        "train_images": len(dataset.splits["train"]),
        "steps": trainer.step,
        "epochs": round(trainer.step / trainer.sampler.steps_per_epoch, 3),
        "best_val_accuracy": best if best >= 0 else None,
        "time": {
            "training_seconds": round(trainer.seconds, 1),
            "finished": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        },
        "versions": {
            "capsctl": __version__,
            "python": platform.python_version(),
            "torch": version("torch"),
        },
        "hardware": trainer.runtime.hardware() | {"processes": team.size},
    }
