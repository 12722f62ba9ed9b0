"""Opening a trained run: its checkpoint, its model and its data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from capsctl.config import Config, with_overrides
from capsctl.data.loading import fingerprint, load_dataset
from capsctl.data.split import Dataset, Split
from capsctl.errors import UserError
from capsctl.models import Network
from capsctl.run.checkpoint import Checkpoint, NewerFormatError, load_checkpoint
from capsctl.run.folder import RunFolder
from capsctl.runtime.devices import Runtime, is_available, set_up

log = logging.getLogger(__name__)

_ADJUSTABLE = (
    "runtime.", "data.root", "data.download", "data.path", "data.label", "data.test_limit",
    "data.generated_test_size", "data.skip_unreadable", "data.digit_shift", "tta.",
)  # fmt: skip


def latest_checkpoint(folder: RunFolder) -> Checkpoint | None:
    """`last.pt`, or the one before it if that is damaged."""
    last, previous = folder.checkpoint("last"), folder.checkpoint("previous")
    problem = f"{last} is missing."
    if last.exists():
        try:
            return load_checkpoint(last)
        except UserError as error:
            if isinstance(error, NewerFormatError) or not previous.exists():
                raise
            problem = str(error)
    if not previous.exists():
        return None
    checkpoint = load_checkpoint(previous)
    log.warning(
        f"{problem} Using the checkpoint before it, {previous.name} (step {checkpoint.step})."
    )
    return checkpoint


def open_checkpoint(run: Path) -> Checkpoint:
    """A folder means its best checkpoint, or its last if nothing was held out."""
    if not run.exists():
        raise UserError(f"{run} does not exist. Give a run folder or a checkpoint file.")
    if not run.is_dir():
        return load_checkpoint(run)
    folder = RunFolder(run)
    if folder.checkpoint("best").exists():
        return load_checkpoint(folder.checkpoint("best"))
    if checkpoint := latest_checkpoint(folder):
        return checkpoint
    raise UserError(f"{run} has no checkpoints/last.pt, so there are no weights. Train it first.")


def portable(config: Config, overrides: Sequence[str]) -> Config:
    """A stored config with overrides, less what only held on the machine that wrote it."""
    given = {override.partition("=")[0] for override in overrides}
    if "runtime.device" not in given and not is_available(config.runtime.device):
        log.info(f"This machine has no {config.runtime.device}, so runtime.device is auto.")
        config = with_overrides(config, "runtime.device=auto", "runtime.precision=auto")
    if "data.root" not in given and config.data.root and not Path(config.data.root).exists():
        config = with_overrides(config, "data.root=null")
    return with_overrides(config, *overrides)


@dataclass
class TrainedRun:
    name: str
    checkpoint: Checkpoint
    network: Network
    runtime: Runtime

    @property
    def config(self) -> Config:
        return self.network.config

    @property
    def folder(self) -> RunFolder | None:
        return RunFolder.around(self.checkpoint.path)

    def figure_path(self, name: str) -> Path:
        """In the run's figures/, or in the current folder for a checkpoint on its own."""
        return self.folder.figures / name if self.folder else Path(name)

    @cached_property
    def dataset(self) -> Dataset:
        saved = self.checkpoint.saved_splits()
        dataset = load_dataset(self.config.data, self.config.seed, self.network.spec, saved)
        train = dataset.splits.get("train")
        if train and fingerprint(train) != self.network.spec.fingerprint:
            problem = f"The data is not what {self.name} trained on"
            if str(self.config.data.path).lower().endswith(".npz"):  # its images have no names
                raise UserError(
                    f"{problem}, so its test images cannot be told from its training images. "
                    "Restore the file, or give other images with --data."
                )
            log.warning(f"{problem}, so its test images may differ too.")
        return dataset

    def split(self, name: str) -> Split:
        return pick_split(self.dataset, name).to(self.runtime.device, self.runtime.memory() / 4)


def pick_split(dataset: Dataset, name: str) -> Split:
    if name not in dataset.splits:
        raise UserError(f"This data has no '{name}' split, only {', '.join(dataset.splits)}.")
    return dataset.splits[name]


def open_run(
    run: Path, settings: Sequence[str] = (), routing_iterations: int | None = None
) -> TrainedRun:
    """`settings` are `KEY=VALUE` overrides of where the data lies and how the model is run."""
    for setting in settings:
        if not setting.startswith(_ADJUSTABLE):
            allowed = ", ".join(key + "*" * key.endswith(".") for key in _ADJUSTABLE)
            raise UserError(f"--set {setting}: a trained run can only change {allowed}.")
    checkpoint = open_checkpoint(run)
    if routing_iterations is not None:
        settings = [*settings, f"model.routing_iterations={routing_iterations}"]
    config = portable(checkpoint.config, settings)
    network, runtime = checkpoint.network(config), set_up(config.runtime, training=False)
    runtime.place(network.requires_grad_(False))
    return TrainedRun(str(run), checkpoint, network, runtime)
