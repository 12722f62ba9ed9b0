"""Stratified splits for what scikit-learn's cannot cut: few groups, rare classes, several labels.

A unit is a group, or an image without one. As in iterative stratification (Sechidis et al. 2011),
units are dealt out by their rarest label first. U units, J labels.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from capsctl.data.draws import shuffled


class Units:
    def __init__(self, labels: Sequence[tuple[str, ...]], units: np.ndarray, seed: int) -> None:
        """Each image's labels, and its unit's number. The methods give the images' indices."""
        names = sorted({label for row in labels for label in row})
        numbers = {name: number for number, name in enumerate(names)}
        pairs = [
            (u, numbers[s]) for u, row in zip(units.tolist(), labels, strict=True) for s in row
        ]
        # The last column counts the images, which also spreads those without a label.
        pairs += [(unit, len(names)) for unit in units.tolist()]
        rows, columns = np.transpose(pairs)
        self.counts = csr_array((np.ones(len(pairs)), (rows, columns)))  # [U,J+1]
        self.totals = self.counts.sum(axis=0)
        self.units, self.seed = units, seed

    def __len__(self) -> int:
        return int(self.counts.shape[0])

    def _held(self, images: np.ndarray) -> np.ndarray:
        return self.counts[np.unique(self.units[images])].sum(axis=0)

    def suits(self, images: np.ndarray) -> bool:
        """Whether a held-out part leaves every class in training, and lacks none that could spare a
        unit for it and for validation."""
        held, can_spare = self._held(images), (self.counts > 0).sum(axis=0) >= 3
        return bool((held < self.totals).all() and (held > 0)[can_spare].all())

    def sparing_training(self, images: np.ndarray) -> list[int]:
        """Less the smallest unit of each class that would be held out whole."""
        while len(lost := (self._held(images) >= self.totals).nonzero()[0]):
            column = self.counts[:, lost[:1]].toarray()[:, 0]
            images = images[self.units[images] != np.where(column > 0, column, np.inf).argmin()]
        return images.tolist()

    def share(self, share: float) -> list[int]:
        parts = self._deal(np.array([1 - share, share]))
        return self.sparing_training((parts[self.units] == 1).nonzero()[0])

    def fold(self, folds: int, fold: int) -> np.ndarray:
        return (self._deal(np.full(folds, 1 / folds))[self.units] == fold).nonzero()[0]

    def _deal(self, shares: np.ndarray) -> np.ndarray:
        """[U]: each unit's part. It goes where its rarest label is furthest behind its share."""
        counts, wanted = self.counts, shares[:, None] * self.totals  # [parts,J+1]
        rows = [slice(*counts.indptr[unit : unit + 2]) for unit in range(len(self))]
        rarest = [counts.indices[row][self.totals[counts.indices[row]].argmin()] for row in rows]
        order = shuffled(len(self), "stratify", self.seed).tolist()
        given, parts = np.zeros_like(wanted), np.zeros(len(self), int)
        for unit in sorted(order, key=lambda unit: self.totals[rarest[unit]]):
            label, columns = rarest[unit], counts.indices[rows[unit]]
            size = counts.data[rows[unit]][columns == label][0]
            # A part that has none of it yet goes first, and training before the others.
            behind = (given[:, label] + size / 2) / wanted[:, label]
            ranks = zip(given[:, label] > 0, behind, given[:, -1] / wanted[:, -1], strict=True)
            parts[unit] = min(enumerate(ranks), key=lambda pair: pair[1])[0]
            given[parts[unit], columns] += counts.data[rows[unit]]
        return parts
