"""Write the key reference in docs/config.md from the schema."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from capsctl.config.keys import Key, config_keys
from capsctl.config.registry import MODELS
from capsctl.config.schema import Config

PAGE = Path(__file__).parents[1] / "docs/config.md"
MARK = "<!-- From here on, scripts/config_page.py writes this page. -->\n"


def default_of(key: Key) -> str:
    value = key.field.default
    return "" if value in (None, {}) else json.dumps(value).strip('"')


def row(name: str, by_model: dict[str, Key]) -> str:
    key, defaults, meanings = next(iter(by_model.values())), {}, {}
    for model, own in by_model.items():
        defaults.setdefault(default_of(own), []).append(model)
        meanings.setdefault(own.facts.meaning, []).append(model)
    usual, *others = defaults
    default = "; ".join(
        [usual or "none" * bool(others), *(f"{', '.join(defaults[d])}: {d}" for d in others)]
    )
    notes = [f"{', '.join(meanings[m])}: {m}" if at else m for at, m in enumerate(meanings)]
    if get_origin(key.field.annotation) is Literal:
        notes.insert(0, ", ".join(f"`{choice}`" for choice in get_args(key.field.annotation)))
    if len(by_model) < len(MODELS):
        notes.insert(0, f"*{', '.join(by_model)}*")
    later = "resume" * (not key.facts.fixed), "`--set`" * key.facts.adjustable
    return f"| `{name}` | {default} | {'. '.join(notes)} | {', '.join(filter(None, later))} |\n"


def page() -> str:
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
        text += f"{' '.join(schema.__doc__.split())}\n\n" if section else ""
        text += "| Key | Default | Meaning | May change by |\n|---|---|---|---|\n"
        text += "".join(row(n, keys[n]) for n in keys if n.rpartition(".")[0] == section)
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
