"""Write the commands in docs/reference/commands.md from the program's own help texts."""

import inspect
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any, get_args

from typer.models import ArgumentInfo

from capsctl.cli.main import app

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"
MARK = "<!-- From here on, scripts/commands_page.py writes this page. -->\n"


def placeholder(annotation: Any) -> str:
    """Return what stands for a value of this type: its choices, N, or nothing for a flag."""
    kind = (get_args(annotation) or [annotation])[0]  # `int | None` counts as int
    if kind is bool:
        return ""
    if isinstance(kind, type) and issubclass(kind, Enum):
        return "|".join(choice.value for choice in kind)
    return "N" if kind in (int, float) else "TEXT"


def row(parameter: inspect.Parameter) -> str:
    """Return the table's line for one argument or option of a command's function."""
    annotation, about = get_args(parameter.annotation)
    meaning = about.help or ""
    if isinstance(about, ArgumentInfo):
        name = about.metavar
    else:
        # Typer keeps a flag that is spelled out, as in Option("--class"), under `default`.
        flag = about.default
        if not isinstance(flag, str):
            flag = f"--{parameter.name.replace('_', '-')}"
        name = f"{flag} {about.metavar or placeholder(annotation)}".strip()
        if parameter.default and parameter.default is not parameter.empty:
            meaning += f" Default: {getattr(parameter.default, 'value', parameter.default)}."
    # A bar would end the table's cell, so each choice is code of its own.
    return f"| `{name.replace('|', '` or `')}` | {meaning} |\n"


def section(name: str | None, command: Callable[..., None]) -> str:
    """Return one command's heading, usage, description and options."""
    name = name or command.__name__.replace("_", "-")
    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "plugin"]
    described = [get_args(parameter.annotation)[1] for parameter in parameters]
    arguments = [about.metavar for about in described if isinstance(about, ArgumentInfo)]
    return (
        f"\n## {name}\n\n```text\n{' '.join(['capsctl', name, *arguments])}\n```\n\n"
        f"{inspect.getdoc(command)}\n\n"
        f"| Argument | Meaning |\n|---|---|\n{''.join(map(row, parameters))}"
    )


def page() -> str:
    """Return the page's text: its own introduction, then a section for each command."""
    sections = [section(command.name, command.callback) for command in app.registered_commands]
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
