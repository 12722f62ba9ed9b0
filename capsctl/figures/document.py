"""A study's report as sections of paragraphs, tables and pictures, and the files made from them."""

import base64
import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from capsctl.figures.canvas import Figure, render, save_figure
from capsctl.figures.console import printable
from capsctl.figures.tables import tabular
from capsctl.files import inert, write_text


@dataclass(frozen=True)
class Number:
    """A table's cell with figures: its text for people, and its unrounded parts for programs."""

    text: str
    value: float | None
    parts: Mapping[str, float | None] = field(default_factory=dict)  # such as "low" and "high"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    """A table, each of whose rows has a cell under every heading. `name` names its files."""

    kind: ClassVar[str] = "table"
    name: str
    caption: str
    rows: Sequence[Mapping[str, str | Number]]

    @property
    def header(self) -> list[str]:
        return list(self.rows[0])

    @property
    def body(self) -> list[list[str]]:
        return [[printable(cell) for cell in row.values()] for row in self.rows]

    @property
    def text_columns(self) -> int:
        """Count the columns before the first that has figures."""
        is_text = [isinstance(cell, str) for cell in self.rows[0].values()]
        return [*is_text, False].index(False)

    def save(self, folder: Path) -> None:
        """Write the table as LaTeX for a paper, and as CSV with a column for each number."""
        write_text(folder / f"{self.name}.tex", tabular(self.header, self.body, self.text_columns))
        lines = [_for_programs(row) for row in self.rows]
        text = io.StringIO()
        columns = dict.fromkeys(name for line in lines for name in line)
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)
        write_text(folder / f"{self.name}.csv", text.getvalue())


def _for_programs(row: Mapping[str, str | Number]) -> dict[str, object]:
    """Spread a row's numbers over columns. Shares run from 0 to 1, so no heading says percent."""
    line: dict[str, object] = {}
    for heading, cell in row.items():
        name = inert(heading.removesuffix(", %").removesuffix(", points"))
        if isinstance(cell, Number):
            line[name] = cell.value
            line |= {f"{name} {part}": value for part, value in cell.parts.items()}
        else:
            line[name] = inert(printable(cell))
    return line


@dataclass(frozen=True)
class Picture:
    """A picture that lies inside the page, and in these `files` beside it."""

    kind: ClassVar[str] = "picture"
    caption: str
    png: bytes
    files: Sequence[str]

    @classmethod
    def saved(cls, figure: Figure, caption: str, name: str, folder: Path) -> "Picture":
        """Save a chart as a PDF for a paper, and give it as a picture for the page."""
        save_figure(figure, folder / f"{name}.pdf")
        png = io.BytesIO()
        render(figure, png, "png", dpi=100)
        return cls(caption, png.getvalue(), [f"{name}.pdf"])

    @property
    def url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Text:
    """Words that are set apart. Its `kind` is "heading", "warning", "command" or "reference"."""

    kind: str
    text: str


Block = str | Text | Table | Picture  # a plain string is a paragraph
Sections = Mapping[str, Sequence[Block]]  # by their headings


def write_page(path: Path, title: str, sections: Sections, tables: Path, figures: Path) -> None:
    """Write the page, which needs no other file, and save each of its tables in `tables`."""
    import jinja2

    for blocks in sections.values():
        for block in blocks:
            if isinstance(block, Table):
                block.save(tables)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("capsctl.figures"), autoescape=True, trim_blocks=True
    )
    template = environment.get_template("study.html")
    links = {"tables": tables.name, "figures": figures.name}
    write_text(path, template.render(title=title, sections=sections, **links))
