"""`capsctl train`: claim a run folder, then fit. The slow imports wait until the folder exists."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsctl.config import Config, config_to_yaml
from capsctl.errors import Stopped, UserError
from capsctl.files import write_text
from capsctl.run.folder import RunFolder

if TYPE_CHECKING:
    from capsctl.run.checkpoint import Checkpoint

Outcome = tuple[Path, dict[str, Any]]  # the run folder and its results


def is_leader() -> bool:
    """Under `torchrun`, only the first process writes or prints."""
    return os.environ.get("RANK", "0") == "0"


def train(
    config: Config,
    run_dir: Path | None = None,
    name: str = "run",
    start: "Checkpoint | None" = None,
) -> Outcome | None:
    """Train in a new folder, from scratch or from `start`. Only the leader gets the outcome."""
    if not is_leader():
        return _fit(config, None, start)
    existed = run_dir is not None and run_dir.exists()
    folder = RunFolder.fresh(name) if run_dir is None else RunFolder(run_dir)
    if existed and folder.path.is_dir() and not folder.config.exists():
        _require_empty(folder)  # before a lock file is put among someone's own files
    with folder.locked():
        _require_empty(folder)
        if start is not None:  # first, or a stop would leave a run that starts from scratch
            from capsctl.commands.resuming import copy_start

            copy_start(start, config, folder)
        write_text(folder.config, config_to_yaml(config))
        try:
            with _resume_hint(folder):
                return _fit(config, folder, start)
        except UserError:
            folder.discard_if_unstarted(keep_folder=existed)
            raise


def resume(run: Path, overrides: Sequence[str] = (), run_dir: Path | None = None) -> Outcome | None:
    """Go on in a run's own folder. Any checkpoint but a run's last goes on in a new folder."""
    if not run.exists():
        raise UserError(f"{run} does not exist. Give a run folder or a checkpoint file.")
    folder = RunFolder(run) if run.is_dir() else None
    if run.name == "last.pt":
        folder = RunFolder.around(run)
    if folder is None or run_dir is not None:
        from capsctl.commands.resuming import branch_point

        config, start = branch_point(run, overrides)
        return train(config, run_dir, "resumed", start)
    if not folder.config.exists() and not folder.checkpoint("last").exists():
        raise UserError(f"{run} is not a run folder: it has no config.yaml and no checkpoint.")
    if not is_leader():
        return _resume_in(folder, overrides)
    with folder.locked(), _resume_hint(folder):
        return _resume_in(folder, overrides)


def _resume_in(folder: RunFolder, overrides: Sequence[str]) -> Outcome | None:
    from capsctl.commands.resuming import resume_point

    config, start = resume_point(folder, overrides)
    return _fit(config, folder if is_leader() else None, start)


def _fit(config: Config, folder: RunFolder | None, start: "Checkpoint | None") -> Outcome | None:
    from capsctl.commands.fit import fit

    return fit(config, folder, start)


def _require_empty(folder: RunFolder) -> None:
    if not folder.is_empty():
        hint = f", or go on with: {_resume_command(folder)}" if folder.config.exists() else "."
        raise UserError(
            f"{folder.path} already exists and is never overwritten. Choose another --run-dir{hint}"
        )


def _resume_command(folder: RunFolder) -> str:
    return f"capsctl train --resume {shlex.quote(str(folder.path))}"


@contextmanager
def _resume_hint(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Stopped as stop:
        stop.args = (f"{stop} Go on with:\n  {_resume_command(folder)}",)
        raise
