"""Which of a table's columns is which: by the user's keys, then by name, then by content."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from capsctl.config.data import ColumnsConfig
from capsctl.data.own.catalog import SPLIT_NAMES, split_named_by
from capsctl.data.own.cells import Table
from capsctl.data.own.finder import Finder
from capsctl.errors import UserError, some_of

log = logging.getLogger(__name__)

# Compared without case, spaces or punctuation. The earlier name wins.
NAMES = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "imagename"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
}
_LABEL = re.compile(
    r"\w*labels?|class(es|id|index)|categor(ies|yid)|tags?|dx|diagnosis|species|breed|digit"
    r"|emotion|celltype|y"
)
_GROUP = re.compile(
    r"(patient|subject|participant|person|lesion|case|study|specimen|slide|video|writer|donor)"
    r"(id|uid|no|nr|number|code|name)?"
)
_SPLIT_FLAG = re.compile(
    r"(is|in|for|use)?(train|val|test|holdout)(id|idation|ing)?(set|image|data)?"
)
FLAGS = {
    "1": True,
    "1.0": True,
    "true": True,
    "yes": True,
    "0": False,
    "0.0": False,
    "false": False,
    "no": False,
}
_SAMPLE = 50


def bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", cell))


@dataclass
class Columns:
    """Places in the header."""

    path: int | None = None  # None if the rows hold the pixels
    label: list[int] = field(default_factory=list)  # several are flags, one for each class
    split: list[int] = field(default_factory=list)  # of names, or flags named after their splits
    group: int | None = None
    ignored: list[int] = field(default_factory=list)

    def describe(self, header: list[str]) -> str:
        roles: dict[str, Sequence[int | None]] = {
            "path": [self.path],
            "label": self.label,
            "split": self.split,
            "group": [self.group],
        }
        said = [
            f"{role}: {names}"
            for role, places in (roles | {"ignored": self.ignored}).items()
            if (
                names := some_of(
                    (header[at] or f"column {at + 1}" for at in places if at is not None), 12
                )
            )
        ]
        return "; ".join(said)


class _Chooser:
    def __init__(self, table: Table, config: ColumnsConfig, taken: list[int]) -> None:
        self.table, self.config = table, config
        self.names = list(map(bare, table.header))
        self.free = sorted(set(range(len(self.names))) - set(taken))
        self.values = {at: set(table.column(at)) - {""} for at in self.free}
        self.given = {role: self._given(role) for role in NAMES}

    def _given(self, role: str) -> list[int] | None:
        wanted, header = getattr(self.config, role), self.table.header
        if wanted is None or (
            wanted == "none" and role in ("split", "group") and wanted not in header
        ):
            return None if wanted is None else []
        places = []
        for name in [wanted] if isinstance(wanted, str) else wanted:
            if name not in header and bare(name) not in self.names:
                raise self.unclear(f"has no column '{name}'", role)
            places.append(header.index(name) if name in header else self.names.index(bare(name)))
        return self.take(places)

    def take(self, places: list[int]) -> list[int]:
        self.free = [at for at in self.free if at not in places]
        return places

    def unclear(self, problem: str, role: str) -> UserError:
        first = self.table.rows[0][1]
        found = [
            f"{name} ({first[at][:20] if at < len(first) else ''})"
            for at, name in enumerate(self.table.header)
        ]
        return UserError(
            f"{self.table.path} {problem}. Its columns, with their first cells, are "
            f"{some_of(found, 20)}. Set data.columns.{role}."
        )

    def by_name(self, role: str) -> list[int]:
        named = [at for name in NAMES[role] for at in self.free if self.names[at] == name]
        return named[:1]

    def is_flag(self, at: int) -> bool:
        return bool(self.values[at]) and {value.lower() for value in self.values[at]} <= set(FLAGS)

    def path(self, finder: Finder) -> list[int]:
        def images(at: int) -> int:
            return sum(
                bool(finder.matches(cell)) for cell in set(self.table.column(at, _SAMPLE)) if cell
            )

        if (named := self.by_name("path")) and images(named[0]):
            return named
        enough = len(self.table.column(0, _SAMPLE)) / 2
        found = [at for at in self.free if images(at) > enough]
        # A column of row numbers names `7.png` just as well as one that says so.
        found = [at for at in found if not all(map(is_number, self.values[at]))] or found
        found = [at for at in found if self.names[at] not in ("", "index", "unnamed0")] or found
        if len(found) > 1:
            raise self.unclear("has several columns that name images", "path")
        if (
            found := found
            or named
            or [
                at
                for at in self.free
                if all(map(finder.names_an_image, self.table.column(at, _SAMPLE)))
            ][:1]
        ):
            return found
        raise self.unclear("has no column that names images nearby (see data.image_dir)", "path")

    def split(self) -> list[int]:
        if named := self.by_name("split"):
            return named
        others = [at for at in self.free if at not in self.by_name("label")]
        found = [
            at
            for at in others
            if 0 < len(self.values[at]) <= 6
            and all(split_of_cell(value) for value in self.values[at])
            and not _LABEL.fullmatch(self.names[at])
        ]
        if len(found) > 1:
            raise self.unclear("has several columns of splits", "split")
        flags = [at for at in others if self.is_flag(at)]
        splits = [
            at
            for at in flags
            if split_named_by(self.table.header[at]) and _SPLIT_FLAG.fullmatch(self.names[at])
        ]
        # Among flags of other things, `train` is the vehicle.
        is_vehicle = [self.names[at] for at in splits] == ["train"] and len(flags) > 1
        return found or ([] if is_vehicle else splits)

    def group(self) -> list[int]:
        found = [
            at for at in self.free if _GROUP.fullmatch(self.names[at]) and len(self.values[at]) > 2
        ]
        return self.by_name("group") or sorted(found, key=lambda at: len(self.values[at]))[:1]

    def label(self) -> list[int]:
        if named := self.by_name("label"):
            return named
        flags = [at for at in self.free if self.is_flag(at)]
        rows = zip(*map(self.table.column, flags), strict=True)
        is_one_hot = len(flags) > 1 and all(
            sum(FLAGS.get(c.lower(), 0) for c in r) == 1 for r in rows
        )
        named = [at for at in self.free if _LABEL.fullmatch(self.names[at])]
        if len(named) == 1 or is_one_hot:
            return named if len(named) == 1 else flags
        varied = [at for at in self.free if 1 < len(self.values[at]) < max(3, len(self.table.rows))]
        if len(flags) > 1 and set(varied) <= set(flags):
            return flags
        if len(self.free) == 1 or len(varied) == 1:
            return varied or self.free
        raise self.unclear("has no column that is clearly the label", "label")

    def warn_of(self, at: int, group: int | None) -> None:
        name, values, rows = self.table.header[at], self.values[at], len(self.table.rows)
        is_split = re.search(r"split|fold(?!er)|partition|holdout|usage", self.names[at])
        if is_split or (len(values) <= 6 and any(map(split_named_by, (name, *values)))):
            role, effect = "split", "its test rows may be trained on"
        else:
            is_named = re.search(
                r"(id|number|group|source|photo\w*|site|scan|batch)$", self.names[at]
            )
            is_code = len(values) >= max(5, rows / 100) and not all(map(is_number, values))
            if not 1 < len(values) < rows or not (
                is_named or is_code or _GROUP.match(self.names[at])
            ):
                return
            if group is not None:  # harmless if each of its values lies within one group
                pairs = set(zip(self.table.column(at), self.table.column(group), strict=True))
                if len(pairs) == len({value for value, _ in pairs}):
                    return
            role, effect = "group", "related images may be on both sides of a split"
        if self.given[role] != []:
            log.warning(
                f"{self.table.path}: the column '{name}' looks like a {role} but is ignored, so "
                f"{effect}. Set data.columns.{role} to its name, or to none."
            )


def split_of_cell(cell: str) -> str | None:
    is_split = re.search("train|val|test", cell.lower())
    return SPLIT_NAMES.get(cell.lower()) or (split_named_by(cell) if is_split else None)


def choose_columns(
    table: Table, config: ColumnsConfig, finder: Finder, pixels: list[int], labelled: bool
) -> Columns:
    chooser = _Chooser(table, config, pixels)
    given = chooser.given
    path = [] if pixels else given["path"] or chooser.take(chooser.path(finder))
    if not labelled:
        return Columns(path[0] if path else None)
    split = chooser.take(chooser.split()) if given["split"] is None else given["split"]
    group = chooser.take(chooser.group()) if given["group"] is None else given["group"]
    label = given["label"] or chooser.take(chooser.label())
    columns = Columns(
        path[0] if path else None, label, split, group[0] if group else None, chooser.free
    )
    for at in columns.ignored:
        chooser.warn_of(at, columns.group)
    return columns
