"""Stratified splits for what scikit-learn's cannot cut: few groups, rare classes, several labels.

A unit is what must stay on one side of a split: a group, or an image without one. As in iterative
stratification (Sechidis et al. 2011), units are dealt out by their rarest label first.
U units, J labels, P parts.
"""

from collections.abc import Sequence

import numpy as np

from capsctl.data.draws import shuffled


class Units:
    """Counts each unit's labels, and deals the units out. The methods return images' indices."""

    def __init__(self, labels: Sequence[tuple[str, ...]], units: np.ndarray, seed: int) -> None:
        """Take each image's labels, and the number of its unit."""
        from scipy.sparse import csr_array

        names = sorted({label for row in labels for label in row})
        numbers = {name: number for number, name in enumerate(names)}
        pairs = [
            (unit, numbers[label])
            for unit, row in zip(units.tolist(), labels, strict=True)
            for label in row
        ]
        # The last column counts the images, which also spreads those without a label.
        pairs += [(unit, len(names)) for unit in units.tolist()]
        rows, columns = np.transpose(pairs)
        self.counts = csr_array((np.ones(len(pairs)), (rows, columns)))  # [U,J+1]
        self.totals = self.counts.sum(axis=0)  # [J+1]
        self.units, self.seed = units, seed

    def __len__(self) -> int:
        return int(self.counts.shape[0])

    def _label_counts(self, images: np.ndarray) -> np.ndarray:
        """Count each label [J+1] in the units of these images."""
        return self.counts[np.unique(self.units[images])].sum(axis=0)

    def suits(self, images: np.ndarray) -> bool:
        """Say whether these images may be held out.

        Every class must stay in training, and be held out too if it has a unit for each split.
        """
        held = self._label_counts(images)
        can_spare_a_unit = (self.counts > 0).sum(axis=0) >= 3
        return bool((held < self.totals).all() and (held > 0)[can_spare_a_unit].all())

    def sparing_training(self, images: np.ndarray) -> list[int]:
        """Return held-out images, less the smallest unit of each class that they hold whole."""
        while len(lost := (self._label_counts(images) >= self.totals).nonzero()[0]):
            sizes = self.counts[:, lost[:1]].toarray()[:, 0]  # [U]
            smallest = np.where(sizes > 0, sizes, np.inf).argmin()
            images = images[self.units[images] != smallest]
        return images.tolist()

    def share(self, share: float) -> list[int]:
        """Hold out about this share of the images."""
        parts = self._deal(np.array([1 - share, share]))
        return self.sparing_training((parts[self.units] == 1).nonzero()[0])

    def fold(self, folds: int, fold: int) -> np.ndarray:
        """Cut the images into `folds` parts of about one size, and return one of them."""
        parts = self._deal(np.full(folds, 1 / folds))
        return (parts[self.units] == fold).nonzero()[0]

    def _deal(self, shares: np.ndarray) -> np.ndarray:
        """Give each unit [U] to the part in which its rarest label is furthest behind its share."""
        counts = self.counts
        wanted = shares[:, None] * self.totals  # [P,J+1]
        given = np.zeros_like(wanted)
        # Where each unit's labels lie in the sparse array's `indices` and `data`:
        entries = [slice(*counts.indptr[unit : unit + 2]) for unit in range(len(self))]
        labels = [counts.indices[entry] for entry in entries]
        rarest = [own[self.totals[own].argmin()] for own in labels]
        order = shuffled(len(self), "stratify", self.seed).tolist()
        parts = np.zeros(len(self), int)
        for unit in sorted(order, key=lambda unit: self.totals[rarest[unit]]):
            label, sizes = rarest[unit], counts.data[entries[unit]]
            size = sizes[labels[unit] == label][0]
            has_label = given[:, label] > 0
            label_progress = (given[:, label] + size / 2) / wanted[:, label]
            size_progress = given[:, -1] / wanted[:, -1]
            # A part that has none of the label yet goes first, and training wins a tie.
            ranks = list(zip(has_label, label_progress, size_progress, strict=True))
            parts[unit] = ranks.index(min(ranks))
            given[parts[unit], labels[unit]] += sizes
        return parts
