"""Opening a trained run: its checkpoint, its model and its data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from capsctl.config import Config, config_to_dict, with_overrides
from capsctl.config.keys import config_keys, facts_of
from capsctl.data.kinds import kind_of
from capsctl.data.loading import fingerprint, reload_dataset
from capsctl.data.own.catalog import is_place_in_array
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError
from capsctl.models import Network
from capsctl.run import pretrained
from capsctl.run.checkpoint import Checkpoint, load_checkpoint
from capsctl.run.folder import Run
from capsctl.runtime import devices
from capsctl.tasks import Task

log = logging.getLogger(__name__)

_ARCHITECTURE_KEYS = ("standardize", "crop", "clusters")  # of `data`; each model has only some


def open_checkpoint(run: Path) -> Checkpoint:
    """Load what a RUN argument means: a folder's best checkpoint, a file, or a packaged model."""
    run = pretrained.find(run) or run
    if not run.exists():
        raise UserError(f"{run} does not exist. Give a run folder or a checkpoint file.")
    return Run(run).best() if run.is_dir() else load_checkpoint(run)


def portable(config: Config, overrides: Sequence[str], run: Run | None) -> Config:
    """Apply overrides to a stored config, and drop what only held on the machine that wrote it."""
    given = {override.partition("=")[0] for override in overrides}
    device, path = config.runtime.device, Path(config.data.path or "")
    if "runtime.device" not in given and device != "auto" and devices.problem_with(device):
        log.info(f"This machine has no {device} that works, so runtime.device is auto.")
        config = with_overrides(config, "runtime.device=auto", "runtime.precision=auto")
    if "data.root" not in given and config.data.root and not Path(config.data.root).exists():
        config = with_overrides(config, "data.root=null")
    # Arrays from Python lie in the run's own folder, and move along with it.
    if run and run.arrays_file.exists() and path.name == run.arrays_file.name:
        data = config.data.model_copy(update={"path": str(run.arrays_file.absolute())})
        config = config.model_copy(update={"data": data})
    return with_overrides(config, *overrides)


def adjusted(checkpoint: Checkpoint, settings: Sequence[str], *more: str) -> Config:
    """Give a checkpoint's config with a user's `--set` settings, and `more` of capsctl's own.

    A user may only change where the data lies and how the model is run.
    """
    for setting in settings:
        key = setting.partition("=")[0]
        if not facts_of(key).adjustable:
            keys = config_keys(checkpoint.config.model.name)
            allowed = [name for name, known in keys.items() if known.facts.adjustable]
            raise UserError(f"--set {setting}: a trained run can only change {', '.join(allowed)}.")
    return portable(checkpoint.config, [*settings, *more], Run.around(checkpoint.path))


def data_of(checkpoint: Checkpoint, config: Config) -> Dataset:
    """Load a run's data, split and scaled as when the run began."""
    saved = run.splits if (run := Run.around(checkpoint.path)) else None
    seen = checkpoint.training.get("contents", {})
    return reload_dataset(config.data, config.seed, checkpoint.spec, saved, seen)


@dataclass
class TrainedRun:
    """A trained model that is ready on its device. Its data is loaded when first needed."""

    name: str
    checkpoint: Checkpoint
    network: Network
    runtime: devices.Runtime

    @property
    def config(self) -> Config:
        return self.network.config

    @property
    def folder(self) -> Run | None:
        """Give the run's folder, or None for a checkpoint on its own."""
        return Run.around(self.checkpoint.path)

    @property
    def task(self) -> Task:
        return self.network.task

    def figure_path(self, name: str) -> Path:
        """Place a figure in the run's figures/, or in the current folder if it has none."""
        return self.folder.figures / name if self.folder else Path(name)

    @cached_property
    def dataset(self) -> Dataset:
        """Load the run's data, and say so if it is no longer what the run trained on."""
        dataset = data_of(self.checkpoint, self.config)
        train = dataset.splits.get("train")
        if train and fingerprint(train) != self.network.spec.fingerprint:
            problem = f"The data is not what {self.name} trained on"
            first_name = next(iter(dataset.assignments or ()), None)
            if first_name is not None and is_place_in_array(first_name):
                raise UserError(
                    f"{problem}, so its test images cannot be told from its training images. "
                    "Restore the file, or give other images with --data."
                )
            log.warning(f"{problem}, so its test images may differ too.")
        return dataset

    @property
    def has_loaded_data(self) -> bool:
        return "dataset" in vars(self)

    def split(self, name: str) -> Split:
        """Give a split on the run's device, with its images if they take under a quarter of it."""
        return pick_split(self.dataset, name).to(self.runtime.device, self.runtime.memory() / 4)


def pick_split(dataset: Dataset, name: str) -> Split:
    """Give a split by its name, or say which there are."""
    if name not in dataset.splits:
        raise UserError(f"This data has no '{name}' split, only {', '.join(dataset.splits)}.")
    return dataset.splits[name]


def open_run(
    run: Path,
    settings: Sequence[str] = (),
    routing_iterations: int | None = None,
    dataset: Dataset | None = None,
) -> TrainedRun:
    """Open a run for use, with `--set` settings. `dataset` is its data, if that is at hand."""
    checkpoint = open_checkpoint(run)
    routing = []
    if routing_iterations is not None:
        routing.append(f"model.routing_iterations={routing_iterations}")
    config = adjusted(checkpoint, settings, *routing)
    network, runtime = checkpoint.network(config), devices.set_up(config.runtime, training=False)
    runtime.place(network.requires_grad_(False))
    opened = TrainedRun(str(run), checkpoint, network, runtime)
    if dataset is not None:
        opened.dataset = dataset
    if network.readout is not None and not checkpoint.readout:  # its training has not ended
        network.task.finish(network, opened.split("train"))
    return opened


def architecture_of(run: str) -> dict[str, Any]:
    """Give the settings without which a run's weights would not fit, as a part of a config."""
    checkpoint = open_checkpoint(Path(run))
    tree, spec = config_to_dict(checkpoint.config), checkpoint.spec
    data_keys = tree["data"]
    data = {key: data_keys[key] for key in _ARCHITECTURE_KEYS if key in data_keys}
    shape = kind_of(spec).shape_settings(checkpoint.config.data)
    return {"model": tree["model"], "data": data | shape}
