"""Where a run goes on from, and which of its settings may change on the way."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from capsctl.config import Config, flat_config
from capsctl.config.keys import facts_of
from capsctl.errors import UserError
from capsctl.run.checkpoint import Checkpoint
from capsctl.run.folder import Run
from capsctl.run.trained import open_checkpoint, portable

log = logging.getLogger(__name__)


def resume_point(run: Run, overrides: Sequence[str]) -> tuple[Config, Checkpoint | None]:
    """Give the config and the checkpoint, if there is one, with which a run goes on in place."""
    start = run.newest()
    if start is None and run.is_finished:
        raise UserError(f"{run.path} is finished and has no checkpoint. Start a new run.")
    if start is None:
        log.info("This run has no checkpoint yet, so it starts from the beginning.")
    stored = run.config if start is None or run.is_planned else start.config
    config = portable(stored, overrides, run)
    _refuse_changes(start.config if start else stored, config)
    return config, start


def branch_point(source: Path, overrides: Sequence[str]) -> tuple[Config, Checkpoint]:
    """Give the config and the checkpoint with which a run goes on in a new folder.

    That folder has no best checkpoint yet, so the record of the best validation is cleared.
    """
    start = (Run(source).newest() if source.is_dir() else None) or open_checkpoint(source)
    config = portable(start.config, overrides, Run.around(start.path))
    _refuse_changes(start.config, config)
    return config, replace(start, config=config, training=start.training | {"selection": {}})


def holds_only(run: Run, start: Checkpoint) -> bool:
    """Say whether a run's one checkpoint is a copy of `start`."""
    found = run.newest() if len(run.checkpoint_files()) == 1 else None
    if found is None or found.weights.keys() != start.weights.keys():
        return False
    if found.path.resolve() == start.path.resolve():  # the original, and no copy
        return False
    return all(torch.equal(weight, start.weights[name]) for name, weight in found.weights.items())


def _refuse_changes(before: Config, after: Config) -> None:
    """Refuse the first changed setting that a resumed run must keep, and say why."""
    old, new = flat_config(before), flat_config(after)
    for key in old:
        if key in new and old[key] != new[key] and (reason := facts_of(key).fixed):
            raise UserError(
                f"Cannot change {key} from {old[key]} to {new[key]} on resume: {reason}. "
                "Start a new run instead."
            )
