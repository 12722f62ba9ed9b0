"""Finds patients, photographs and the like in the files' paths, and warns if a split parts them.

Each guess at where the identity lies is a regular expression. So the warning prints the very
`data.pattern` that was tested, and the user can try it as it is.
"""

import re
import shlex
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from capsctl.config.data import DataConfig
from capsctl.data.own.catalog import SPLITS, Catalog, Item, split_named_by
from capsctl.data.own.columns import GROUP_WORDS
from capsctl.data.own.doubts import doubt
from capsctl.data.own.numbers import plain_number
from capsctl.data.own.paths import pattern_gives
from capsctl.data.own.targets import targets_for

_SEPARATORS = "_-. "
_NAMED_ID = re.compile(rf"(?i)(?<![a-z])((?:{GROUP_WORDS}|sub|subj|pat)[-_ ]?(?:id)?[-_ ]?)\d")
# A year, a day, an hour or a minute, as cameras write them. Such photographs need not be related.
_DATE = re.compile(r"(?<!\d)(19|20)\d\d([-_.]?[01]\d([-_.]?[0-3]\d( at)?([-_. T]?\d\d?){0,2})?)?$")
_SPLIT_WORD = re.compile(r"(?i)train(ing)?|test(ing)?|val(id\w*?)?|^(tr|te|ts|va)(?![a-z])")
_FEWEST_IDS = 6  # fewer are kinds of something, such as five folds or four magnifications
_MANY_IDS = 10


class _Guess(NamedTuple):
    """A place in the paths where an identity may lie."""

    pattern: str
    kind: str  # "named" as in patient12, "folder", "start" of the file's name, or "word" in it


class _Identity(NamedTuple):
    """A guess that the paths bear out."""

    rank: tuple[object, ...]  # the lowest is the likeliest
    pattern: str
    members: dict[str, list[int]]  # the rows of the images that share each value


def warn_of_leaks(catalog: Catalog, splits: Mapping[str, str], config: DataConfig) -> None:
    """Warn if a part of the paths repeats like an identity, and lies on both sides of a split."""
    user_chose_groups = (
        pattern_gives(config.pattern, "group")
        or config.columns.group is not None
        or config.subfolders == "groups"
    )
    items = [item for item in catalog.items if splits.get(item.name) in SPLITS]
    targets = targets_for(config)
    if user_chose_groups or not (items and targets.learns_from_labels and catalog.has_files):
        return
    strata = targets.strata(items)
    found = [_try(guess, items, strata) for guess in _guesses([item.name for item in items])]
    identity = min(filter(None, found), default=None, key=lambda identity: identity.rank)
    if identity is None:
        return
    for split, title in (("test", "test"), ("val", "validation")):
        if leaked := _leaked(identity, items, splits, split):
            value, held_out, trained = leaked[0]
            total = sum(splits[item.name] == split for item in items)
            are_given = held_out.split == split
            settings = shlex.quote(f"data.pattern={_joined(config.pattern, identity.pattern)}")
            if are_given:
                settings += " data.resplit=true"
            doubt(
                f"{len(leaked):,} of the {total:,} {title} images share a part of their path with "
                f"a training image, as {held_out.name} and {trained.name} share '{value}'. If it "
                "names a patient, a photograph or the like, the scores will be too good. To keep "
                f"such images together, set {settings}. "
                "If they are unrelated, set data.columns.group=none."
            )
            return


def _guesses(names: Sequence[str]) -> Iterator[_Guess]:
    """Yield the places to try, with the shorter patterns first."""
    sample = names[:: max(1, len(names) // 500)]
    for word in sorted({match[1] for name in sample for match in _NAMED_ID.finditer(name)})[:5]:
        yield _Guess(rf"(?P<group>{re.escape(word)}\d+)", "named")

    depths = {name.count("/") for name in sample}
    for depth in range(max(depths)):
        yield _Guess(f"^{_repeat('[^/]+/', depth)}(?P<group>[^/]+)/", "folder")
        if len(depths) > 1:
            yield _Guess(f"(?P<group>[^/]+){_repeat('/[^/]+', depth + 1)}$", "folder")

    stems = [name.rpartition("/")[2].rpartition(".")[0] for name in sample]
    for mark in _SEPARATORS:
        word = "[^/.]+" if mark == "." else f"[^/.{mark}]+"
        separator = r"\." if mark == "." else mark
        for count in range(min(5, max(stem.count(mark) for stem in stems))):
            more = _repeat(separator + word, count)
            yield _Guess(f"(?P<group>{word}{more})[^/]*$", "start")
            ending = _repeat(f"{separator}[^/{mark}]+", count + (2 if mark == "." else 1))
            yield _Guess(f"(?P<group>[^/]+){ending}$", "start")
            before = _repeat(word + separator, count + 1)
            yield _Guess(f"{before}(?P<group>{word})[^/]*$", "word")
    yield _Guess(r"(?:^|/)(?P<group>[^/\d]*\d+)[-_. ][^/]*$", "start")  # up to the first number
    # As in p12s3.png, or in 9001695L.png for a left knee.
    yield _Guess(r"(?:^|/)(?P<group>[A-Za-z]*\d+)[A-Za-z]+\d*\.\w+$", "start")
    yield _Guess(r"(?:^|[-_/ ])(?P<group>\d+)\.\w+$", "word")  # flipped_12.png beside 12.png


def _repeat(pattern: str, count: int) -> str:
    """Write a pattern `count` times over, as briefly as possible."""
    return pattern * count if count < 2 else f"(?:{pattern}){{{count}}}"


def _try(guess: _Guess, items: list[Item], strata: list[tuple[str, ...]]) -> _Identity | None:
    """Group the images by a guess, and return that if the groups behave like identities."""
    members, ends = _group_by(guess, items)
    related = [
        rows
        for value, rows in members.items()
        if len(rows) > 1 and _are_related(guess, value, rows, items, strata)
    ]
    if len(related) < 3 or sum(map(len, related)) < len(items) / 10:
        return None
    if _are_names_of_classes(members, strata):
        return None
    if guess.kind == "start" and _most(bool(_DATE.search(value)) for value in members):
        return None
    if guess.kind == "word" and not _has_one_class_each(members, strata):
        return None

    # In `SOB_B_A-14-22549`, it is the last word that must vary as ids do.
    ids = [value if guess.kind == "folder" else re.split("[-_. ]", value)[-1] for value in members]
    has_digits = _most(bool(re.search(r"\d", word)) for word in ids)
    is_named = guess.kind == "named"
    if not is_named and len(set(ids)) < (_FEWEST_IDS if has_digits else _MANY_IDS):
        return None
    is_convincing = is_named or (has_digits and len(set(ids)) >= _MANY_IDS)
    share_matched = len(ends) / len(items)
    rank = (
        not is_named,
        not is_convincing,
        guess.kind == "word",
        -round(share_matched, 1),
        round(statistics.fmean(ends), 1),  # what comes first in a path holds what comes after
        len(guess.pattern),
    )
    return _Identity(rank, guess.pattern, members)


def _group_by(guess: _Guess, items: list[Item]) -> tuple[dict[str, list[int]], list[int]]:
    """Return the rows of each value that a guess finds, and where in its path each match ends."""
    regex = re.compile(guess.pattern)
    members: dict[str, list[int]] = defaultdict(list)
    ends = []
    for row, item in enumerate(items):
        # A pattern for the file's name matches the same there, but sooner, without the folders.
        start = max(0, item.name.rfind("/")) if guess.kind in ("start", "word") else 0
        if match := regex.search(item.name, start):
            members[match["group"]].append(row)
            ends.append(match.end("group"))
    return members, ends


def _are_names_of_classes(members: dict[str, list[int]], strata: list[tuple[str, ...]]) -> bool:
    """Say whether most classes have just one of the values. Identities cut the classes finer."""
    pairs = {(value, strata[row]) for value, rows in members.items() for row in rows}
    return len(pairs) < 2 * len({stratum for _, stratum in pairs})


def _has_one_class_each(members: dict[str, list[int]], strata: list[tuple[str, ...]]) -> bool:
    """Tell a patient's number from a slice's, which goes with every class.

    Where nearly all images have one class, that tells nothing, and the answer is no.
    """
    if max(Counter(strata).values()) > 0.8 * len(strata):
        return False
    repeated = (rows for rows in members.values() if len(rows) > 1)
    return _most(len({strata[row] for row in rows}) == 1 for rows in repeated)


def _most(answers: Iterator[bool]) -> bool:
    """Say whether four in five of the answers are yes."""
    return statistics.fmean(answers) >= 0.8


def _are_related(
    guess: _Guess, value: str, rows: list[int], items: list[Item], strata: list[tuple[str, ...]]
) -> bool:
    """Say whether images that share a value do so by more than their class or a counter.

    Files are often numbered anew in each class and split, so that cat/1.jpg and dog/1.jpg are
    unrelated, and so are train_1.jpg and test_1.jpg, or Tr-1.jpg and Te-1.jpg.
    """
    if plain_number(value) in map(plain_number, items[rows[0]].labels):
        return False
    if guess.kind in ("named", "folder"):
        return guess.kind == "named" or not split_named_by(value)
    names_by_class = defaultdict(set)
    for row in rows:
        stem = items[row].name.rpartition("/")[2].rpartition(".")[0]
        names_by_class[strata[row]].add(_SPLIT_WORD.sub("", stem))
    return any(len(names) > 1 for names in names_by_class.values())


def _leaked(
    identity: _Identity, items: list[Item], splits: Mapping[str, str], split: str
) -> list[tuple[str, Item, Item]]:
    """List each image of a split that shares its identity with a training image, with both."""
    leaked = []
    for value, rows in identity.members.items():
        group = [items[row] for row in rows]
        if trained := [item for item in group if splits[item.name] == "train"]:
            leaked += [(value, item, trained[0]) for item in group if splits[item.name] == split]
    return leaked


def _joined(own: str | None, pattern: str) -> str:
    """Add a pattern to the user's own, so that each is searched for by itself."""
    if own is None:
        return pattern
    flags = "".join(re.findall(r"^\(\?[a-z]+\)", own))  # such as (?i), which must stay first
    return f"{flags}^(?=.*?(?:{own.removeprefix(flags)}))(?:.*?{pattern})?"
