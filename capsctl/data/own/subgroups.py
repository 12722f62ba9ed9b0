"""Sorts samples into subgroups, such as sites or sexes, by what the user's data says of them."""

import re
from collections.abc import Sequence

import numpy as np

from capsctl.data.own.catalog import Item, composed, natural_order
from capsctl.data.own.columns import bare
from capsctl.data.own.numbers import finite_number, plain_number
from capsctl.errors import UserError, some_of

BLANK = "(blank)"
_MOST_VALUES = 12  # a column with more numbers than this is cut into quarters


def subgroups(items: Sequence[Item], by: str) -> dict[str, list[int]]:
    """List the places in `items` of each subgroup's samples, with the subgroups in order.

    `by` is a table's column, a group of `data.pattern`, or a regular expression for the paths.
    """
    cells = _cells(items, by)
    if _is_measured(cells, items):
        return _quarters(cells)
    # As with groups, `M` and `m` are one value, and so are `7` and `7.0`. The first one names it.
    names: dict[str, str] = {}
    members: dict[str, list[int]] = {}
    for place, cell in enumerate(cells):
        name = names.setdefault(plain_number(composed(cell).casefold()), cell or BLANK)
        members.setdefault(name, []).append(place)
    return {name: members[name] for name in sorted(members, key=_rank)}


def subgroup_columns(items: Sequence[Item]) -> list[str]:
    """Name the columns that cut these samples into a few subgroups, other than their labels."""
    labels = ["|".join(item.labels) for item in items]
    found = []
    for name in _column_names(items):
        cells = _cells(items, name)
        is_label = len(set(zip(cells, labels, strict=True))) == len(set(cells)) == len(set(labels))
        is_row_number = bare(name) in ("", "id", "index", "unnamed0")
        count = len(subgroups(items, name))
        if 1 < count <= min(_MOST_VALUES, len(items) / 2) and not (is_label or is_row_number):
            found.append(name)
    return found


def _column_names(items: Sequence[Item]) -> list[str]:
    headers = dict.fromkeys(item.columns for item in items)
    return list(dict.fromkeys(name for header in headers for name in header))


def _cells(items: Sequence[Item], by: str) -> list[str]:
    """Give each sample's value of `by`, or "" if it has none."""
    names = _column_names(items)
    if alike := [name for name in names if name == by] or [n for n in names if bare(n) == bare(by)]:
        return [item.cell(alike[0]) for item in items]
    if by == "group" and any(item.group for item in items):
        return [item.group or "" for item in items]
    if by == "label" and any(item.labels for item in items):
        return ["|".join(item.labels) for item in items]
    if "(" in by:
        return _found_in_paths(items, by)
    if any(item.group for item in items):
        names.append("group")
    choices = f"It has {some_of(dict.fromkeys(names), 20)}" if names else "It has no columns"
    raise UserError(
        f"--by {by}: this data has no such column. {choices}. To take the subgroups from the "
        r"paths, give a regular expression, as in --by '(site\d+)'."
    )


def _found_in_paths(items: Sequence[Item], pattern: str) -> list[str]:
    """Give what the first group of a regular expression finds in each sample's path."""
    try:
        regex = re.compile(composed(pattern))
    except (re.error, RecursionError, OverflowError) as error:
        raise UserError(f"--by {pattern} is no column or regular expression: {error}.") from error
    matches = [regex.search(composed(item.name)) for item in items]
    cells = [(match[min(1, regex.groups)] or "") if match else "" for match in matches]
    if not any(cells):
        paths = some_of((item.name for item in items), 2)
        raise UserError(f"--by {pattern} is no column, and matches no path. They are like {paths}.")
    return cells


def _is_measured(cells: list[str], items: Sequence[Item]) -> bool:
    """Tell a column such as an age from one of a few codes, or of the patients' numbers."""
    values = set(cells) - {""}
    if len(values) <= _MOST_VALUES or None in map(finite_number, values):
        return False
    groups = [plain_number(item.group or "") for item in items]
    return list(map(plain_number, cells)) != groups


def _quarters(cells: list[str]) -> dict[str, list[int]]:
    """Cut numbers into four ranges with about as many samples each. Equal ones stay together."""
    numbers = np.array([finite_number(cell) for cell in cells], float)  # NaN if it is blank
    edges = np.nanquantile(numbers, [0.25, 0.5, 0.75])
    quarters = np.where(np.isnan(numbers), 4, np.searchsorted(edges, numbers))
    members = {}
    for quarter in np.unique(quarters):
        places = np.flatnonzero(quarters == quarter)
        ends = dict.fromkeys(f"{end(numbers[places]):.10g}" for end in (np.min, np.max))
        members[BLANK if quarter == 4 else " to ".join(ends)] = places.tolist()
    return members


def _rank(name: str) -> tuple[bool, float, object]:
    """Give a sorting key by which numbers go by their value, and the blank comes last."""
    number = finite_number(name)
    return name == BLANK, np.inf if number is None else number, natural_order(name)
