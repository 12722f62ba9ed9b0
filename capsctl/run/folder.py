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
from typing import TYPE_CHECKING, Any

import psutil
from filelock import FileLock, Timeout

from capsctl.config import Config, config_to_yaml, load_config
from capsctl.errors import UserError
from capsctl.files import reading, sync, write_json, write_text, writing

if TYPE_CHECKING:
    from capsctl.run.checkpoint import Checkpoint

log = logging.getLogger(__name__)


class _File:
    """A path inside the folder, wherever that is now."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, run: "Run", owner: type) -> Path:
        return run.path / self.name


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
        """A new folder under runs/."""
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
        """The run that a checkpoint or a result file lies in, if any."""
        if (run := cls(file.parent)).results_file == file and run.is_planned:
            return run
        run = cls((file.absolute() if len(file.parts) < 3 else file).parent.parent)
        # Anyone's project may have a checkpoints/ and a config.yaml, and must not be written to.
        is_run = run.is_planned and (run.metrics_file.exists() or run.splits_file.exists())
        return run if is_run and run.checkpoints.absolute() == file.absolute().parent else None

    @property
    def is_planned(self) -> bool:
        return self.config_file.exists()

    @property
    def is_finished(self) -> bool:
        return self.results_file.exists()

    @property
    def config(self) -> Config:
        return load_config(str(self.config_file))

    @property
    def results(self) -> dict[str, Any]:
        """The test figures, with the config, time and hardware. Empty until it is finished."""
        return _read_json(self.results_file, "a run's results") or {}

    @property
    def splits(self) -> dict[str, str] | None:
        """The split of each of the user's images."""
        return _read_json(self.splits_file, "a run's splits")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Every whole line. A crash may have cut the last one short."""
        records = []
        for line in (
            self.metrics_file.read_bytes().splitlines() if self.metrics_file.exists() else []
        ):
            with suppress(ValueError, KeyError, TypeError):
                record = json.loads(line)
                records.append(record | {"step": int(record["step"])})
        return records

    def write_config(self, config: Config) -> None:
        """Into every checkpoint too, as each must stand alone."""
        write_text(self.config_file, config_to_yaml(config))
        if self.checkpoint_files():
            from capsctl.run.checkpoint import save_checkpoint

            for found in self._read_checkpoints()[0]:
                if found.config != config and found.config.model == config.model:
                    save_checkpoint(replace(found, config=config), found.path)

    def reopen(self, step: int) -> None:
        """For training after `step`. What was logged later is about to be repeated."""
        if self.is_finished:
            self.results_file.replace(self.path / "results-before-resume.json")
        kept = [json.dumps(record) for record in self.metrics if record["step"] <= step]
        write_text(self.metrics_file, "".join(f"{line}\n" for line in kept))

    def append_metrics(self, record: dict[str, Any]) -> None:
        with writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self.results_file, results | {"runs": [self.path.resolve().name]})

    # Checkpoints.

    def checkpoint_file(self, name: str) -> Path:
        """`name` is "last", "previous" or "best"."""
        return self.checkpoints / f"{name}.pt"

    def checkpoint_files(self, names: str = "*") -> list[Path]:
        files = [
            path for path in self.checkpoints.glob(f"{names}.pt") if not path.name.startswith(".")
        ]
        return sorted(files, key=lambda path: (path.stem != "last", path.stem != "best", path))

    def save(self, name: str, checkpoint: "Checkpoint") -> None:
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

    def _read_checkpoints(
        self, names: str = "*"
    ) -> tuple[list["Checkpoint"], dict[Path, UserError]]:
        """The whole ones, and what is wrong with the others."""
        from capsctl.run.checkpoint import UnusableHereError, load_checkpoint

        whole, damaged = [], {}
        for path in self.checkpoint_files(names):
            try:
                whole.append(load_checkpoint(path))
            except UnusableHereError:
                raise
            except UserError as error:
                damaged[path] = error
        return whole, damaged

    def newest(self) -> "Checkpoint | None":
        """The whole checkpoint, of any name, that has come furthest. None only if there is none."""
        (whole, damaged), last = self._read_checkpoints(), self.checkpoint_file("last")
        if damaged and not whole:
            raise next(iter(damaged.values()))
        found = max(whole, key=lambda checkpoint: checkpoint.step, default=None)
        if found and (last in damaged or not last.exists()):
            problem = damaged.get(last, f"{last} is missing.")
            log.warning(f"{problem} Using {found.path.name} (step {found.step}).")
        return found

    def has_best(self) -> bool:
        return bool(self._read_checkpoints("best")[0])

    def set_aside_damage(self) -> None:
        """Or a damaged `last.pt` would become the spare, and a damaged `best.pt` be tested."""
        for path in self._read_checkpoints()[1]:
            if path.stem in ("last", "best"):
                path.replace(path.with_suffix(".damaged"))
                log.warning(f"{path} is damaged, and is now {path.stem}.damaged.")

    def best(self) -> "Checkpoint":
        """By validation, or the newest if nothing was held out."""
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
            if not (whole := self._read_checkpoints()[0]):
                raise
            other = max(whole, key=lambda checkpoint: checkpoint.step)
            raise UserError(
                f"{error} {other.path} (step {other.step}) is whole: give that as the run."
            ) from error

    # Owning the folder.

    def is_empty(self) -> bool:
        return all(e == self._lock_file or e.match(".*.partial") for e in self.path.iterdir())

    def _own_files(self) -> list[Path]:
        names = [file.name for file in vars(Run).values() if isinstance(file, _File)]
        return [self.path / name for name in names if self.path / name != self._lock_file]

    def is_unstarted(self) -> bool:
        """Whether it holds only what capsctl writes before a first step. It may have weights."""
        ours = {*self._own_files(), self._lock_file}
        if any(e not in ours and not e.match(".*.partial") for e in self.path.iterdir()):
            return False
        with suppress(UserError, OSError):  # a config that someone wrote by hand is theirs
            is_ours = self.config_file.read_bytes() == config_to_yaml(self.config).encode()
            return is_ours and not self.metrics and not self.is_finished
        return False

    def clear(self) -> None:
        for path in self._own_files():
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by the one process that may write here. The system frees it when that dies."""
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
        """If the locked folder was renamed, find it by its open lock file. Says if it moved."""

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
    if not path.exists():
        return None
    with reading(path, kind):
        return dict(json.loads(path.read_bytes()))
