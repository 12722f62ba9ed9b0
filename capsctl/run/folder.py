"""The files of a run. This imports no torch, so a run is on disk from its first moment."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from capsctl.errors import UserError
from capsctl.files import reading, write_text, writing


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def splits(self) -> Path:
        return self.path / "splits.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    def checkpoint(self, name: str) -> Path:
        """`name` is "last", "previous" or "best"."""
        return self.path / "checkpoints" / f"{name}.pt"

    @classmethod
    def fresh(cls, name: str) -> "RunFolder":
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
    def around(cls, checkpoint: Path) -> "RunFolder | None":
        """The run that a checkpoint file lies in, if any."""
        folder = checkpoint.absolute().parent if len(checkpoint.parts) < 3 else checkpoint.parent
        run = cls(folder.parent)
        # Anyone's project may have a checkpoints/ and a config.yaml, and must not be written to.
        is_run = run.config.exists() and (run.metrics.exists() or run.splits.exists())
        return run if folder.name == "checkpoints" and is_run else None

    def is_empty(self) -> bool:
        return all(self._is_scratch(entry) for entry in self.path.iterdir())

    @staticmethod
    def _is_scratch(path: Path) -> bool:
        return path.name == ".lock" or (path.name.startswith(".") and path.suffix == ".partial")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by the one process that may write here. The system frees it when that dies."""
        lock = FileLock(self.path / ".lock", timeout=0)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise UserError(
                    f"Another process is training in {self.path}. Stop it, or use another folder."
                ) from error
        try:
            for folder in (self.path, self.checkpoint("last").parent, self.tensorboard):
                for leftover in folder.glob(".*.partial"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def discard_if_unstarted(self, keep_folder: bool) -> None:
        """Undo a start that bad input ended, so that the corrected command can use the folder."""
        if self.metrics.exists():
            return
        if keep_folder:
            self.config.unlink(missing_ok=True)
            self.splits.unlink(missing_ok=True)
            shutil.rmtree(self.checkpoint("last").parent, ignore_errors=True)
        else:
            shutil.rmtree(self.path, ignore_errors=True)

    def saved_splits(self) -> dict[str, str] | None:
        if not self.splits.exists():
            return None
        with reading(self.splits, "a run's splits"):
            return dict(json.loads(self.splits.read_bytes()))

    def read_metrics(self) -> list[dict[str, Any]]:
        """Every whole line. A crash may have cut the last one short."""
        records = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with suppress(ValueError, KeyError, TypeError):
                record = json.loads(line)
                records.append(record | {"step": int(record["step"])})
        return records

    def rewind_metrics(self, step: int) -> None:
        """Drop what was logged after a checkpoint, as those steps are about to be repeated."""
        kept = [json.dumps(record) for record in self.read_metrics() if record["step"] <= step]
        write_text(self.metrics, "".join(f"{line}\n" for line in kept))

    def append_metrics(self, record: dict[str, Any]) -> None:
        with writing(self.metrics), self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def sync_metrics(self) -> None:
        with writing(self.metrics), self.metrics.open("ab") as file:
            os.fsync(file.fileno())
