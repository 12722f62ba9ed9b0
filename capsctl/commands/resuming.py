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
    """For a new folder, which has no best checkpoint yet."""
    start = (Run(source).newest() if source.is_dir() else None) or open_checkpoint(source)
    config = portable(start.config, overrides, Run.around(start.path))
    _refuse_changes(start.config, config)
    return config, replace(start, config=config, training=start.training | {"selection": {}})


def holds_only(run: Run, start: Checkpoint) -> bool:
    """Whether a run's one checkpoint is a copy of `start`."""
    found = run.newest() if len(run.checkpoint_files()) == 1 else None
    if found is None or found.weights.keys() != start.weights.keys():
        return False
    is_same_file = found.path.resolve() == start.path.resolve()
    return not is_same_file and all(
        torch.equal(w, start.weights[n]) for n, w in found.weights.items()
    )


def _refuse_changes(before: Config, after: Config) -> None:
    old, new = flat_config(before), flat_config(after)
    for key in old:
        if key in new and old[key] != new[key] and (reason := facts_of(key).fixed):
            raise UserError(
                f"Cannot change {key} from {old[key]} to {new[key]} on resume: {reason}. "
                "Start a new run instead."
            )
