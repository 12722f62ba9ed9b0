"""Names made short enough for a figure or a table, without becoming alike."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from capsctl.figures.console import printable


def short(name: str, most: int = 14) -> str:
    """With both its ends, as file and class names often differ only at one."""
    name, tail = printable(name), (most - 1) // 2
    return name if len(name) <= most else f"{name[: most - 1 - tail]}…{name[len(name) - tail :]}"


def distinct(names: Sequence[str], most: int = 14) -> list[str]:
    """Different names stay different, even if that takes a few more characters."""
    cut = _cut_apart(tuple(dict.fromkeys(names)), most)
    return [cut[name] for name in names]


@lru_cache(8)
def _cut_apart(names: tuple[str, ...], most: int) -> dict[str, str]:
    cut = {name: short(name, most) for name in names}
    for alike in _alike(cut):  # show where they part
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False))
        start = max(1, len(list(shared)) - most // 4)
        for name in alike:
            rest = name[start : start + max(4, most - 2)]
            cut[name] = printable(f"…{rest}{'…' * (start + len(rest) < len(name))}")
    for alike in _alike(cut):
        cut |= {name: f"{cut[name]} #{names.index(name) + 1}" for name in alike}
    return cut


def _alike(cut: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, text in cut.items():
        groups[text].append(name)
    return [names for names in groups.values() if len(names) > 1]


def folded(name: str, width: int) -> str:
    """On two lines if it is wider, broken near the middle, and between words if it can be."""
    if len(name) <= width:
        return name
    places = range(len(name) // 4, len(name) * 3 // 4 + 1)
    at = min(places, key=lambda n: (name[n].isalnum(), abs(2 * n - len(name))))
    return f"{name[:at]}\n{name[at:]}"
