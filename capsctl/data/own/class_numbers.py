"""From the names of each image's classes to the numbers that a model knows them by.

N images, J classes, S distinct sets of labels.
"""

import torch
from torch import Tensor

from capsctl.data.own.catalog import Catalog, Item, composed
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, counted, some_of


def class_numbers(catalog: Catalog, items: list[Item], spec: DataSpec) -> list[tuple[int, ...]]:
    """Return each image's classes as the model numbers them, and refuse those it cannot score."""
    numbers = {composed(name): number for number, name in enumerate(spec.classes)}
    rows = [item.labels for item in items]
    if spec.reader == 1:
        rows = [_labels_in_format_1(item, spec, numbers) for item in items]
        numbers |= {name: number for number, name in enumerate(spec.classes)}
    if unknown := {label for row in rows for label in row} - set(numbers):
        raise UserError(
            f"{catalog.source} has classes unknown to the model: {some_of(sorted(unknown))}. "
            f"It knows {some_of(spec.classes, 12)}."
        )
    for item, row in zip(items, rows, strict=True):
        if len(row) != spec.objects and not spec.multi_label:
            raise UserError(
                f"{catalog.source} gives {item.name} {counted(len(item.labels), 'label')}, "
                f"and this model takes {spec.objects}."
            )
    return [tuple(numbers[label] for label in row) for row in rows]


def _labels_in_format_1(item: Item, spec: DataSpec, numbers: dict[str, int]) -> tuple[str, ...]:
    """Take the first folder for the class, spelt as it is, even if it is now read as a split."""
    first = item.name.partition("/")[0]
    has_other_class = item.labels != (composed(first),) and set(item.labels) <= set(numbers)
    return (first,) if first in spec.classes and not has_other_class else item.labels


def label_sets(
    items: list[Item], numbered: list[tuple[int, ...]], spec: DataSpec
) -> tuple[Tensor, Tensor]:
    """Number the distinct sets of labels, and return each image's [N] with the table of sets.

    For `multi_label` the table is multi-hot [S,J], with -1 for a label that is to be ignored.
    """
    numbers = {name: number for number, name in enumerate(spec.classes)}
    keys = [
        (tuple(sorted(row)), tuple(numbers[name] for name in item.uncertain if name in numbers))
        for item, row in zip(items, numbered, strict=True)
    ]
    sets = {key: number for number, key in enumerate(sorted(set(keys)))}
    set_numbers = torch.tensor([sets[key] for key in keys])
    if not spec.multi_label:
        return set_numbers, torch.tensor([present for present, _ in sets])
    table = torch.zeros(len(sets), len(spec.classes), dtype=torch.long)
    for number, (present, uncertain) in enumerate(sets):
        table[number, list(uncertain)] = -1
        table[number, list(present)] = 1
    return set_numbers, table
