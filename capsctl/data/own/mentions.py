"""Which of the images a list, a table or another text file names, whatever its form."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capsctl import limits
from capsctl.data.own.cells import TABLE_SUFFIXES, read_cells
from capsctl.data.own.doubts import silenced
from capsctl.files import read_text

_MARKUP_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml")
_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".tab", ".dat", "")
LIST_SUFFIXES = (*TABLE_SUFFIXES, *_MARKUP_SUFFIXES, *_LIST_SUFFIXES)
_COLUMNS_SEARCHED = 12
_CELLS_SAMPLED = 300

LookUp = Callable[[str], list[str]]  # from a cell to the images that it names


class Mentions(NamedTuple):
    """The column of a file that names the most images."""

    found: dict[str, list[str]]  # the images of each cell that names some
    unknown: list[str]  # the other cells, a header among them
    has_other_columns: bool  # which may hold labels

    @property
    def names(self) -> set[str]:
        return {name for names in self.found.values() for name in names}


def find_mentions(path: Path, look_up: LookUp, most_lines: int | None = None) -> Mentions:
    """Find the column in which most distinct cells name images. A line may be a column too.

    `most_lines` limits the search in a text table to about so many, from all over it.
    """

    def score(cells: list[str]) -> tuple[int, bool]:
        sample = cells[:: max(1, len(cells) // _CELLS_SAMPLED)]
        hits = [cell for cell in sample if look_up(cell)]
        # Row numbers name `7.png` by chance, so they lose a tie.
        return round(len(hits) * len(cells) / max(1, len(sample))), not "".join(hits).isdigit()

    with silenced():
        every_way = _columns(path, look_up, most_lines)
        columns = [list(dict.fromkeys(filter(None, cells))) for cells in every_way]
    scores = [score(cells) for cells in columns]
    most = max((hits for hits, _ in scores))
    ranks = [(hits >= 0.9 * most, is_text, hits) for hits, is_text in scores]
    best = columns[ranks.index(max(ranks))]
    found = {cell: names for cell in best if (names := look_up(cell))}
    return Mentions(found, [cell for cell in best if cell not in found], best != columns[0])


def _columns(path: Path, look_up: LookUp, most_lines: int | None) -> Iterator[list[str]]:
    """Yield the file's columns, under each way of cutting it into cells."""
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES and suffix not in (*_LIST_SUFFIXES, *_MARKUP_SUFFIXES):
        table = read_cells(path, lambda cells: any(map(look_up, cells)), lambda cells: False)
        for at, first in enumerate(table.header[:_COLUMNS_SEARCHED] or [""]):
            yield [first, *table.column(at)]
        return
    text = read_text(path, limits.TABLE_BYTES)
    if suffix in _MARKUP_SUFFIXES:
        strings = re.findall(r'"([^"\n]*)"|>([^<>\n]+)<|^\s*- +(\S+)$', text, re.MULTILINE)
        yield [cell for parts in strings if look_up(cell := "".join(parts).replace("\\/", "/"))]
        return
    lines = [line.strip() for line in text.splitlines() if not line.startswith("#")]
    if most_lines:
        lines = lines[:: max(1, len(lines) // most_lines)]
    yield [line.strip('"') for line in lines]
    yield [re.sub(r"(\s+[-\d.]+)+$", "", line) for line in lines]  # a path with spaces, and numbers
    for mark in ",;\t| ":
        if mark in text:
            with suppress(csv.Error):
                rows = list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
                for at in range(min(_COLUMNS_SEARCHED, max(map(len, rows), default=0))):
                    yield [row[at].strip() for row in rows if at < len(row)]
