"""Labels, whatever they came from: joined ones, renamed ones, and ones that may be no classes."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import Catalog, Item, composed, split_named_by, words_of
from capsctl.data.own.doubts import doubt
from capsctl.data.own.flags import UNCERTAIN_ADVICE
from capsctl.data.own.numbers import finite_number, plain_number
from capsctl.errors import UserError, counted, some_of, suggest

log = logging.getLogger(__name__)

# Marks that may join several labels. The others are as likely to be a part of one name.
_SURE_MARKS, _OTHER_MARKS = "|;,", " +/&"
_STANDS_FOR_NO_LABEL = re.compile(r"-1|\?+|-+|nan|n/a|null|<na>|tbd|-?inf|unlabell?ed|withheld")
_MEASURES = re.compile(
    r"\w*age|angle|count|score|rating|value|size|weight|height|length|width|depth|area|price|mass"
    r"|years?|months?|days?|degrees?|temperature|speed|distance"
)
_MANY_VALUES = 15  # more whole numbers than this are no scale of grades


def _pieces(label: str, mark: str) -> list[str]:
    """Cut a cell into the labels that `mark` joins. A list as pandas writes it needs no mark."""
    if label.startswith("[") and label.endswith("]"):
        # A name in quotes may hold commas. NumPy writes no commas between the names at all.
        quoted = re.findall(r"""'([^']*)'|"([^"]*)"|([^,'"]+)""", label[1:-1])
        pieces = ["".join(groups).strip() for groups in quoted]
    else:
        pieces = [piece.strip() for piece in label.split(mark)]
    return [piece for piece in pieces if piece]


def _joining_mark(labels: set[str]) -> str | None:
    """Find the mark that joins labels, if one does: its pieces also turn up in other company."""
    for mark in _SURE_MARKS + _OTHER_MARKS:
        parts = [set(_pieces(label, mark)) for label in labels]
        joined = [part for part in parts if len(part) > 1]
        alone = {piece for part in parts if len(part) == 1 for piece in part}
        piece_count = len(set().union(*parts))
        some_stand_alone = any(part & alone for part in joined)
        if mark in _SURE_MARKS:
            is_joined = some_stand_alone or (bool(joined) and piece_count <= len(labels))
        else:
            all_stand_alone = any(part <= alone for part in joined)
            is_joined = all_stand_alone or (some_stand_alone and piece_count < len(labels))
        if is_joined:
            return mark
    return None


def split_joined(catalog: Catalog, mark: str | None) -> None:
    """Cut labels such as `cat|dog` into their pieces. Without `mark`, find the one that joins."""
    labels = set(catalog.classes()) - set(catalog.class_names)
    has_semicolons_only = ";" in "".join(labels) and "|" not in "".join(labels)
    mark = mark or _joining_mark(labels) or (";" if has_semicolons_only else "|")
    pieces = {label: _pieces(label, mark) for label in labels}
    for row, item in enumerate(catalog.items):
        found = [piece for label in item.labels for piece in pieces.get(label, [label])]
        catalog.items[row] = item._replace(labels=tuple(dict.fromkeys(found)))
    if any(len(found) > 1 for found in pieces.values()):
        catalog.notes.append(f"labels are joined by '{mark}'")


def apply_label_map(catalog: Catalog, label_map: Mapping[str, str | None]) -> None:
    """Rename labels, and leave out the images whose label maps to null.

    The label '' stands for an image without one.
    """
    present = {label for item in catalog.items for label in item.labels or ("",)}
    present |= set(catalog.class_names)
    exact = {composed(old): new for old, new in label_map.items()}
    by_value = {plain_number(old): new for old, new in exact.items() if old not in present}

    def renamed(label: str) -> str | None:
        return exact.get(label, by_value.get(plain_number(label), label))

    left_out = []
    for row, item in enumerate(catalog.items):
        labels = [renamed(label) for label in item.labels or ("",)]
        if None in labels:
            left_out.append(item.name)
        catalog.items[row] = item._replace(
            labels=tuple(composed(label) for label in labels if label is not None),
            uncertain=tuple(filter(None, map(renamed, item.uncertain))),
        )
    catalog.class_names = list(filter(None, map(renamed, catalog.class_names)))
    if left_out:
        catalog.notes.append(f"data.label_map leaves out {counted(len(left_out), 'image')}")
        catalog.leave_out(left_out, "data.label_map leaves out its label")
    values = set(map(plain_number, present))
    catalog.absent_labels = [old for old in exact if old and plain_number(old) not in values]


def require_known_labels(catalog: Catalog) -> None:
    """Refuse a `data.label_map` that names a label which no image has, as it is likely a slip."""
    for label in catalog.absent_labels:
        if ":" in label:  # to YAML, `{a:b}` is the one word "a:b"
            advice = "Put a space after each colon, as in 'data.label_map={kitten: cat}'."
        else:
            advice = suggest(label, catalog.classes())
        raise UserError(f"data.label_map names '{label}', which is no image's label. {advice}")


def drop_blank_and_repeated(catalog: Catalog) -> None:
    """Clear each image's labels of the blanks and repeats that `data.label_map` may leave."""
    for row, item in enumerate(catalog.items):
        kept = tuple(dict.fromkeys(filter(None, item.labels)))
        if kept != item.labels:
            catalog.items[row] = item._replace(labels=kept)


def require_one_label_each(catalog: Catalog) -> None:
    """Refuse images with several labels or none."""
    if several := [item for item in catalog.items if len(item.labels) > 1]:
        raise UserError(
            f"{catalog.source} gives {counted(len(several), 'image')} several labels, such as "
            f"{several[0].name}. If that is meant, set data.multi_label=true. If they are numbers "
            "to predict, set data.task=regression."
        )
    if unlabelled := [catalog.row_of(item) for item in catalog.items if not item.labels]:
        raise UserError(
            f"{catalog.source} gives {counted(len(unlabelled), 'image')} no label: "
            f"{some_of(unlabelled, 10)}. "
            """Leave them out with "data.label_map={'': null}". If an image may have any number """
            "of labels, set data.multi_label=true."
        )


def require_two_classes(catalog: Catalog) -> None:
    """Refuse data with nothing to tell apart."""
    classes = catalog.classes()
    if len(classes) > 1:
        return
    found = f"only the class '{classes[0]}'" if classes else "no labels"
    raise UserError(
        f"{catalog.source} has {found}. It needs two or more: a folder for each, a table of "
        "labels, or data.pattern to take them from the files' names."
    )


def looks_measured(catalog: Catalog) -> bool:
    """Say whether the labels are numbers on a scale, such as ages, and not numbered classes."""
    numbers = [finite_number(name) for name in catalog.classes()]
    values = sorted({number for number in numbers if number is not None})
    if len(values) < max(3, 0.9 * len(numbers)):
        return False
    if not all(value.is_integer() for value in values):
        return True
    if len(values) <= _MANY_VALUES or not catalog.label_column:
        return False
    words = words_of(catalog.label_column)
    if any(_MEASURES.fullmatch(word) and word != "image" for word in words):
        return True
    counts_up = values[0] in (-1, 0, 1) and values[-1] - values[0] == len(values) - 1
    names_classes = bool({"id", "class", "category", "code"} & set(words))
    are_rare = len(catalog.items) < 3 * len(values)
    return not names_classes and (are_rare or not counts_up)


def warn_if_measured(catalog: Catalog) -> None:
    """Warn that each value of what looks like a measurement has become a class."""
    classes = catalog.classes()
    subject = f"'{catalog.label_column}' looks" if catalog.label_column else "The labels look"
    doubt(
        f"{subject} like measurements, and not classes: each of the {len(classes):,} numbers "
        f"({some_of(classes, 3)}) is now a class of its own. Set data.task=regression to predict "
        "the number, data.task=ordinal for grades, or data.task=classes."
    )


def check_joined(catalog: Catalog) -> None:
    """Refuse labels that are surely joined, such as `cat|dog`, and warn of ones that may be."""
    classes = catalog.classes()
    mark = _joining_mark(set(classes))
    if mark is None:
        return
    example = next(name for name in classes if len(_pieces(name, mark)) > 1)
    message = (
        f"{catalog.source.name} has labels that look joined, such as '{example}'. If an image may "
        f"have several, set data.multi_label=true and data.label_separator='{mark}'. If each is "
        "one class's name, set data.multi_label=false."
    )
    if mark in _SURE_MARKS:
        raise UserError(message)
    doubt(message)


def check_findings(catalog: Catalog) -> None:
    """Catch a single column of yes and no whose values have become the names of labels."""
    values = {plain_number(name) for name in catalog.classes()}
    if not (catalog.label_column and values <= {"1", "0", "-1"}):
        return
    if any(len(item.labels) > 1 for item in catalog.items):
        return
    column = catalog.label_column
    problem = (
        f"'{column}' says yes or no, but its values would be labels: {some_of(sorted(values))}."
    )
    if "-1" in values:
        raise UserError(f"{problem} {UNCERTAIN_ADVICE} '{column}' is then the one label.")
    doubt(f"{problem} For the one label '{column}', set 'data.columns.label=[{column}]'.")


def stands_for_no_label(label: str) -> bool:
    """Say whether a label is one of the usual marks for a missing one, such as -1 or `?`."""
    return bool(_STANDS_FOR_NO_LABEL.fullmatch(plain_number(label.casefold())))


def warn_of_odd_names(catalog: Catalog, config: DataConfig) -> None:
    """Warn of classes that may be marks of missing labels, spellings of one class, or splits."""
    classes = catalog.classes()
    values = {plain_number(name) for name in classes}
    is_signed = values == {"-1", "1"} or any(re.fullmatch(r"-[2-9]\d*", v) for v in values)
    marks = [name for name in classes if stands_for_no_label(name)]
    words = [name for name in classes if finite_number(name) is None]
    if len(words) == 1 and len(classes) > 3 and _is_rare(catalog.items, words[0]):
        marks += words  # a stray word among numbers
    if marks and not is_signed and config.task is None:
        _warn_of_mark(catalog.items, marks[0], is_finding=values == {"-1", "0", "1"})

    spellings = defaultdict(list)
    for name in classes:
        spellings[plain_number(" ".join(name.casefold().replace("_", " ").split()))].append(name)
    if alike := [names for names in spellings.values() if len(names) > 1]:
        doubt(
            "These are separate classes, though they differ only in letter case, spacing or how "
            f"a number is written: {'; '.join(' and '.join(names) for names in alike[:5])}. "
            f"""Merge them as in "data.label_map={{'{alike[0][1]}': '{alike[0][0]}'}}"."""
        )

    splits = [name for name in classes if split_named_by(name)]
    if splits and splits != ["train"]:
        doubt(
            f"The classes {some_of(splits)} look like names of splits. If they are, put a folder "
            "for each class inside them."
        )


def _is_rare(items: list[Item], label: str) -> bool:
    return len([item for item in items if label in item.labels]) < len(items) / 50


def _warn_of_mark(items: list[Item], mark: str, is_finding: bool) -> None:
    """Warn that a mark such as -1 has become a class. Among 0 and 1, it may mean uncertain."""
    count = len([item for item in items if mark in item.labels])
    uncertain = " If it means uncertain, set data.uncertain." if is_finding else ""
    doubt(
        f"'{mark}' is a class, with {counted(count, 'image')}, but may mark a missing or "
        "withheld label. "
        f"""Leave them out with "data.label_map={{'{mark}': null}}".{uncertain} If it is a """
        "class, set data.task=classes."
    )
