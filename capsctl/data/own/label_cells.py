"""The classes that a table's label columns, or an array of labels, give each image.

N images, J classes.
"""

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import composed
from capsctl.data.own.cells import Table
from capsctl.data.own.doubts import doubt
from capsctl.data.own.flags import (
    MINUS_ONE,
    NO,
    UNCERTAIN_ADVICE,
    YES,
    Labels,
    flag_of,
    labels_of_flags,
    needs_uncertain_key,
)
from capsctl.errors import UserError, some_of


def column_cells(table: Table, at: int) -> list[str]:
    """Return a column's cells. One that runs over several lines has swallowed other rows."""
    cells = table.column(at)
    for (line, _), cell in zip(table.rows, cells, strict=True):
        if "\n" in cell or "\r" in cell:
            raise UserError(
                f"{table.path}, line {line} has a cell that runs over several lines. "
                "Look for a stray quote."
            )
    return cells


def blank_lines(table: Table, at: int) -> list[object]:
    """Return the lines on which a column's cell is blank."""
    return [row[0] for row, cell in zip(table.rows, table.column(at), strict=True) if not cell]


def classes_in_table(table: Table, columns: list[int], config: DataConfig) -> Labels:
    """Read one column of classes' names, or a column of yes and no for each class."""
    names = [composed(table.header[at]) for at in columns]
    cells = column_cells(table, columns[0])
    says_yes_or_no = all(flag_of(cell) is not None for cell in set(cells) - {""})
    is_listed = config.multi_label and isinstance(config.columns.label, tuple)
    if len(columns) > 1 or (says_yes_or_no and (config.uncertain or is_listed)):
        flags = np.transpose([_column_flags(table, at) for at in columns])  # [N,J]
        if needs_uncertain_key(flags) and config.uncertain is None:
            row, column = np.argwhere(flags == MINUS_ONE)[0]
            raise UserError(
                f"{table.path}, line {table.rows[row][0]} has -1 under '{names[column]}', beside "
                f"cells of 0 and 1. {UNCERTAIN_ADVICE} A blank cell counts as 0."
            )
        return _findings(flags, names, config)
    if "" in cells and not config.multi_label and "" not in (config.label_map or {}):
        raise UserError(_explain_blanks(table, columns[0], says_yes_or_no))
    return Labels([(composed(cell),) if cell else () for cell in cells])


def _column_flags(table: Table, at: int) -> list[int]:
    """Read a column as YES, NO and MINUS_ONE. A blank cell is NO."""
    cells = column_cells(table, at)
    known = {cell: flag_of(cell) if cell else NO for cell in set(cells)}
    flags = []
    for (line, _), cell in zip(table.rows, cells, strict=True):
        if (flag := known[cell]) is None:
            raise UserError(
                f"{table.path}, line {line} has '{cell}' under '{table.header[at]}'. With a column "
                "for each class, use 0 or 1. If these are numbers to predict, set "
                "data.task=regression."
            )
        flags.append(flag)
    return flags


def _findings(flags: np.ndarray, names: list[str], config: DataConfig) -> Labels:
    """Label the images by `flags` [N,J]. One column makes the classes 0 and 1, or one label."""
    labels = labels_of_flags(flags, names, config.uncertain)
    if len(names) > 1 or config.multi_label:
        return labels
    return labels._replace(rows=[("1",) if row else ("0",) for row in labels.rows], class_names=())


def _explain_blanks(table: Table, at: int, says_yes_or_no: bool) -> str:
    """Word the refusal of a column of classes with blank cells, with each thing they may mean."""
    first, *others = blank_lines(table, at)
    more = f", and nor have the lines {some_of(others, 3)}" if others else ""
    message = (
        f"{table.path}, line {first} has no label{more}. If labels are missing or withheld, leave "
        """those rows out with "data.label_map={'': null}"."""
    )
    if says_yes_or_no and MINUS_ONE in map(flag_of, set(table.column(at))):
        return f"{message} If a blank means 0: {UNCERTAIN_ADVICE}"
    return (
        f"""{message} If a blank is a class, name it, as in "data.label_map={{'': 0}}". If an """
        "image may have any number of labels, set data.multi_label=true."
    )


def array_as_text(array: np.ndarray, count: int, place: str) -> list[str]:
    """Write an array of `count` entries as text, with whole numbers as such: `3`, not `3.0`."""
    if array.size != count:
        raise UserError(f"{place} has {array.size:,} entries for {count:,} images.")

    def text(value: object) -> str:
        if isinstance(value, bytes):
            return composed(value.decode(errors="replace"))
        is_whole = isinstance(value, float) and value.is_integer()
        return composed(str(int(value) if is_whole else value))  # type: ignore[call-overload]

    return [text(value) for value in array.ravel().tolist()]


def array_as_classes(array: np.ndarray, count: int, place: str) -> list[str]:
    """Write an array as classes' names. A grade such as 0.1 has one name in any precision."""
    cells = array_as_text(array, count, place)
    if array.dtype.kind != "f":
        return cells
    return [f"{float(cell):.6g}" if "." in cell else cell for cell in cells]


def classes_in_array(array: np.ndarray, count: int, place: str, config: DataConfig) -> Labels:
    """Read a class for each image; or rows of yes and no; or rows of classes padded with -1 or ''.

    Classes are named by their numbers, unless the array holds text.
    """
    has_rows = array.ndim == 2 and array.shape[1] > 1 and len(array) == count
    if array.dtype.kind in "buif" and len(array) == count:
        flags = array.reshape(count, -1)
        if has_rows and not (flags < 0).any() and ((flags != 0).sum(axis=1) == 1).all():
            flags = (flags != 0).astype(int)  # one-hot, though perhaps with another mark than 1
        if _says_yes_or_no(flags, has_rows, config):
            if config.uncertain or not needs_uncertain_key(flags):
                names = [str(column) for column in range(flags.shape[1])]
                return _findings(flags, names, config)._replace(class_names=())
            doubt(
                "The labels' rows are read as the classes 0 and 1, padded with -1, but look like a "
                f"column of yes and no for each class. {UNCERTAIN_ADVICE}"
            )
    _require_class_numbers(array, place, config)
    if not has_rows:
        cells = array_as_classes(array, count, place)
        missing = "nan" if array.dtype.kind == "f" else ""
        return Labels([() if cell == missing else (cell,) for cell in cells])
    rows = (array_as_text(row, len(row), place) for row in array)
    return Labels([tuple(dict.fromkeys(s for s in row if s not in ("-1", ""))) for row in rows])


def _says_yes_or_no(flags: np.ndarray, has_rows: bool, config: DataConfig) -> bool:
    """Say whether an array [N,J] holds a flag for each class, and not the classes' numbers."""
    if not np.isin(flags, (YES, NO, MINUS_ONE)).all():
        return False
    if config.uncertain:
        return True
    # Padded rows of class numbers would need a 0 somewhere, and no class twice in a row.
    repeats = ((flags == YES).sum(axis=1) > 1) | ((flags == NO).sum(axis=1) > 1)
    return has_rows and (not needs_uncertain_key(flags) or bool(repeats.any()))


def _require_class_numbers(array: np.ndarray, place: str, config: DataConfig) -> None:
    """Refuse fractions as classes, unless they are said to be grades or are renamed."""
    if array.dtype.kind != "f" or config.task or config.label_map:
        return
    if np.isinf(array).any() or (array[np.isfinite(array)] % 1).any():
        raise UserError(
            f"{place} looks like measurements, but classes should be whole numbers or text. "
            "To predict the numbers, set data.task=regression, or for grades, data.task=ordinal."
        )
