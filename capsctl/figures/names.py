"""Names made short enough for a figure or a table, without becoming alike."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from capsctl.figures.console import printable


def short(name: str, most: int = 14) -> str:
    """Cut a name to `most` characters in its middle, as names often differ only at one end."""
    name = printable(name)
    if len(name) <= most:
        return name
    tail = (most - 1) // 2
    head = most - 1 - tail
    return f"{name[:head]}…{name[len(name) - tail :]}"


def distinct(names: Sequence[str], most: int = 14) -> list[str]:
    """Shorten names so that different ones stay different, even at a few more characters."""
    cut = _cut_apart(tuple(dict.fromkeys(names)), most)
    return [cut[name] for name in names]


@lru_cache(8)
def _cut_apart(names: tuple[str, ...], most: int) -> dict[str, str]:
    """Map each name to a short form that no other name has."""
    cut = {name: short(name, most) for name in names}
    # Names that became alike show the place where they part instead.
    for alike in _alike(cut):
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False))
        start = max(1, len(list(shared)) - most // 4)
        end = start + max(4, most - 2)
        for name in alike:
            ellipsis = "…" if end < len(name) else ""
            cut[name] = printable(f"…{name[start:end]}{ellipsis}")
    # Any that are still alike get a number.
    for alike in _alike(cut):
        for name in alike:
            cut[name] += f" #{names.index(name) + 1}"
    return cut


def _alike(cut: dict[str, str]) -> list[list[str]]:
    """List the groups of names that share one short form."""
    groups = defaultdict(list)
    for name, text in cut.items():
        groups[text].append(name)
    return [names for names in groups.values() if len(names) > 1]


def folded(name: str, width: int) -> str:
    """Break a name that is wider than `width` near its middle, and between words if possible.

    A single word that is only a little too wide stays whole, as smaller letters will fit it.
    """
    if len(name) <= (1.5 * width if name.isalpha() else width):
        return name
    places = range(len(name) // 4, len(name) * 3 // 4 + 1)
    # The best place is no letter or digit, and of those, the nearest to the middle.
    at = min(places, key=lambda n: (name[n].isalnum(), abs(2 * n - len(name))))
    return f"{name[:at]}\n{name[at:]}"
