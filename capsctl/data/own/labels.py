"""Labels, whatever they came from: joined ones, and spellings that may be one class."""

import logging
from collections import defaultdict

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import Catalog, split_named_by
from capsctl.data.own.finder import plain_number
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

_SURE_MARKS, _OTHER_MARKS = "|;,", " +/&"
_KEYS = "data.multi_label=true"


def _pieces(label: str, mark: str) -> list[str]:
    if label.startswith("[") and label.endswith("]"):  # a list, as pandas writes it
        return [p for piece in label[1:-1].split(",") if (p := piece.strip(" '\""))]
    return [piece.strip() for piece in label.split(mark) if piece.strip()]


def _joining_mark(labels: set[str]) -> str | None:
    """What joins labels, judged by their pieces turning up in other company."""
    for mark in _SURE_MARKS + _OTHER_MARKS:
        parts = [set(_pieces(label, mark)) for label in labels]
        joined, pieces = [p for p in parts if len(p) > 1], set().union(*parts)
        alone = {piece for part in parts if len(part) == 1 for piece in part}
        if mark in _SURE_MARKS:
            is_joined = any(p & alone for p in joined) or (joined and len(pieces) <= len(labels))
        else:
            is_joined = any(p <= alone for p in joined) or (
                len(pieces) < len(labels) and any(p & alone for p in joined)
            )
        if is_joined:
            return mark
    return None


def split_joined(catalog: Catalog, mark: str | None) -> None:
    """For images that may have several labels."""
    labels = set(catalog.classes()) - set(catalog.class_names)
    mark = (
        mark or _joining_mark(labels) or next((m for m in "|;" if any(m in s for s in labels)), "|")
    )
    pieces = {label: _pieces(label, mark) for label in labels}
    catalog.items = [
        item._replace(
            labels=tuple(dict.fromkeys(p for s in item.labels for p in pieces.get(s, [s])))
        )
        for item in catalog.items
    ]
    if any(len(found) > 1 for found in pieces.values()):
        catalog.notes.append(f"labels are joined by '{mark}'")


def check_labels(catalog: Catalog, config: DataConfig) -> None:
    """Before a new run."""
    classes, source = catalog.classes(), catalog.source
    if not config.multi_label and (odd := [i for i in catalog.items if len(i.labels) != 1]):
        raise UserError(
            f"{source} gives {len(odd):,} images several labels or none, such as {odd[0].name}. "
            f"If that is meant, set {_KEYS}."
        )
    if config.multi_label is None and (mark := _joining_mark(set(classes))):
        example = next(name for name in classes if len(_pieces(name, mark)) > 1)
        message = (
            f"{source} has labels that look joined, such as '{example}'. If an image may have "
            f"several, set {_KEYS} and data.label_separator='{mark}'. If each is one class's "
            "name, set data.multi_label=false."
        )
        if mark in _SURE_MARKS:
            raise UserError(message)
        log.warning(message)
    if len(classes) < 2:
        found = f"only the class '{classes[0]}'" if classes else "no labels"
        raise UserError(
            f"{source} has {found}. It needs two or more: a folder for each, or a table of labels."
        )
    spellings = defaultdict(list)
    for name in classes:
        spellings[plain_number(" ".join(name.casefold().replace("_", " ").split()))].append(name)
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        log.warning(
            "These are separate classes, though they differ only in letter case, spacing or how "
            f"a number is written: {'; '.join(alike[:5])}."
        )
    if (splits := [name for name in classes if split_named_by(name)]) and splits != ["train"]:
        log.warning(
            f"The classes {some_of(splits)} look like names of splits. If they are, put a folder "
            "for each class inside them."
        )
