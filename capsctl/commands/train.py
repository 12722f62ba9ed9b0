"""`capsctl train`: claim a run folder, then fit. The slow imports wait until the folder exists."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsctl.config import Config, plugins
from capsctl.errors import Stopped, UserError
from capsctl.files import atomic_write
from capsctl.run import pretrained
from capsctl.run.folder import Run

if TYPE_CHECKING:
    from capsctl.run.checkpoint import Checkpoint


def is_main_process() -> bool:
    """Say whether this is the first process. Under `torchrun`, no other writes or prints."""
    return os.environ.get("RANK", "0") == "0"


def run_name(config: str) -> str:
    """Name a run after its config: `capsnet-mnist` for `capsnet/mnist`, `a` for `my/a.yaml`."""
    name = Path(config).stem if Path(config).suffix else config
    return re.sub(r"\W+", "-", name).strip("-")[:60] or "run"


def train(
    config: Config,
    run_dir: Path | None = None,
    name: str = "run",
    start: "Checkpoint | None" = None,
    arrays: Mapping[str, Any] | None = None,
) -> Run | None:
    """Train in a new folder, from scratch or from `start`. Only the leader gets the run.

    `arrays` are saved in the folder and become its data.
    """
    if not is_main_process():
        return _fit(config, None, start)
    existed = run_dir is not None and run_dir.exists()
    run = Run.fresh(name) if run_dir is None else Run(run_dir)
    if existed and run.path.is_dir() and not run.is_planned:
        _require_free(run, start)  # before a lock file is put among someone's own files
    with run.locked():
        _require_free(run, start)
        run.clear()
        try:
            if arrays is not None:
                config = _store(arrays, config, run)
            if start is not None:  # first, or a stop would leave a run that starts from scratch
                run.inherit(start)
            run.write_config(config)
            with _resume_hint(run):
                return _fit(config, run, start)
        except Exception as error:
            is_refused_branch = start is not None and isinstance(error, UserError)
            has_own_weights = run.checkpoint_files() and not is_refused_branch
            if not run.metrics and not has_own_weights:
                _give_up_folder(run, existed)
            raise


def _give_up_folder(run: Run, existed: bool) -> None:
    """Undo a start that failed, so that the corrected command can use the same folder."""
    if existed:
        run.clear()
    else:
        shutil.rmtree(run.path, ignore_errors=True)


def resume(source: Path, overrides: Sequence[str] = (), run_dir: Path | None = None) -> Run | None:
    """Go on in a run's own folder. Any checkpoint but a run's last goes on in a new folder."""
    if pretrained.find(source):
        raise UserError(f"{source} holds weights alone, so it cannot be resumed. Train fast/mnist.")
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a run folder or a checkpoint file.")
    run = Run(source) if source.is_dir() else Run.around(source)
    if run and source.is_file() and source.name != run.checkpoint_file("last").name:
        run = None
    if run is None or run_dir is not None:
        from capsctl.commands.resuming import branch_point

        config, start = branch_point(source, overrides)
        return train(config, run_dir, "resumed", start)
    if not run.is_planned and not run.checkpoint_files():
        raise UserError(f"{source} is not a run folder: it has no config and no checkpoint.")
    if not is_main_process():
        return _resume_in(run, overrides)
    with run.locked(), _resume_hint(run):
        return _resume_in(run, overrides)


def _resume_in(run: Run, overrides: Sequence[str]) -> Run | None:
    """Train on from a run's newest checkpoint, in its own folder."""
    from capsctl.commands.resuming import resume_point

    config, start = resume_point(run, overrides)
    return _fit(config, run if is_main_process() else None, start)


def _fit(config: Config, run: Run | None, start: "Checkpoint | None") -> Run | None:
    """Import PyTorch at last, and train."""
    from capsctl.commands.fit import fit

    fit(config, run, start)
    return run


def _store(arrays: Mapping[str, Any], config: Config, run: Run) -> Config:
    """Save arrays in the run's folder, and give a config that has them as its data."""
    import numpy as np

    with atomic_write(run.arrays_file) as file:
        np.savez(file, **arrays)
    where = {"path": str(run.arrays_file.absolute()), "label": config.data.label or "arrays"}
    return config.model_copy(update={"data": config.data.model_copy(update=where)})


def _require_free(run: Run, start: "Checkpoint | None") -> None:
    """Refuse a folder that holds anything to lose. A run that never took a step does not."""
    if run.is_empty():
        return
    if run.is_unstarted():
        from capsctl.commands.resuming import holds_only

        if not run.checkpoint_files() or (start is not None and holds_only(run, start)):
            return
    hint = f", or go on with: {_resume_command(run)}" if run.is_planned else "."
    raise UserError(
        f"{run.path} already exists and is never overwritten. Choose another --run-dir{hint}"
    )


def _resume_command(run: Run) -> str:
    """Write the command line that goes on with this run, with the plug-ins that it needs."""
    flags = [word for name in plugins.named for word in ("--plugin", name)]
    return shlex.join(["capsctl", "train", "--resume", str(run.path), *flags])


@contextmanager
def _resume_hint(run: Run) -> Iterator[None]:
    """Add the command that resumes the run to the message of a stop inside the block."""
    try:
        yield
    except Stopped as stop:
        stop.args = (f"{stop} Go on with:\n  {_resume_command(run)}",)
        raise
