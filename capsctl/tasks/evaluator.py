"""Scoring a split batch by batch.

An evaluator keeps a row of numbers for each sample, and never its pixels or capsules, so its
memory stays small however large the split is.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from capsctl.data.batches import plain_batches
from capsctl.data.disturbances import Disturbance
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Split
from capsctl.runtime.distributed import ProcessGroup

Groups = Sequence[str | None]  # each sample's group, such as its patient, if it has one


class Scored(NamedTuple):
    """A network's answers beside the right ones. Only the task can read either."""

    scores: Tensor  # [n,...], as in `Output.scores`
    targets: Tensor  # [n,...], as in `Batch.targets`


class Tally(ABC):
    """Runs a model on batches, and keeps the columns that `observe` gives."""

    def __init__(self) -> None:
        self._columns: dict[str, Tensor] = {}  # each with room for more than `_count` rows
        self._count = 0

    @abstractmethod
    def observe(self, batch: Batch) -> dict[str, Tensor]:
        """Run the model once, and give named columns [B,...], with "scores" among them."""

    def read(self, split: Split, spec: DataSpec, batch_size: int) -> Iterator[int]:
        """Take in a whole split, and say after each batch how many samples that had."""
        for batch in plain_batches(split, spec, batch_size):
            self.update(batch)
            yield len(batch.targets)

    def read_disturbed(
        self, split: Split, spec: DataSpec, batch_size: int, how: Disturbance, amount: float
    ) -> Iterator[int]:
        """Do as `read` does, with every sample disturbed by that amount."""
        batches = plain_batches(split, spec, batch_size)
        for batch, keys in zip(batches, split.keys.split(batch_size), strict=True):
            self.update(batch._replace(images=how.apply(batch.images, keys, amount)))
            yield len(keys)

    @torch.no_grad()
    def update(self, batch: Batch) -> None:
        """Take in one more batch."""
        self.add_rows(self.observe(batch) | {"targets": batch.targets})

    def add_rows(self, columns: dict[str, Tensor]) -> None:
        """Keep some more samples' rows.

        They are copied into one block for each column. Small tensors kept from every batch
        would lie between the model's large temporaries, and keep their memory from being reused.
        """
        start, end = self._count, self._count + len(columns["targets"])
        for name, rows in columns.items():
            column = self._columns.get(name, rows[:0])
            if len(column) < end:
                larger = rows.new_empty(4 * end, *rows.shape[1:])
                larger[:start] = column[:start]
                column = self._columns[name] = larger
            column[start:end] = rows
        self._count = end

    def merge(self, processes: ProcessGroup, count: int) -> None:
        """Keep this process's first `count` samples, and add those of all the other processes."""
        self._columns = {
            name: processes.join(c[:count].clone()) for name, c in self._columns.items()
        }
        self._count = len(self._columns["targets"])

    def only(self, places: Tensor) -> Self:
        """Give a copy that holds the rows of these samples alone."""
        part = copy.copy(self)
        part._columns = {name: column[places] for name, column in self._columns.items()}
        part._count = len(places)
        return part

    def column(self, name: str) -> Tensor:
        """Give one column for all the samples so far, on the CPU."""
        return self._columns[name][: self._count].cpu()

    def mean(self, name: str) -> float:
        """Average a column over all the samples."""
        return float(self.column(name).double().mean())

    @property
    def scored(self) -> Scored:
        """Give the scores and targets of all the samples."""
        return Scored(self.column("scores"), self.column("targets"))


class Validator(Tally):
    """Gives the few figures that training logs and selects by. It observes a "loss" too."""

    @abstractmethod
    def compute(self) -> dict[str, float]:
        """Give the figures of all the samples seen."""

    def tuned(self, spec: DataSpec) -> DataSpec:
        """Give `spec` with whatever the task chooses on validation data, such as thresholds."""
        return spec


class Evaluator(Tally):
    """Gives the full report of `capsctl eval`."""

    has_targets = True  # whether each sample has a known answer to compare the model's with

    @abstractmethod
    def compute(self, groups: Groups) -> dict[str, Any]:
        """Give the figures of all the samples seen, the task's headline among them."""
