"""Numbers as targets: reading and checking them, and cutting them into ranges for splitting.

N images, T targets.
"""

import re
from collections.abc import Container, Sequence

import numpy as np

from capsctl.data.own.catalog import Catalog, Item, composed
from capsctl.data.own.cells import Table
from capsctl.data.own.doubts import doubt
from capsctl.data.own.flags import Labels
from capsctl.data.own.label_cells import array_as_text, column_cells
from capsctl.data.own.numbers import finite_number
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, counted, some_of

_MOST_RANGES = 10
_IMAGES_A_RANGE = 20  # at least, so that each range can be shared among three splits
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def default_names(count: int) -> list[str]:
    """Name targets that the data gives no names."""
    return ["value"] if count == 1 else [f"value {number + 1}" for number in range(count)]


def numbers_in_table(table: Table, columns: list[int]) -> Labels:
    """Read each column as a target, which is named by its header."""
    rows = list(zip(*(column_cells(table, at) for at in columns), strict=True))
    names = [composed(table.header[at]) for at in columns]
    has_names = table.has_header and all(names) and len(set(names)) == len(names)
    return Labels(rows, target_names=names if has_names else default_names(len(columns)))


def numbers_in_array(array: np.ndarray, count: int, place: str) -> Labels:
    """Read an array [N] or [N,T] of targets."""
    if array.ndim not in (1, 2) or len(array) != count or not array.size:
        raise UserError(
            f"{place} should be [N] or [N,T] for {count:,} images, and is {list(array.shape)}."
        )
    columns = array.reshape(count, -1).T
    if columns.dtype.kind == "b":
        columns = columns.astype(int)
    rows = list(zip(*(array_as_text(column, count, place) for column in columns), strict=True))
    return Labels(rows, target_names=default_names(len(columns)))


def require_finite(catalog: Catalog) -> None:
    """Refuse targets that are missing, infinite or no numbers, and name their rows."""
    for column, target in enumerate(catalog.target_names):
        cells = [item.labels[column] if item.labels else "" for item in catalog.items]
        bad = [row for row, cell in enumerate(cells) if finite_number(cell) is None]
        if not bad:
            _check_commas(cells, target)
            continue
        rows = (f"{catalog.row_of(catalog.items[row])} has '{cells[row]}'" for row in bad)
        marks = list(dict.fromkeys(cells[row] for row in bad))[:5]
        left_out = ", ".join(f"'{mark}': null" for mark in marks)
        advice = f"""Mend them, or leave them out with "data.label_map={{{left_out}}}"."""
        if len(bad) == len(cells) and re.search(r"\d", cells[0]):
            advice = "Write the numbers without units. For grades, set data.task=ordinal."
        elif len(bad) == len(cells):
            advice = "For words that have an order, set data.task=ordinal."
        raise UserError(
            f"{catalog.source}: '{target}' is missing, infinite or no number for "
            f"{counted(len(bad), 'image')}: {some_of(rows, 10)}. {advice}"
        )


def _check_commas(cells: list[str], target: str) -> None:
    """Make sure that commas are decimal commas: `1,250` could also be a thousand and more."""
    with_comma = [cell for cell in cells if "," in cell]
    if not with_comma or not all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
        return
    problem = f"In '{target}', the comma of {with_comma[0]} may mark decimals or thousands"
    remedy = "Save the numbers with a decimal point, and with no separator of thousands."
    if len(with_comma) < len(cells):
        raise UserError(f"{problem}. {remedy}")
    doubt(f"{problem}, and is read as a decimal comma. {remedy}")


def warn_of_stand_in(values: np.ndarray, target: str, label_map: Container[str]) -> None:
    """Warn of a -1, a 999 or the like that lies apart from the other values [N]."""
    distinct = np.unique(values)
    if len(distinct) <= 3:
        return
    lowest, highest = f"{distinct[0]:g}", f"{distinct[-1]:g}"
    if re.fullmatch("-1|-9+", lowest) and distinct[1] >= 0:
        mark, otherwise = lowest, "never negative"
    elif re.fullmatch("99+", highest) and distinct[-1] > 3 * abs(distinct[:-1]).max():
        mark, otherwise = highest, f"at most {distinct[-2]:g}"
    else:
        return
    if mark not in label_map:
        images = counted(int((values == float(mark)).sum()), "image")
        doubt(
            f"{target} is {mark} for {images}, and otherwise {otherwise}, so that may mark a "
            f"missing value. Leave those images out with 'data.label_map={{{mark}: null}}', or "
            f"keep them with '{{{mark}: {mark}}}'."
        )


def values_of(items: Sequence[Item]) -> np.ndarray:
    """Return the targets [N,T] of images that `require_finite` has passed."""
    return np.array([[finite_number(cell) for cell in item.labels] for item in items], float)


def value_ranges(values: np.ndarray) -> np.ndarray:
    """Number ranges of values [N] that hold about as many images each, and give each one's [N].

    They stand in for classes when splits are cut, so that each split spans the whole scale.
    """
    count = min(_MOST_RANGES, max(1, len(values) // _IMAGES_A_RANGE))
    edges = np.quantile(values, np.arange(1, count) / count)
    # A value that is so common that it lies on an edge gets a range of its own.
    ranges = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    is_lone = np.bincount(ranges)[ranges] < _IMAGES_A_RANGE / 2
    ranges[is_lone] = 2 * np.searchsorted(edges, values[is_lone], "left")
    return np.unique(ranges, return_inverse=True)[1]


def target_columns(catalog: Catalog, spec: DataSpec) -> list[int]:
    """Find the model's targets among the catalog's: by name, or in order if names cannot tell."""
    names, wanted = catalog.target_names, list(spec.classes)
    if set(wanted) <= set(names):
        return [names.index(name) for name in wanted]
    is_unnamed = default_names(len(names)) in (names, wanted)
    if len(names) == len(wanted) and (is_unnamed or len(names) == 1):
        if not is_unnamed:
            doubt(f"The model predicts '{wanted[0]}', and is scored against '{names[0]}'.")
        return list(range(len(names)))
    raise UserError(
        f"{catalog.source} has the targets {some_of(names) or '(none)'}, and the model predicts "
        f"{some_of(wanted)}. Give the columns those names."
    )
