"""Keep results in results/, and write them into the README and the manual.

    python scripts/results.py                  rewrite every figure and table in the pages
    python scripts/results.py NAME RUN ...     first store these runs as results/NAME.jsonl

A RUN is the folder of a run or of a sweep. A page asks for figures in three ways:

    [0.0%](results/NAME.jsonl#RUNS "KEY")          the mean of KEY over the runs that match
    <!-- report: NAME/RUNS against ROW -->         the table of `capsctl report --against ROW`
    <!-- table: headline -->                       a row for each titled entry of index.yaml

RUNS is a glob of the runs' names. A link may leave it out for all the runs, and KEY for the
headline metric; it keeps its number of decimals. A table ends at `<!-- end -->`.
"""

import json
import operator
import re
import shlex
import statistics
import sys
from fnmatch import fnmatch
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from capsctl.config import config_from_dict, flat_config, load_config
from capsctl.config.keys import config_keys, facts_of
from capsctl.experiments import significance
from capsctl.experiments.results import find_entries
from capsctl.experiments.rows import group
from capsctl.metrics import METRICS, Metric

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"

FIGURE = re.compile(
    r"\[-?[\d,]+(?:\.(?P<decimals>\d+))?(?P<percent>%?)\]"
    r"(?P<target>\((?:\.\./)*results/(?P<name>[\w.-]+)\.jsonl"
    r'(?:#(?P<runs>[^\s)]+))?(?: "(?P<key>[^"]+)")?\))'
)
REPORT = re.compile(r"(<!-- report: ([^/\s]+)/(\S+) against (\S+) -->\n).*?(<!-- end -->)", re.S)
HEADLINE = re.compile(r"(<!-- table: headline -->\n).*?(<!-- end -->)", re.S)

# The parts of a results.json that are long, or that only say where the run lay.
LEFT_OUT = ("per_class", "confusion", "reliability", "classes", "clusters", "runs", "checkpoint")

Run = dict[str, Any]  # one line of a file in results/


def read_index() -> dict[str, dict[str, Any]]:
    """Return what results/index.yaml says of each file, by the file's name."""
    return yaml.safe_load((RESULTS / "index.yaml").read_text())


def read_runs(name: str, pattern: str = "*") -> list[Run]:
    """Return those runs of results/NAME.jsonl whose names match the pattern."""
    lines = (RESULTS / f"{name}.jsonl").read_text().splitlines()
    runs = [run for run in map(json.loads, lines) if fnmatch(run["name"], pattern)]
    if not runs:
        raise ValueError(f"No run in results/{name}.jsonl is named {pattern}")
    return runs


def short_config(tree: dict[str, Any]) -> dict[str, Any]:
    """Return a stored config as dotted keys, less those that have their default values."""
    settings = flat_config(config_from_dict(tree, "a result"))
    keys = config_keys(settings["model.name"])
    short = {}
    for key, value in settings.items():
        default = keys[key].field.default if key in keys else None
        is_default = value == (list(default) if isinstance(default, tuple) else default)
        if key in ("seed", "model.name") or not (is_default or key == "data.root"):
            short[key] = value
    restored = flat_config(config_from_dict(short, "a result"))
    assert restored == settings | {"data.root": None} or restored == settings
    return short


def rounded(value: Any) -> Any:
    """Return a part of a result without its long parts, and with seven digits in each number."""
    if isinstance(value, dict):
        return {key: rounded(part) for key, part in value.items() if key not in LEFT_OUT}
    if isinstance(value, list):
        return [rounded(part) for part in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def compact_line(name: str, results: dict[str, Any], has_repeats: bool) -> str:
    """Return a results.json as one short line, which names no folder of this machine.

    `report` compares single runs image by image, and repeated ones seed by seed. So only a single
    run keeps the record of each test image.
    """
    run = {"name": name} | rounded(results) | {"config": short_config(results["config"])}
    if has_repeats:
        run.pop("outcomes", None)
    line = json.dumps(run, separators=(",", ":"))
    for key, value in run["config"].items():
        if facts_of(key).path and Path(value).is_absolute():
            line = line.replace(f"{Path(value).parent}/", "")
    return line + "\n"


def store(name: str, paths: list[Path]) -> None:
    """Write the runs under these paths to results/NAME.jsonl, in place of what it held."""
    lines = []
    for _, entries in group(find_entries(paths)):
        for entry in entries:
            if entry.folder is None or entry.results is None:
                raise SystemExit(f"{entry.name} is not the folder of a finished run.")
            lines.append(compact_line(entry.name, entry.folder.results, len(entries) > 1))
    (RESULTS / f"{name}.jsonl").write_text("".join(sorted(lines)))


def metric_of(run: Run) -> Metric:
    """Return a run's headline metric. Results from before format 3 name none."""
    return METRICS[run.get("metric", {}).get("name", "accuracy")]


def mean_of(runs: list[Run], key: str | None = None) -> float:
    """Average a dotted key, such as `familiar.accuracy`, or else the headline metric."""
    parts = (key or metric_of(runs[0]).name).split(".")
    return statistics.mean(reduce(operator.getitem, parts, run) for run in runs)


def figure(link: re.Match[str]) -> str:
    """Write a link again, with the figure that its target gives."""
    value = mean_of(read_runs(link["name"], link["runs"] or "*"), link["key"])
    decimals = len(link["decimals"] or "")
    text = f"{value:.{decimals}%}" if link["percent"] else f"{value:,.{decimals}f}"
    return f"[{text}]{link['target']}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """Write a Markdown table."""
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:], "\n"])


def report_table(mark: re.Match[str]) -> str:
    """Write the table of some runs' differences from one row, the best row first."""
    opening, name, pattern, baseline, closing = mark.groups()
    entries = find_entries([RESULTS / f"{name}.jsonl"])
    chosen = [entry for entry in entries if fnmatch(entry.name, pattern)]
    experiments = significance.against(group(chosen), baseline)
    metric = METRICS[experiments[0][0].metric]
    scale, digits = (100, ".1f") if metric.is_share else (1, ".3f")

    rows = []
    for row, runs in sorted(experiments, key=lambda pair: -metric.merit(pair[0].mean)):
        score = f"{scale * row.mean:{digits}}"
        if row.std is not None:
            score += f" ± {scale * row.std:{digits}}"
        gap, difference, p_value = row.difference, "", ""
        if gap.difference is not None:
            difference = f"{scale * gap.difference:+{digits}}"
        if gap.p_value is not None:
            difference += f" ({scale * gap.low:+{digits}} to {scale * gap.high:+{digits}})"
            p_value = f"{gap.p_value:.2g}"
        title = runs[0].name.partition("_")[0]
        rows.append([f"`{title}`", score, difference, p_value, f"{row.parameters:,}"])
    heading = f"Test {metric.title}, %" if metric.is_share else f"Test {metric.title}"
    header = ["Row", heading, "Difference (95% interval)", "p", "Parameters"]
    return opening + markdown(header, rows) + closing


def is_short(command: str, run: Run) -> bool:
    """Say whether a run trained for less than its preset asks."""
    _, preset, *overrides = shlex.split(command)
    data = [setting for setting in overrides if setting.startswith(("data.name", "data.path"))]
    full = load_config(preset, data).train
    if full.target_accuracy and (run["best_val_accuracy"] or 0) >= full.target_accuracy:
        return False
    return run["steps"] < (full.max_steps or 0) or run["epochs"] < (full.epochs or 0)


def score_link(name: str) -> str:
    """Write a file's mean headline figure, as a link to that file."""
    runs = read_runs(name)
    metric = metric_of(runs[0])
    link = f"[{metric.format(mean_of(runs))}](../../results/{name}.jsonl)"
    return link if metric.name == "accuracy" else f"{metric.title} {link}"


def headline_row(name: str, entry: dict[str, Any]) -> list[str]:
    """Write one entry's cells in the table of headline results."""
    runs = read_runs(name)
    preset = shlex.split(entry["command"])[1]
    notes = [f"`{preset}`"]
    if is_short(entry["command"], runs[0]):
        notes.append("short")
    if len(runs) > 1:
        notes.append(f"{len(runs)} seeds")
    if any("augmentation" in aid for aid in runs[0].get("aids", [])):
        notes.append("TTA")
    minutes = ""
    if entry.get("timed", True):
        minutes = f"{mean_of(runs, 'time.training_seconds') / 60:.0f}"
        hardware = runs[0]["hardware"]
        if hardware["device"] != "cpu":
            minutes += f" ({hardware['name']})"
        elif hardware["threads"] > 1:
            minutes += f" ({hardware['threads']} threads)"
    twin = score_link(entry["twin"]) if "twin" in entry else ""
    title = f"{entry['title']}<br>{', '.join(notes)}"
    return [title, score_link(name), twin, minutes, entry.get("published", "")]


def headline_table(mark: re.Match[str]) -> str:
    """Write the table of headline results."""
    rows = [headline_row(name, entry) for name, entry in read_index().items() if "title" in entry]
    header = ["Task and preset", "Test score", "Without capsules", "Minutes", "Published"]
    return mark[1] + markdown(header, rows) + mark[2]


def pages() -> dict[Path, str]:
    """Return the text that each page should have."""
    texts = {}
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))):
        text = FIGURE.sub(figure, page.read_text())
        texts[page] = HEADLINE.sub(headline_table, REPORT.sub(report_table, text))
    return texts


if __name__ == "__main__":
    if len(sys.argv) == 2:
        raise SystemExit(__doc__)
    if len(sys.argv) > 2:
        store(sys.argv[1], [Path(argument) for argument in sys.argv[2:]])
    for page, text in pages().items():
        page.write_text(text)
