"""Which of a table's columns is which: by the user's keys, then by name, then by content."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from capsctl.config.data import ColumnsConfig
from capsctl.data.own.catalog import UnfitKeyError, split_named_by, split_of_cell
from capsctl.data.own.cells import Table
from capsctl.data.own.doubts import doubt
from capsctl.data.own.finder import Finder
from capsctl.data.own.flags import YES, flag_of, is_yes_or_no
from capsctl.data.own.numbers import is_number
from capsctl.errors import UserError, some_of

# Compared without case, spaces or punctuation. The earlier name wins.
NAMES = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "imagename"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
}
GROUP_WORDS = (
    "patient|subject|participant|person|lesion|case|study|specimen|slide|video|writer|donor"
)
_LABEL = re.compile(
    r"\w*labels?|class(es|id|index)|categor(ies|yid)|tags?|dx|diagnosis|species|breed|digit"
    r"|emotion|celltype|y"
)
_GROUP = re.compile(rf"({GROUP_WORDS})(id|uid|no|nr|number|code|name)?")
_SPLIT_FLAG = re.compile(
    r"(is|in|for|use)?(train|val|test|holdout)(id|idation|ing)?(set|image|data)?"
)
_NUMBER_WITH_UNIT = re.compile(r"[$€£]?[-+]?\d[\d.,]* ?[^\d\s.,]+|[$€£] ?\d[\d.,]*")
_ROW_NUMBERS = ("", "index", "unnamed0")  # what pandas calls its column of them
_CELLS_SAMPLED = 50
_MOST_SPLITS = 6


def bare(name: str) -> str:
    """Strip a column's name of letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


@dataclass
class Columns:
    """The role of each column, as places in the table's header."""

    path: int | None = None  # None if the rows hold the pixels
    label: list[int] = field(default_factory=list)  # several: one for each class or target
    split: list[int] = field(default_factory=list)  # of names, or flags named after their splits
    group: int | None = None
    ignored: list[int] = field(default_factory=list)

    def describe(self, header: list[str]) -> str:
        """List the columns by their roles, for the user to check."""
        roles: dict[str, Sequence[int | None]] = {
            "path": [self.path],
            "label": self.label,
            "split": self.split,
            "group": [self.group],
            "ignored": self.ignored,
        }
        parts = []
        for role, places in roles.items():
            if names := [header[at] or f"column {at + 1}" for at in places if at is not None]:
                parts.append(f"{role}: {some_of(names, 12)}")
        return "; ".join(parts)


class ColumnChooser:
    """Finds the columns for one role after another, among those that have no role yet."""

    def __init__(self, table: Table, config: ColumnsConfig, taken: list[int]) -> None:
        self.table, self.config = table, config
        self.names = list(map(bare, table.header))
        self.free = sorted(set(range(len(self.names))) - set(taken))
        self.values = {at: set(table.column(at)) - {""} for at in self.free}
        self.given = {role: self._named_by_user(role) for role in NAMES}

    def _named_by_user(self, role: str) -> list[int] | None:
        """Return the columns that `data.columns` gives a role, or None if it leaves that open."""
        wanted, header = getattr(self.config, role), self.table.header
        if wanted is None:
            return None
        if wanted == "none" and role in ("split", "group") and "none" not in header:
            return []
        places = []
        for name in [wanted] if isinstance(wanted, str) else wanted:
            if name in header:
                places.append(header.index(name))
            elif bare(name) in self.names:
                places.append(self.names.index(bare(name)))
            else:
                message = self._unclear(f"has no column '{name}'", role)
                raise UnfitKeyError(f"columns.{role}", message)
        return self._take(places)

    def _take(self, places: list[int]) -> list[int]:
        """Return these columns, and mark them as used."""
        self.free = [at for at in self.free if at not in places]
        return places

    def choose(self, role: str, find: Callable[[], list[int]]) -> list[int]:
        """Return the columns that the user gave a role, or else those that `find` picks."""
        given = self.given[role]
        return self._take(find()) if given is None else given

    def _unclear(self, problem: str, role: str) -> str:
        """Word a refusal that lists the columns, so that the user can choose."""
        first = self.table.rows[0][1]
        found = [
            f"{name} ({first[at][:20] if at < len(first) else ''})"
            for at, name in enumerate(self.table.header)
        ]
        return (
            f"{self.table.path} {problem}. Its columns, with their first cells, are "
            f"{some_of(found, 20)}. Set data.columns.{role}."
        )

    def _by_name(self, role: str) -> list[int]:
        """Return the column with the most usual name for a role, in a list that may be empty."""
        named = [at for name in NAMES[role] for at in self.free if self.names[at] == name]
        return named[:1]

    def _holds_only(self, at: int, is_of_kind: Callable[[str], object]) -> bool:
        """Say whether a column has cells that are not blank, and all of them are of one kind."""
        return bool(self.values[at]) and all(map(is_of_kind, self.values[at]))

    def _as_list(self, places: list[int]) -> str:
        """Write the setting that makes these columns the labels, quoted for the shell."""
        return f"'data.columns.label=[{','.join(self.table.header[at] for at in places[:60])}]'"

    def find_path(self, finder: Finder) -> list[int]:
        """Pick the column whose cells name the images, or else folders of them."""

        def sample(at: int) -> list[str]:
            return self.table.column(at, _CELLS_SAMPLED)

        def count(at: int, look_up: Callable[[str], list[str]]) -> int:
            return len([cell for cell in set(sample(at)) if cell and look_up(cell)])

        named = self._by_name("path")
        if named and count(named[0], finder.matches):
            return named
        enough = len(sample(0)) / 2
        found = [at for at in self.free if count(at, finder.matches) > enough]
        # A column of row numbers names `7.png` just as well as one that says so.
        found = [at for at in found if not all(map(is_number, self.values[at]))] or found
        found = [at for at in found if self.names[at] not in _ROW_NUMBERS] or found
        if len(found) > 1:
            raise UserError(self._unclear("has several columns that name images", "path"))
        if found or named:
            return found or named
        for at in self.free:
            is_of_missing_files = all(map(finder.names_an_image, sample(at)))
            if is_of_missing_files or count(at, finder.images_in_folder) > enough:
                return [at]
        problem = "has no column that names images nearby (see data.image_dir)"
        raise UserError(self._unclear(problem, "path"))

    def find_split(self) -> list[int]:
        """Pick the column that names each row's split, or else flags such as `is_valid`."""
        if named := self._by_name("split"):
            return named
        others = [at for at in self.free if at not in self._by_name("label")]
        found = [
            at
            for at in others
            if len(self.values[at]) <= _MOST_SPLITS
            and self._holds_only(at, split_of_cell)
            and not _LABEL.fullmatch(self.names[at])
        ]
        if len(found) > 1:
            raise UserError(self._unclear("has several columns of splits", "split"))
        flags = [at for at in others if self._holds_only(at, is_yes_or_no)]
        split_flags = [
            at
            for at in flags
            if split_named_by(self.table.header[at]) and _SPLIT_FLAG.fullmatch(self.names[at])
        ]
        # Among flags of other things, `train` is the vehicle.
        is_vehicle = [self.names[at] for at in split_flags] == ["train"] and len(flags) > 1
        return found or ([] if is_vehicle else split_flags)

    def find_group(self) -> list[int]:
        """Pick the column of patients or the like. Of several, the one with the fewest wins."""
        found = [
            at for at in self.free if _GROUP.fullmatch(self.names[at]) and len(self.values[at]) > 2
        ]
        return self._by_name("group") or sorted(found, key=lambda at: len(self.values[at]))[:1]

    def find_classes(self) -> list[int]:
        """Pick the column of the classes' names, or else a column of 0 and 1 for each class."""
        if named := self._by_name("label"):
            return named
        named = [at for at in self.free if _LABEL.fullmatch(self.names[at])]
        if len(named) == 1:
            return named
        flags = [at for at in self.free if self._holds_only(at, is_yes_or_no)]
        varied = [at for at in self.free if 1 < len(self.values[at]) < max(3, len(self.table.rows))]
        if len(flags) > 1 and (self._is_one_hot(flags) or set(varied) <= set(flags)):
            return flags
        if len(self.free) == 1 or len(varied) == 1:
            return varied or self.free
        # Flags that may be -1 come last, as a single such column may well hold classes.
        flags = [at for at in self.free if self._is_mostly_flags(at)]
        if len(flags) > 1 and set(varied) <= set(flags):
            return flags
        message = self._unclear("has no column that is clearly the label", "label")
        if len(flags) > 1:
            message += f" For all that say yes or no: data.multi_label=true {self._as_list(flags)}"
        raise UserError(message)

    def _is_mostly_flags(self, at: int) -> bool:
        """Say whether a column holds 1, 0 and -1, but for a few slips that a refusal can name."""
        cells = [cell for cell in self.table.column(at) if cell]
        return list(map(flag_of, cells)).count(None) < len(cells) / 10

    def _is_one_hot(self, places: list[int]) -> bool:
        """Say whether each row has a 1 in exactly one of these columns."""
        rows = zip(*map(self.table.column, places), strict=True)
        return all(list(map(flag_of, row)).count(YES) == 1 for row in rows)

    def find_measurement(self) -> list[int]:
        """Pick the column of numbers to predict, if there is only one that it can be."""
        numeric = [
            at
            for at in self.free
            if sum(map(is_number, self.values[at])) >= len(self.values[at]) / 2 > 0.5
            and self.names[at] not in (*_ROW_NUMBERS, "id")
        ]
        named = self._by_name("label")
        if named and (named[0] in numeric or not numeric):
            return named
        # The target may also be a column of numbers with a unit, as in `71 kg`.
        with_units = [at for at in self.free if self._holds_only(at, _NUMBER_WITH_UNIT.fullmatch)]
        if (len(numeric) == 1 and not with_units) or len(self.free) == 1:
            return numeric or self.free
        message = self._unclear("has no column that is clearly the number to predict", "label")
        if len(numeric) > 1:
            message += f" It may list several, as in {self._as_list(numeric)}"
        raise UserError(message)

    def warn_if_needed(self, at: int, group: int | None) -> None:
        """Warn if an ignored column looks like splits, or like groups that a split could part."""
        if self._looks_like_splits(at):
            role, effect = "split", "its test rows may be trained on"
        elif self._looks_like_groups(at) and not self._lies_within(at, group):
            role, effect = "group", "related images may be on both sides of a split"
        else:
            return
        if self.given[role] != []:
            doubt(
                f"{self.table.path.name}: the column '{self.table.header[at]}' looks like a {role} "
                f"but is ignored, so {effect}. Set data.columns.{role} to its name, or to none."
            )

    def _looks_like_splits(self, at: int) -> bool:
        if re.search(r"split|fold(?!er)|partition|holdout|usage", self.names[at]):
            return True
        name, values = self.table.header[at], self.values[at]
        return len(values) <= _MOST_SPLITS and any(map(split_named_by, (name, *values)))

    def _looks_like_groups(self, at: int) -> bool:
        name, values, rows = self.names[at], self.values[at], len(self.table.rows)
        is_named = re.search(r"(id|number|group|source|photo\w*|site|scan|batch)$", name)
        holds_codes = len(values) >= max(5, rows / 100) and not all(map(is_number, values))
        return 1 < len(values) < rows and bool(is_named or holds_codes or _GROUP.match(name))

    def _lies_within(self, at: int, group: int | None) -> bool:
        """Say whether each value of a column occurs in one group only, so no split can part it."""
        if group is None:
            return False
        pairs = set(zip(self.table.column(at), self.table.column(group), strict=True))
        return len(pairs) == len({value for value, _ in pairs})


def choose_columns(
    table: Table,
    config: ColumnsConfig,
    finder: Finder,
    pixels: list[int],
    find_label: Callable[[ColumnChooser], list[int]] | None,
) -> Columns:
    """Give each column its role. Without `find_label`, only the images are wanted.

    `pixels` are the columns that hold the images themselves, if any do.
    """
    chooser, columns = ColumnChooser(table, config, pixels), Columns()
    if not pixels:
        columns.path = chooser.choose("path", lambda: chooser.find_path(finder))[0]
    if find_label is None:
        return columns
    columns.split = chooser.choose("split", chooser.find_split)
    columns.group = next(iter(chooser.choose("group", chooser.find_group)), None)
    columns.label = chooser.choose("label", lambda: find_label(chooser))
    columns.ignored = chooser.free
    for at in columns.ignored:
        chooser.warn_if_needed(at, columns.group)
    return columns
