"""Write the key reference in docs/reference/keys.md from the schema."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from capsctl.config.keys import Key, config_keys
from capsctl.config.registry import MODELS
from capsctl.config.schema import Config

PAGE = Path(__file__).parents[1] / "docs/reference/keys.md"
MARK = "<!-- From here on, scripts/config_page.py writes this page. -->\n"


def default_of(key: Key) -> str:
    """Return a key's default as one would type it, or nothing if it has none."""
    value = key.field.default
    return "" if value in (None, {}) else json.dumps(value).strip('"')


def default_cell(by_model: dict[str, Key]) -> str:
    """Return the first model's default, followed by the models that have others."""
    models_by_default: dict[str, list[str]] = {}
    for model, key in by_model.items():
        models_by_default.setdefault(default_of(key), []).append(model)
    usual, *others = models_by_default
    if not others:
        return usual
    exceptions = [f"{', '.join(models_by_default[other])}: {other}" for other in others]
    return "; ".join([usual or "none", *exceptions])


def meaning_cell(by_model: dict[str, Key]) -> str:
    """Return which models have the key, its choices, and what it means for each model."""
    notes = []
    if len(by_model) < len(MODELS):
        notes.append(f"*{', '.join(by_model)}*")
    annotation = next(iter(by_model.values())).field.annotation
    if get_origin(annotation) is Literal:
        notes.append(", ".join(f"`{choice}`" for choice in get_args(annotation)))

    models_by_meaning: dict[str, list[str]] = {}
    for model, key in by_model.items():
        models_by_meaning.setdefault(key.facts.meaning, []).append(model)
    usual, *others = models_by_meaning
    notes.append(usual)
    notes += [f"{', '.join(models_by_meaning[other])}: {other}" for other in others]
    return ". ".join(notes)


def row(name: str, by_model: dict[str, Key]) -> str:
    """Return the table's line for one key, given that key as each model has it."""
    facts = next(iter(by_model.values())).facts
    changed_by = []
    if not facts.fixed:
        changed_by.append("resume")
    if facts.adjustable:
        changed_by.append("`--set`")
    cells = f"`{name}`", default_cell(by_model), meaning_cell(by_model), ", ".join(changed_by)
    return f"| {' | '.join(cells)} |\n"


def page() -> str:
    """Return the page's text: its own introduction, then a table for each section's keys."""
    keys: dict[str, dict[str, Key]] = {}
    for model in MODELS:
        for name, key in config_keys(model).items():
            keys.setdefault(name, {})[model] = key
    text = PAGE.read_text().partition(MARK)[0] + MARK
    for section in dict.fromkeys(name.rpartition(".")[0] for name in keys):
        schema = Config
        for part in filter(None, section.split(".")):
            schema = schema.model_fields[part].annotation
        text += f"\n## {section or 'General'}\n\n"
        if section:
            text += f"{' '.join(schema.__doc__.split())}\n\n"
        text += "| Key | Default | Meaning | May change by |\n|---|---|---|---|\n"
        for name, by_model in keys.items():
            if name.rpartition(".")[0] == section:
                text += row(name, by_model)
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
