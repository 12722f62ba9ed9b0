"""Write the tables in docs/evidence/results.md from the result files."""

import json
import re
import shlex
import statistics
from pathlib import Path
from typing import Any

import yaml

from capsctl.config import Config, config_from_dict, load_config
from capsctl.config.presets import presets

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->\n)", re.DOTALL)
OWN_DATA = ("custom", "segment", "segcaps/nuclei")  # the presets that name no data set
HEADER = ("Run", "Data", "Training", "Seeds", "Hardware", "Test accuracy", "Published")

Entry = dict[str, Any]
Table = list[tuple[str, ...]]


def read_index() -> dict[str, list[Entry]]:
    """Return the entries of each table, by its name, and also each cell of the backbones'."""
    index = dict(yaml.safe_load((DOCS / "results/index.yaml").read_text()))
    cells = [cell for row in index["backbones"] for cell in backbone_cells(row) if cell]
    return index | {"cells of the backbones": cells}


def backbone_cells(row: Entry) -> list[Entry | None]:
    """Return a row's entries from scratch, with capsules and with a plain head. Any may be None."""
    backbone = f" model.backbone={row.get('backbone', 'timm/resnet18.a1_in1k')}"
    methods = {"scratch": "", "capsules": backbone, "plain": f"{backbone} model.head=softmax"}
    cells: list[Entry | None] = []
    for method, more_settings in methods.items():
        if method in row.get("methods", methods):
            files = [f"{row['stem']}-{method}-{seed}" for seed in row.get("seeds", range(3))]
            cells.append({"files": files, "command": f"custom {row['settings']}{more_settings}"})
        else:
            cells.append(None)
    return cells


def read_results(entry: Entry) -> list[dict[str, Any]]:
    """Return the contents of an entry's result files, one for each seed."""
    return [json.loads((DOCS / f"results/{name}.json").read_text()) for name in entry["files"]]


def is_short(entry: Entry) -> bool:
    """Return whether an entry's run trained for less than its preset asks."""
    preset, *overrides = shlex.split(entry["command"])
    data = [setting for setting in overrides if setting.startswith(("data.name", "data.path"))]
    full, found = load_config(preset, data).train, read_results(entry)[0]
    if full.target_accuracy and (found["best_val_accuracy"] or 0) >= full.target_accuracy:
        return False
    return found["steps"] < (full.max_steps or 0) or found["epochs"] < (full.epochs or 0)


def published(config: Config) -> str:
    """Return the accuracy that a config's paper reports, with its source, or nothing."""
    figure = config.published
    return f"{100 * figure.accuracy:g}% ({figure.source})" if figure.accuracy else ""


def accuracy_cell(runs: list[dict[str, Any]], entry: Entry) -> str:
    """Return the cell with the runs' mean accuracy, links to their files, and further figures."""
    names = entry["files"]
    links = [
        f"[{run['accuracy']:.2%}](../results/{name}.json)"
        for run, name in zip(runs, names, strict=True)
    ]
    lines = [f"**{links[0]}** of {runs[0]['total']:,}"]
    if len(runs) > 1:
        mean = statistics.mean(run["accuracy"] for run in runs)
        lines = [f"**{mean:.2%}** of {runs[0]['total']:,}", f"the mean of {', '.join(links)}"]
    if "familiar" in runs[0]:
        familiar = statistics.mean(run["familiar"]["accuracy"] for run in runs)
        lines.append(f"{familiar:.2%} in the poses of training")
    if runs[0].get("explained_variance") is not None:
        share = statistics.mean(run["explained_variance"] for run in runs)
        lines.append(f"the decoder explains {share:.0%}")
    if "probe_accuracy" in runs[0]:
        lines.append(f"a linear probe {runs[0]['probe_accuracy']:.2%}")
        lines.append(f"k-means on the pixels {runs[0]['pixel_accuracy']:.2%}")
    if "mean_average_precision" in runs[0]:
        lines.append(f"mean average precision {runs[0]['mean_average_precision']:.3f}")
    return "<br>".join(lines + [f"with {aid}" for aid in runs[0].get("aids", [])])


def measured_row(entry: Entry) -> tuple[str, ...]:
    """Return an entry's row in a table with the columns of `HEADER`."""
    runs = read_results(entry)
    first, hardware = runs[0], runs[0]["hardware"]
    minutes = max(run["time"]["training_seconds"] for run in runs) / 60
    training = f"{minutes:.1f} min, {first['steps']:,} steps, {first['epochs']:.1f} epochs"
    if is_short(entry):
        training = f"**Short:** {training}"
    machine = hardware["name"]
    if hardware["device"] == "cpu":
        threads = hardware["threads"]
        machine += f", {threads} threads" if threads > 1 else ", 1 thread"
    command = f"--resume RUN {entry['resumed']}" if "resumed" in entry else entry["command"]
    return (
        f"{entry['title']}<br>`capsctl train {command}`",
        entry.get("data", first["data"]),
        training,
        ", ".join(str(run["config"]["seed"]) for run in runs),
        machine,
        accuracy_cell(runs, entry),
        entry.get("published") or published(config_from_dict(first["config"], entry["files"][0])),
    )


def ablation_row(entry: Entry) -> tuple[str, ...]:
    """Return an entry's row in the table of MCNet's ablation."""
    runs = read_results(entry)
    minutes = statistics.mean(run["time"]["training_seconds"] for run in runs) / 60
    size = f"{runs[0]['parameters']:,}"
    return entry["title"], accuracy_cell(runs, entry), size, f"{minutes:.1f}", entry["published"]


def backbone_row(row: Entry) -> tuple[str, ...]:
    """Return one data set's row in the table of backbones."""

    def cell(accuracies: list[float], files: list[str]) -> str:
        links = [
            f"[{100 * a:.1f}](../results/{f}.json)" for a, f in zip(accuracies, files, strict=True)
        ]
        return f"**{statistics.mean(accuracies):.1%}**<br>{', '.join(links)}"

    cells = [
        cell([run["accuracy"] for run in read_results(entry)], entry["files"]) if entry else ""
        for entry in backbone_cells(row)
    ]
    probe = json.loads((DOCS / f"results/{row['stem']}-probe.json").read_text())["accuracies"]
    title = f"{row['title']}<br>`{row['settings']}`"
    return title, *cells, cell(probe, [f"{row['stem']}-probe"] * len(probe))


def unrun_rows(index: dict[str, list[Entry]]) -> Table:
    """Return a row for each published experiment that has not been run in full here."""
    figures = {
        f"train {name}": published(load_config(name)) for name in presets() if name not in OWN_DATA
    }
    figures = {command: figure for command, figure in figures.items() if figure}
    figures |= {entry["command"]: entry["published"] for entry in index["unrun"]}
    entries = [entry for table in index.values() for entry in table if "files" in entry]
    rows: Table = []
    for command, figure in figures.items():
        ours = [entry for entry in entries if f"train {entry['command'].split()[0]}" == command]
        if all(map(is_short, ours)):
            status = "Only a short run, above" if ours else "Not run"
            rows.append((f"`capsctl {command}`", status, figure))
    return rows


def accuracy_by_test(report: dict[str, Any]) -> dict[str, float]:
    """Return a run's accuracy on intact, attacked and scrambled images, by the test's name."""
    tests = {"Intact": report["accuracy"]}
    attack = report["attack"]
    for point in attack["results"]:
        tests[f"{attack['method'].upper()}, epsilon {point['epsilon']:g}"] = point["accuracy"]
    if "scramble" in report:
        tests["Scrambled"] = report["scramble"]["accuracy"]
    return tests


def robustness_rows(entry: Entry) -> Table:
    """Return a row for each test of one `eval --compare`, with a column for each run."""
    path = f"results/{entry['evaluation']}.json"
    reports = json.loads((DOCS / path).read_text())
    runs = [accuracy_by_test(report) for report in reports]
    images = f"[{reports[0]['total']:,}](../{path})"
    return [(test, images, *(f"{run[test]:.1%}" for run in runs)) for test in runs[0]]


def page() -> str:
    """Return the page's text, with every marked table written anew."""
    index = read_index()

    def fill(match: re.Match[str]) -> str:
        opening_mark, name, closing_mark = match.groups()
        header: tuple[str, ...]
        if name == "unrun":
            header, rows = ("Command", "Ours", "Published"), unrun_rows(index)
        elif name == "ablation":
            header = (
                "Network",
                "Test accuracy",
                "Parameters",
                "Minutes on one thread",
                "In the paper",
            )
            rows = list(map(ablation_row, index["ablation"]))
        elif name == "backbones":
            header = ("Data", "From scratch", "Backbone, capsules", "Backbone, plain head", "Probe")
            rows = list(map(backbone_row, index["backbones"]))
        elif name == "robustness":
            header = ("Test", "Images", "CapsNet", "CNN")
            rows = [row for entry in index["robustness"] for row in robustness_rows(entry)]
        else:
            header, rows = HEADER, [measured_row(entry) for entry in index[name]]
        lines = (f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))
        return opening_mark + "".join(lines) + closing_mark

    return TABLE.sub(fill, (DOCS / "evidence/results.md").read_text())


if __name__ == "__main__":
    (DOCS / "evidence/results.md").write_text(page())
