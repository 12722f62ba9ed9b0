"""Where a run goes on from, and which of its settings may change on the way."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capsctl.config import Config, flat_config, load_config
from capsctl.errors import UserError
from capsctl.files import write_json
from capsctl.run.checkpoint import Checkpoint, save_checkpoint
from capsctl.run.folder import RunFolder
from capsctl.run.trained import latest_checkpoint, open_checkpoint, portable

log = logging.getLogger(__name__)

# The data may have moved: its fingerprint, not its path, shows whether it is the same.
_FREE = (
    "runtime.",
    "train.",
    "tta.",
    "published.",
    "data.root",
    "data.download",
    "data.path",
    "data.label",
)
_REASONS = {
    "model.": "the saved weights belong to that architecture",
    "loss.": "the run would mix two objectives",
    "train.batch_size": "the place in the epoch depends on it (train.accumulate may change)",
    "train.optimizer": "the saved state belongs to that optimiser",
    "train.average_decay": "the saved weights were averaged, or not, at that rate",
    "": "the run would mix two sets or orders of data",
}


def resume_point(folder: RunFolder, overrides: Sequence[str]) -> tuple[Config, Checkpoint | None]:
    start = latest_checkpoint(folder)
    if start is None:
        log.info("This run has no checkpoint yet, so it starts from the beginning.")
    if start is None or folder.config.exists():  # it has the overrides of earlier resumes
        stored = load_config(str(folder.config))
    else:
        stored = start.config
    config = portable(stored, overrides)
    _refuse_changes(start.config if start else stored, config)
    return config, start


def branch_point(run: Path, overrides: Sequence[str]) -> tuple[Config, Checkpoint]:
    """For a new folder, which has no best checkpoint yet."""
    start = latest_checkpoint(RunFolder(run)) if run.is_dir() else None
    start = start or open_checkpoint(run)
    config = portable(start.config, overrides)
    _refuse_changes(start.config, config)
    return config, replace(start, training=start.training | {"selection": {}})


def copy_start(start: Checkpoint, config: Config, folder: RunFolder) -> None:
    if splits := start.saved_splits():
        write_json(folder.splits, splits)
    save_checkpoint(folder.checkpoint("last"), start.network(config), start.step, start.training)


def _refuse_changes(before: Config, after: Config) -> None:
    old, new = flat_config(before), flat_config(after)
    for key in (*old, *new):
        fixed = key in _REASONS or not key.startswith(_FREE)
        if fixed and key in old and key in new and old[key] != new[key]:
            reason = next(text for start, text in _REASONS.items() if key.startswith(start))
            raise UserError(
                f"Cannot change {key} from {old[key]} to {new[key]} on resume: {reason}. "
                "Start a new run instead."
            )
