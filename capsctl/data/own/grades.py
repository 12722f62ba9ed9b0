"""The order of ordinal classes: as `data.class_order` gives it, or by their names' numbers."""

import json
import re
import shlex
from collections.abc import Sequence

from capsctl.data.own.catalog import Catalog, composed
from capsctl.data.own.doubts import doubt
from capsctl.data.own.numbers import finite_number, plain_number
from capsctl.errors import UserError, some_of, suggest

# A hyphen after a word or a number only joins, as in `stage-2`. Elsewhere it is a minus.
_NUMBER = re.compile(r"(?:(?<![^\W_])(?<!-)-)?\d+(?:[.,]\d+)?")
_UNIT = re.compile(
    r"(?i)\d[ _-]?([nuµμmck]?[mgls]|[hd]|(?:sec|min|hour|hr|day|week|month|year)(?=s?$))s?$"
)
_MOST_CLASSES_LISTED = 30


def order_of(classes: Sequence[str], given: Sequence[str] | None) -> list[str] | None:
    """Return the classes from lowest to highest, if the user or their numbers say that."""
    if given:
        spellings = {plain_number(name): name for name in classes} | {c: c for c in classes}
        return [spellings.get(name, name) for name in map(composed, given)]
    units = {match[1].lower() for name in classes if (match := _UNIT.search(name))}
    if len(units) > 1:  # 500um is less than 2mm
        return None
    values = {name: _number_in(name) for name in classes}
    if None in values.values() or len(set(values.values())) < len(values):
        return None
    return sorted(classes, key=lambda name: values[name] or 0)


def _number_in(name: str) -> float | None:
    """Return the number that a name is, or else the first one in it, as in `2_moderate`."""
    if (value := finite_number(name)) is not None:
        return value
    match = _NUMBER.search(name)
    return finite_number(match[0]) if match else None


def check_order(catalog: Catalog, given: Sequence[str] | None) -> None:
    """Refuse classes whose order is unknown, and a `data.class_order` that does not fit them."""
    classes = catalog.classes()
    order = order_of(classes, given)
    if order is None and set(classes) <= set(catalog.class_names):
        if list(classes) == sorted(classes):
            doubt(
                f"The classes' order is the alphabet's. Confirm or change it: {_setting(classes)}."
            )
    elif order is None:
        raise UserError(
            f"The names of {catalog.source}'s classes do not say their order. List them from "
            f"lowest to highest by rearranging {_setting(classes)}. data.label_map leaves out or "
            "merges any that are no grade."
        )
    elif absent := [name for name in order if name not in classes]:
        raise UserError(
            f"data.class_order names '{absent[0]}', which is no image's label. "
            f"{suggest(absent[0], classes)}"
        )
    elif unplaced := [name for name in classes if name not in order]:
        raise UserError(
            f"data.class_order lacks the classes {some_of(unplaced)}. Add them, or leave "
            "their images out with data.label_map."
        )


def _setting(classes: Sequence[str]) -> str:
    """Write `data.class_order` for these classes, quoted for YAML and for the shell."""
    names = [
        name if re.fullmatch(r"[\w. ]+", name) else json.dumps(name, ensure_ascii=False)
        for name in classes[:_MOST_CLASSES_LISTED]
    ]
    return shlex.quote(f"data.class_order=[{','.join(names)}]")
