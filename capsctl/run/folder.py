"""A run's folder. Nothing else knows the name of a file in it.

This imports no torch until a checkpoint is needed, so a run is on disk from its first moment.
"""

import itertools
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil
from filelock import FileLock, Timeout

from capsctl.config import Config, config_to_yaml, load_config
from capsctl.errors import UserError
from capsctl.files import reading, sync, write_json, write_text, writing

if TYPE_CHECKING:
    from capsctl.run.checkpoint import Checkpoint

log = logging.getLogger(__name__)


class _File:
    """An attribute of `Run` that gives a file's path, even after the folder has been moved."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, run: "Run", owner: type) -> Path:
        return run.path / self.name


class _Checkpoints(NamedTuple):
    """What loading a run's checkpoints found."""

    whole: list["Checkpoint"]
    damaged: dict[Path, UserError]  # with what is wrong with each


@dataclass
class Run:
    """A training, finished or not. It can stand wherever a path can."""

    path: Path

    config_file = _File("config.yaml")
    metrics_file = _File("metrics.jsonl")
    results_file = _File("results.json")  # its presence marks a finished run
    splits_file = _File("splits.json")
    duplicates_file = _File("duplicates.csv")
    fold_predictions_file = _File("fold-predictions.csv")
    arrays_file = _File("data.npz")
    log_file = _File("train.log")
    checkpoints = _File("checkpoints")
    tensorboard = _File("tensorboard")
    figures = _File("figures")
    _lock_file = _File(".lock")

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    def fresh(cls, name: str) -> "Run":
        """Make a new folder under runs/, named after `name` and the time."""
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        with writing(Path("runs")):
            Path("runs").mkdir(exist_ok=True)
            for number in itertools.count(1):
                path = Path("runs") / (stem if number == 1 else f"{stem}-{number}")
                with suppress(FileExistsError):
                    path.mkdir()
                    break
        return cls(path)

    @classmethod
    def around(cls, file: Path) -> "Run | None":
        """Find the run that a checkpoint or a result file lies in, if there is one."""
        run = cls(file.parent)
        if run.results_file == file and run.is_planned:
            return run
        if len(file.parts) < 3:  # too short to name the folder above checkpoints/
            file = file.absolute()
        run = cls(file.parent.parent)
        # Anyone's project may have a checkpoints/ and a config.yaml, and must not be written to.
        is_run = run.is_planned and (run.metrics_file.exists() or run.splits_file.exists())
        holds_file = run.checkpoints.absolute() == file.absolute().parent
        return run if is_run and holds_file else None

    @property
    def is_planned(self) -> bool:
        """Say whether the folder has a config, which a run writes before it trains."""
        return self.config_file.exists()

    @property
    def is_finished(self) -> bool:
        """Say whether the run was trained to its end and tested."""
        return self.results_file.exists()

    @property
    def config(self) -> Config:
        """Read the run's whole config."""
        return load_config(str(self.config_file))

    @property
    def results(self) -> dict[str, Any]:
        """Read the test figures, with the config, time and hardware. Until the end, it is empty."""
        return _read_json(self.results_file, "a run's results") or {}

    @property
    def splits(self) -> dict[str, str] | None:
        """Read which split each of the user's images is in. A named data set has no such list."""
        return _read_json(self.splits_file, "a run's splits")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Read the logged figures. A line that a crash has cut short is left out."""
        if not self.metrics_file.exists():
            return []
        records = []
        for line in self.metrics_file.read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):
                record = json.loads(line)
                records.append(record | {"step": int(record["step"])})
        return records

    def write_config(self, config: Config) -> None:
        """Write the config to its file, and into every checkpoint, as each must stand alone."""
        write_text(self.config_file, config_to_yaml(config))
        if self.checkpoint_files():
            from capsctl.run.checkpoint import save_checkpoint

            for found in self._read_checkpoints().whole:
                if found.config != config and found.config.model == config.model:
                    save_checkpoint(replace(found, config=config), found.path)

    def reopen(self, step: int) -> None:
        """Prepare for training after `step`: drop later logs, and set old results aside."""
        if self.is_finished:
            self.results_file.replace(self.path / "results-before-resume.json")
        kept = [json.dumps(record) for record in self.metrics if record["step"] <= step]
        write_text(self.metrics_file, "".join(f"{line}\n" for line in kept))

    def append_metrics(self, record: dict[str, Any]) -> None:
        """Add one line to the logged figures."""
        with writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def write_results(self, results: dict[str, Any]) -> None:
        """Write the test results, which marks the run as finished."""
        write_json(self.results_file, results | {"runs": [self.path.resolve().name]})

    # Checkpoints.

    def checkpoint_file(self, name: str) -> Path:
        """Give the path of the checkpoint "last", "previous" or "best"."""
        return self.checkpoints / f"{name}.pt"

    def checkpoint_files(self, names: str = "*") -> list[Path]:
        """List the checkpoints whose names match a glob: "last", then "best", then any others."""
        files = self.checkpoints.glob(f"{names}.pt")
        visible = [path for path in files if not path.name.startswith(".")]
        return sorted(visible, key=lambda path: (path.stem != "last", path.stem != "best", path))

    def save(self, name: str, checkpoint: "Checkpoint") -> None:
        """Save a checkpoint under a name. The "last" that it replaces is kept as "previous"."""
        from capsctl.run.checkpoint import save_checkpoint

        with writing(self.metrics_file), self.metrics_file.open("ab") as file:
            sync(file.fileno())  # a checkpoint must never be ahead of the logs
        previous = self.checkpoint_file("previous") if name == "last" else None
        save_checkpoint(checkpoint, self.checkpoint_file(name), previous)

    def inherit(self, start: "Checkpoint") -> None:
        """Begin as a branch of another run: with its checkpoint, and its splits."""
        if (parent := Run.around(start.path)) and parent.splits:
            write_json(self.splits_file, parent.splits)
        self.save("last", start)

    def _read_checkpoints(self, names: str = "*") -> _Checkpoints:
        """Load the checkpoints whose names match a glob, and note which are damaged."""
        from capsctl.run.checkpoint import UnusableHereError, load_checkpoint

        whole, damaged = [], {}
        for path in self.checkpoint_files(names):
            try:
                whole.append(load_checkpoint(path))
            except UnusableHereError:
                raise
            except UserError as error:
                damaged[path] = error
        return _Checkpoints(whole, damaged)

    def newest(self) -> "Checkpoint | None":
        """Load the undamaged checkpoint that has come furthest, or give None if there is none."""
        whole, damaged = self._read_checkpoints()
        last = self.checkpoint_file("last")
        if damaged and not whole:
            raise next(iter(damaged.values()))
        found = max(whole, key=lambda checkpoint: checkpoint.step, default=None)
        if found and (last in damaged or not last.exists()):
            problem = damaged.get(last, f"{last} is missing.")
            log.warning(f"{problem} Using {found.path.name} (step {found.step}).")
        return found

    def has_best(self) -> bool:
        """Say whether there is a best checkpoint that can be loaded."""
        return bool(self._read_checkpoints("best").whole)

    def set_aside_damage(self) -> None:
        """Rename a damaged `last.pt` or `best.pt`, so that nothing takes it for a checkpoint.

        Otherwise the first would replace a good `previous.pt`, and the second would be tested.
        """
        for path in self._read_checkpoints().damaged:
            if path.stem in ("last", "best"):
                path.replace(path.with_suffix(".damaged"))
                log.warning(f"{path} is damaged, and is now {path.stem}.damaged.")

    def best(self) -> "Checkpoint":
        """Load the checkpoint that validated best, or the newest if nothing was held out."""
        from capsctl.run.checkpoint import UnusableHereError, load_checkpoint

        if not self.checkpoint_file("best").exists():
            if found := self.newest():
                return found
            raise UserError(
                f"{self.path} has no checkpoint, so there are no weights. Train it first."
            )
        try:
            return load_checkpoint(self.checkpoint_file("best"))
        except UnusableHereError:
            raise
        except UserError as error:
            whole = self._read_checkpoints().whole
            if not whole:
                raise
            other = max(whole, key=lambda checkpoint: checkpoint.step)
            raise UserError(
                f"{error} {other.path} (step {other.step}) is whole: give that as the run."
            ) from error

    # Owning the folder.

    def is_empty(self) -> bool:
        """Say whether the folder holds nothing but a lock and half-written files."""
        return self._holds_nothing_but([])

    def _holds_nothing_but(self, files: list[Path]) -> bool:
        allowed = {*files, self._lock_file}
        return all(path in allowed or path.match(".*.partial") for path in self.path.iterdir())

    def _own_files(self) -> list[Path]:
        """List the files and folders that a run may write here, except for the lock."""
        names = [file.name for file in vars(Run).values() if isinstance(file, _File)]
        return [self.path / name for name in names if self.path / name != self._lock_file]

    def is_unstarted(self) -> bool:
        """Say whether it holds only what capsctl writes before a first step, weights included."""
        if not self._holds_nothing_but(self._own_files()):
            return False
        with suppress(UserError, OSError):  # a config that someone wrote by hand is theirs
            is_ours = self.config_file.read_bytes() == config_to_yaml(self.config).encode()
            return is_ours and not self.metrics and not self.is_finished
        return False

    def clear(self) -> None:
        """Delete what a run writes here, and leave any other file."""
        for path in self._own_files():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from writing here, until the block ends or this one dies."""
        lock = FileLock(self._lock_file, timeout=0)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise UserError(
                    f"Another process is training in {self.path}. Stop it, or use another folder."
                ) from error
        self._lock_status = self._lock_file.stat()
        try:
            for folder in (self.path, self.checkpoints, self.tensorboard):
                for leftover in folder.glob(".*.partial"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def follow(self) -> bool:
        """Find the locked folder by its open lock file if it was renamed, and say if it was."""

        def is_our_lock(path: Path) -> bool:
            return path.exists() and os.path.samestat(path.stat(), self._lock_status)

        if not hasattr(self, "_lock_status") or is_our_lock(self._lock_file):
            return False
        for file in psutil.Process().open_files():
            if is_our_lock(Path(file.path)):
                log.warning(f"{self.path} is now {Path(file.path).parent}. Going on there.")
                self.path = Path(file.path).parent
                return True
        return False


def _read_json(path: Path, kind: str) -> dict[str, Any] | None:
    """Read a JSON object, or give None if the file does not exist."""
    if not path.exists():
        return None
    with reading(path, kind):
        return dict(json.loads(path.read_bytes()))
