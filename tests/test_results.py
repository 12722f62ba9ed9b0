"""The pages say what the files in results/ say, and each file's command gives its runs."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from capsctl.config import config_from_dict, flat_config, load_config
from capsctl.config.keys import facts_of
from capsctl.config.sweep import plan_sweep

from helpers import cli, refused, results

ROOT = Path(__file__).parents[1]
SCRIPT = runpy.run_path(str(ROOT / "scripts/results.py"))
INDEX = SCRIPT["read_index"]()
FILES = sorted((ROOT / "results").glob("*.jsonl"))


def recipe(config):
    """Return the settings that decide a run's score. Of a path, only the last name counts."""
    incidental = ("seed", "data.root", "data.label", "runtime.threads")
    incidental += ("train.refit_steps",)  # which comes after training, and changes no prediction
    return {
        key: Path(value).name if value and facts_of(key).path else value
        for key, value in flat_config(config).items()
        if key not in incidental and not key.startswith("published.")
    }


def test_the_pages_match_the_result_files():
    stale = [page.name for page, text in SCRIPT["pages"]().items() if text != page.read_text()]
    assert not stale, "run scripts/results.py"


def test_every_percentage_in_the_readme_comes_from_a_file():
    unlinked = SCRIPT["FIGURE"].sub("", (ROOT / "README.md").read_text())
    assert not re.findall(r"\d%", unlinked)


def test_the_index_lists_every_file_and_the_folder_stays_small():
    assert set(INDEX) == {file.stem for file in FILES}
    assert all("command" in entry or "method" in entry for entry in INDEX.values())
    assert sum(file.stat().st_size for file in (ROOT / "results").iterdir()) < 1_000_000
    assert not [file.name for file in FILES if re.search(r'[" ]/\w+/\w+/', without_bits(file))]


def without_bits(file):
    """Return a file's text less its records of each image, whose base 64 may look like a path."""
    return re.sub(r'"outcomes":\{.*?\}', "", file.read_text())


@pytest.mark.parametrize("name", [name for name in INDEX if "command" in INDEX[name]])
def test_a_files_command_gives_the_configs_that_were_run(name):
    """So a preset cannot change without its figures being measured again."""
    verb, config, *overrides = shlex.split(INDEX[name]["command"])
    runs = SCRIPT["read_runs"](name)
    stored = {run["name"]: recipe(config_from_dict(run["config"], name)) for run in runs}
    if verb == "sweep":
        planned = plan_sweep(config, overrides)
    else:
        planned = dict.fromkeys(stored, load_config(config, overrides))
    assert stored == {run: recipe(config) for run, config in planned.items()}


def test_the_sweeps_that_the_pages_quote_are_those_of_the_index():
    for page in (ROOT / "docs/evidence").glob("*.md"):
        quoted = re.findall(r"^capsctl (sweep .*) --run-dir runs/(\S+)", page.read_text(), re.M)
        for command, name in quoted:
            assert name not in INDEX or shlex.split(command) == shlex.split(INDEX[name]["command"])


def test_each_published_figure_lies_in_its_interval():
    for file in FILES:
        for run in SCRIPT["read_runs"](file.stem):
            for report in (run, run.get("validation", {})):
                for name in ("accuracy", "balanced_accuracy", "auc"):
                    ends = report.get("interval_95" if name == "accuracy" else f"{name}_95")
                    assert not ends or ends[0] <= report[name] <= ends[1], (file.name, name)


def test_report_gives_the_same_row_for_a_run_and_for_its_compact_line(trained):
    Path("kept").mkdir()
    Path("kept/run.jsonl").write_text(SCRIPT["compact_line"]("run", results(trained), False))
    assert "confusion" not in json.loads(Path("kept/run.jsonl").read_text())
    cli("report", trained, "--out", "whole.md")
    cli("report", "kept", "--out", "compact.md")
    assert Path("whole.md").read_text() == Path("compact.md").read_text()

    for content in ("", '{"name": "no scores"}\n', "not JSON\n"):
        Path("bad.jsonl").write_text(content)
        assert "bad.jsonl" in refused("report", "bad.jsonl")


def test_report_compares_the_stored_runs_of_a_sweep():
    cli("report", ROOT / "results/mcnet-ablation.jsonl", "--against", "plain", "--out", "t.csv")
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert [row["count"] for row in rows] == ["3"] * 5
    assert sum(bool(row["p_value"]) for row in rows) == 4
