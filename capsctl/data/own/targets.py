"""How labels are read for each kind of task: as classes, sets of them, grades or numbers.

This is the one place where the user's data is read differently by task. The other modules ask
`targets_for`, and call what it gives. N images, J classes, T targets.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.own import grades, labels, measurements
from capsctl.data.own.catalog import Catalog, Item
from capsctl.data.own.cells import Table
from capsctl.data.own.class_numbers import class_numbers, label_sets
from capsctl.data.own.columns import ColumnChooser
from capsctl.data.own.doubts import doubt
from capsctl.data.own.flags import Labels
from capsctl.data.own.label_cells import classes_in_array, classes_in_table
from capsctl.data.own.numbers import finite_number, plain_number
from capsctl.data.own.split_checks import require_trained_classes, warn_of_untested_classes
from capsctl.data.spec import DataSpec
from capsctl.data.split import LabelSets, Split
from capsctl.errors import UserError, some_of

Members = Mapping[str, Sequence[Item]]  # the images of each split


class Targets(ABC):
    """The steps from a user's labels to a split's targets, in the order in which they are taken."""

    has_one_stratum = True  # for each image, as scikit-learn's stratified splits need
    learns_from_labels = True  # if not, related images on both sides of a split give nothing away

    def __init__(self, config: DataConfig) -> None:
        self.config = config

    @abstractmethod
    def find_columns(self, chooser: ColumnChooser) -> list[int]:
        """Pick a table's label columns, when the user has named none."""

    @abstractmethod
    def from_table(self, table: Table, columns: list[int]) -> Labels:
        """Read the labels in these columns."""

    @abstractmethod
    def from_array(self, array: np.ndarray, count: int, place: str, names: list[str]) -> Labels:
        """Read the labels of `count` images. `names` is the source's list of classes, if any."""

    def separate(self, catalog: Catalog) -> None:  # noqa: B027 (most labels are whole already)
        """Cut cells that hold several labels into those, before `data.label_map` renames them."""

    @abstractmethod
    def tidy(self, catalog: Catalog) -> None:
        """Bring the labels of a whole catalog into their final form."""

    @abstractmethod
    def check(self, catalog: Catalog) -> None:
        """Refuse labels that a new run cannot learn from, and warn of doubtful ones."""

    def sorting_key(self, item: Item) -> tuple[str, ...]:
        """Return what puts the images of a split in order. Equal keys leave them as they are."""
        return ()

    @abstractmethod
    def strata(self, items: Sequence[Item]) -> list[tuple[str, ...]]:
        """Return for each image what a split must keep in proportion."""

    @abstractmethod
    def check_splits(self, catalog: Catalog, members: Members) -> None:
        """Refuse splits that cannot be trained on, and warn if the test covers too little."""

    @abstractmethod
    def make_split(
        self, catalog: Catalog, images: Tensor, spec: DataSpec, rows: list[int]
    ) -> Split:
        """Pair these rows of the catalog's decoded `images` with their targets, for this model."""

    @abstractmethod
    def describe(self, spec: DataSpec, members: Members) -> dict[str, Any]:
        """Return what `check-data` reports of each split's labels."""


class Classes(Targets):
    """Labels that are names. Each image has one."""

    def find_columns(self, chooser: ColumnChooser) -> list[int]:
        return chooser.find_classes()

    def from_table(self, table: Table, columns: list[int]) -> Labels:
        return classes_in_table(table, columns, self.config)

    def from_array(self, array: np.ndarray, count: int, place: str, names: list[str]) -> Labels:
        found = classes_in_array(array, count, place, self.config)
        if not names or array.dtype.kind in "SU":
            return found._replace(class_names=names)
        by_number = {str(number): name for number, name in enumerate(names)}
        numbers = {label for row in found.rows for label in row}
        mapped = set(map(plain_number, self.config.label_map or ()))
        if unknown := numbers - set(by_number) - mapped:
            raise UserError(
                f"{place}: the list of classes has no number {some_of(sorted(unknown))}. To leave "
                f"""those images out, set "data.label_map={{'{min(unknown)}': null}}"."""
            )

        def named(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
            return [tuple(by_number.get(label, label) for label in row) for row in rows]

        uncertain = None if found.uncertain is None else named(found.uncertain)
        return found._replace(rows=named(found.rows), uncertain=uncertain, class_names=names)

    def tidy(self, catalog: Catalog) -> None:
        labels.drop_blank_and_repeated(catalog)
        unsure = [item.name for item in catalog.items if item.uncertain]
        catalog.leave_out(unsure, "its label is uncertain")

    def check(self, catalog: Catalog) -> None:
        config = self.config
        labels.require_one_label_each(catalog)
        if labels.looks_measured(catalog):
            if config.task is None and self.learns_from_labels:
                labels.warn_if_measured(catalog)
        elif config.multi_label is None:
            labels.check_joined(catalog)
        labels.require_two_classes(catalog)
        labels.warn_of_odd_names(catalog, config)

    def strata(self, items: Sequence[Item]) -> list[tuple[str, ...]]:
        return [item.labels for item in items]

    def check_splits(self, catalog: Catalog, members: Members) -> None:
        require_trained_classes(catalog, members, self.config)
        warn_of_untested_classes(catalog, members)

    def make_split(
        self, catalog: Catalog, images: Tensor, spec: DataSpec, rows: list[int]
    ) -> Split:
        items = [catalog.items[row] for row in rows]
        if not self.learns_from_labels and not (spec.labelled and items[0].labels):
            return replace(Split.of(images, torch.zeros(len(rows))), rows=torch.tensor(rows))
        numbered = class_numbers(catalog, items, spec)
        if spec.has_one_label:
            return replace(Split.of(images, torch.tensor(numbered)[:, 0]), rows=torch.tensor(rows))
        set_numbers, sets = label_sets(items, numbered, spec)
        return replace(
            Split.of(images, set_numbers), rows=torch.tensor(rows), scene=LabelSets(sets)
        )

    def describe(self, spec: DataSpec, members: Members) -> dict[str, Any]:
        counts = {
            split: Counter(label for item in items for label in item.labels)
            for split, items in members.items()
        }
        by_class = {name: {split: counts[split][name] for split in counts} for name in spec.classes}
        return {"classes": list(spec.classes), "class_counts": by_class, "targets": {}}


class SeveralLabels(Classes):
    """Labels that are names, of which an image has any number: `data.multi_label`."""

    has_one_stratum = False

    def separate(self, catalog: Catalog) -> None:
        labels.split_joined(catalog, self.config.label_separator)

    def tidy(self, catalog: Catalog) -> None:
        labels.drop_blank_and_repeated(catalog)

    def check(self, catalog: Catalog) -> None:
        labels.check_findings(catalog)
        # A single label is enough if some images lack it.
        if not catalog.classes() or all(item.labels for item in catalog.items):
            labels.require_two_classes(catalog)
        labels.warn_of_odd_names(catalog, self.config)


class ScoringLabels(Classes):
    """Labels, if there are any, that only score the result, and so must change no split."""

    learns_from_labels = False

    def check(self, catalog: Catalog) -> None:
        if catalog.classes():
            super().check(catalog)

    def sorting_key(self, item: Item) -> tuple[str, ...]:
        return item.name.rpartition("/")[2], item.name  # the class's folder counts last

    def strata(self, items: Sequence[Item]) -> list[tuple[str, ...]]:
        return [("",)] * len(items)

    def check_splits(self, catalog: Catalog, members: Members) -> None:
        warn_of_untested_classes(catalog, members)


class OrderedClasses(Classes):
    """Labels that are grades, such as mild, moderate and severe."""

    def tidy(self, catalog: Catalog) -> None:
        super().tidy(catalog)
        if order := grades.order_of(catalog.classes(), self.config.class_order):
            catalog.class_names = order
            catalog.notes.append(f"from lowest to highest: {some_of(catalog.classes(), 12)}")

    def check(self, catalog: Catalog) -> None:
        labels.require_one_label_each(catalog)
        labels.require_two_classes(catalog)
        labels.warn_of_odd_names(catalog, self.config)
        if not self.config.class_order and None not in map(finite_number, catalog.classes()):
            values = measurements.values_of(catalog.items)[:, 0]
            measurements.warn_of_stand_in(values, "The grade", self.config.label_map or ())
        grades.check_order(catalog, self.config.class_order)


class Numbers(Targets):
    """Labels that are measurements, one or several for each image."""

    def find_columns(self, chooser: ColumnChooser) -> list[int]:
        return chooser.find_measurement()

    def from_table(self, table: Table, columns: list[int]) -> Labels:
        return measurements.numbers_in_table(table, columns)

    def from_array(self, array: np.ndarray, count: int, place: str, names: list[str]) -> Labels:
        found = measurements.numbers_in_array(array, count, place)
        if names and len(names) != len(found.target_names):
            raise UserError(
                f"{place} has {len(found.target_names)} numbers for each image, but there are "
                f"{len(names)} names for them: {some_of(names)}."
            )
        return found._replace(target_names=names or found.target_names)

    def tidy(self, catalog: Catalog) -> None:
        catalog.target_names = catalog.target_names or measurements.default_names(1)
        measurements.require_finite(catalog)

    def check(self, catalog: Catalog) -> None:
        columns = measurements.values_of(catalog.items).T
        for name, values in zip(catalog.target_names, columns, strict=True):
            if values.min() == values.max():
                raise UserError(
                    f"{catalog.source}: '{name}' is {values[0]:g} for every image, so there is "
                    "nothing to learn. Set data.columns.label to another column."
                )
            measurements.warn_of_stand_in(values, f"'{name}'", self.config.label_map or ())

    def strata(self, items: Sequence[Item]) -> list[tuple[str, ...]]:
        ranges = measurements.value_ranges(measurements.values_of(items)[:, 0])
        return [(str(number),) for number in ranges.tolist()]

    def check_splits(self, catalog: Catalog, members: Members) -> None:
        columns = measurements.values_of(members["test"]).T
        for name, values in zip(catalog.target_names, columns, strict=False):
            if len(values) > 1 and values.min() == values.max():
                doubt(
                    f"'{name}' is {values[0]:g} for every test image, as if it were withheld. "
                    "If so, leave those images out with data.exclude or data.label_map."
                )

    def make_split(
        self, catalog: Catalog, images: Tensor, spec: DataSpec, rows: list[int]
    ) -> Split:
        values = measurements.values_of([catalog.items[row] for row in rows])
        values = values[:, measurements.target_columns(catalog, spec)]  # [N,T]
        strata = torch.from_numpy(measurements.value_ranges(values[:, 0]))
        split = Split.of(images, torch.tensor(values, dtype=torch.float32), strata)
        return replace(split, rows=torch.tensor(rows))

    def describe(self, spec: DataSpec, members: Members) -> dict[str, Any]:
        targets: dict[str, Any] = {name: {} for name in spec.classes}
        for split, items in members.items():
            for name, values in zip(spec.classes, measurements.values_of(items).T, strict=False):
                targets[name][split] = {
                    "min": float(values.min()),
                    "mean": float(values.mean()),
                    "max": float(values.max()),
                    "std": float(values.std()),
                }
        return {"classes": [], "class_counts": {}, "targets": targets}


def targets_for(config: DataConfig) -> Targets:
    """Choose how labels are read, by `data.clusters`, `data.multi_label` and `data.task`."""
    if config.is_unsupervised:
        return ScoringLabels(config)
    if config.multi_label:
        return SeveralLabels(config)
    kinds: dict[str, type[Targets]] = {
        "classes": Classes,
        "ordinal": OrderedClasses,
        "regression": Numbers,
        "masks": Classes,  # their catalog has no labels, so it is split as a single class is
    }
    return kinds[config.task or "classes"](config)
