"""A study's folder, with the record of what has been done, from which the study goes on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from capsctl.experiments.study.plan import Plan, Stage
from capsctl.files import atomic_write, reading, write_text
from capsctl.run.folder import Run
from capsctl.tasks import Scored


class Final(BaseModel):
    """One training of a contender's chosen settings."""

    validation: float  # by the study's metric
    facts: dict[str, Any]  # what `results.json` says of the training


class Entrant(BaseModel):
    """What one contender has done so far."""

    turns: dict[Stage, int] = {}  # that it has finished in each stage
    settings: dict[str, Any] = {}  # of its best trial
    finals: list[Final] = []
    flops: int | None = None
    latency: float | None = None  # in seconds, for one sample


class Record(BaseModel):
    """All that a study must remember, besides its runs, its trials and its scores."""

    command: str
    data: dict[str, Any]  # what `check-data` reports
    entrants: dict[str, Entrant] = {}
    left_out: list[str] = []  # a sentence on each contender that is missing
    plan: Plan | None = None
    minutes: float | None = None  # that the plan is fitted to
    had_time: bool = True  # for all that a report needs, when the plan was first made
    begun: dict[Stage, int] = {}  # rounds of each stage
    seconds: float = 0  # spent, over all starts
    chosen: tuple[str, int] | None = None  # the best contender, and the number of its best run
    summary: dict[str, Any] | None = None  # what `--json` prints, once the study has ended


@dataclass(frozen=True)
class StudyFolder:
    """Knows the names of a study's files."""

    path: Path

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def best(self) -> Run:
        return Run(self.path / "best")

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    @property
    def tables(self) -> Path:
        return self.path / "tables"

    @property
    def preview(self) -> Path:
        return self.figures / "data.png"

    @property
    def search(self) -> Path:
        return self.path / "search"

    def run(self, contender: str, number: int) -> Run:
        """Give one of a contender's runs, counted from 0."""
        return Run(self.path / "runs" / f"{contender}_{number}")

    def read_record(self) -> Record | None:
        """Read the record, or give None if the study has not begun."""
        file = self.path / "progress.json"
        if not file.exists():
            return None
        with reading(file, "a study's progress"):
            return Record.model_validate_json(file.read_bytes())

    def write_record(self, record: Record) -> None:
        write_text(self.path / "progress.json", record.model_dump_json(indent=1))

    def _scores_file(self, contender: str, number: int, stage: Stage) -> Path:
        return self.path / "scores" / f"{contender}_{number}_{stage.name.lower()}.npz"

    def write_scores(
        self, contender: str, number: int, stage: Stage, found: Mapping[str, Scored]
    ) -> None:
        """Keep a turn's answer for every sample, so that no sample need be scored again."""
        arrays: dict[str, Any] = {}
        for name, (scores, targets) in found.items():
            arrays |= {f"scores {name}": scores.numpy(), f"targets {name}": targets.numpy()}
        with atomic_write(self._scores_file(contender, number, stage)) as file:
            np.savez(file, **arrays)

    def read_scores(self, contender: str, number: int, stage: Stage, name: str) -> Scored:
        """Read one of the entries that `write_scores` was given."""
        file = self._scores_file(contender, number, stage)
        with reading(file, "a study's scores"), np.load(file) as arrays:
            return Scored(*(torch.from_numpy(arrays[f"{part} {name}"]) for part in Scored._fields))
