"""Write the table in docs/results.md from the result files that docs/results/index.yaml lists."""

import json
from pathlib import Path

import yaml

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- made by scripts/results_page.py -->\n", "<!-- end -->\n"
HEADER = ("Run", "Data", "Training", "Seed", "Test accuracy", "Published, full recipe")


def row(name: str, entry: dict[str, str]) -> tuple[str, ...]:
    found = json.loads((DOCS / "results" / f"{name}.json").read_text())
    hardware, minutes = found["hardware"], found["time"]["training_seconds"] / 60
    where = f"{hardware['threads']}-thread CPU" if hardware["device"] == "cpu" else hardware["name"]
    published = found["config"]["published"]
    return (
        f"[{entry['title']}](results/{name}.json)<br>`capsctl train {entry['command']}`",
        entry.get("data", found["data"]),
        f"{found['steps']:,} steps, {found['epochs']:.1f} epochs; {minutes:.1f} min, {where}",
        str(found["config"]["seed"]),
        f"**{found['accuracy']:.2%}** of {found['total']:,}",
        f"{published['accuracy']:.2%} ({published['source']})" if published["accuracy"] else "",
    )


def page() -> str:
    index = yaml.safe_load((DOCS / "results/index.yaml").read_text())
    rows = [HEADER, ("---",) * len(HEADER), *(row(*item) for item in index.items())]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in rows)
    text = (DOCS / "results.md").read_text()
    return text[: text.index(START)] + START + table + text[text.index(END) :]


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page())
