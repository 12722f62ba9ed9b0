"""docs/evidence/results.md says what the result files say, and its commands give those runs."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from capsctl.config import config_from_dict, flat_config, load_config
from capsctl.config.sweep import plan_sweep

ROOT = Path(__file__).parents[1]
SCRIPT = runpy.run_path(str(ROOT / "scripts/results_page.py"))
INDEX = SCRIPT["read_index"]()
ENTRIES = [entry for table in INDEX.values() for entry in table if "files" in entry]


def recipe(config):
    incidental = ("seed", "data.root", "data.path", "data.label", "published.", "runtime.threads")
    incidental += ("train.refit_steps",)  # which comes after training, and changes no prediction
    return {k: v for k, v in flat_config(config).items() if not k.startswith(incidental)}


def test_the_page_matches_the_result_files():
    assert SCRIPT["page"]() == (ROOT / "docs/evidence/results.md").read_text()


def test_every_result_file_has_a_row():
    listed = {name for entry in ENTRIES for name in entry["files"]}
    listed |= {entry["evaluation"] for entry in INDEX["robustness"]}
    listed |= {f"{row['stem']}-probe" for row in INDEX["backbones"]}
    assert listed == {path.stem for path in (ROOT / "docs/results").glob("*.json")}


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["files"][0])
def test_a_rows_command_gives_the_config_that_was_run(entry):
    """So a preset cannot change without its figures being measured again."""
    preset, *overrides = shlex.split(f"{entry['command']} {entry.get('resumed', '')}")
    for found in SCRIPT["read_results"](entry):
        stored = config_from_dict(found["config"], "a result file")
        assert recipe(load_config(preset, overrides)) == recipe(stored)


def test_the_comparisons_match_their_result_files_and_those_their_commands():
    page = (ROOT / "docs/evidence/when-capsules-help.md").read_text()
    assert runpy.run_path(str(ROOT / "scripts/comparison_page.py"))["page"]() == page
    planned = {}
    commands = re.findall(r"^capsctl sweep (\S+) (.*) --run-dir runs/(\S+)", page, re.M)
    for sweep, overrides, folder in commands:
        runs = plan_sweep(sweep, shlex.split(overrides))
        planned |= {(folder, run): recipe(config) for run, config in runs.items()}
    stored = {
        (path.parent.name, path.stem): json.loads(path.read_text())["config"]
        for path in (ROOT / "docs/results").glob("*/*.json")
    }
    assert planned == {key: recipe(config_from_dict(c, "a result")) for key, c in stored.items()}


def test_each_published_figure_lies_in_its_interval():
    for path in (ROOT / "docs/results").rglob("*.json"):
        results = json.loads(path.read_text())
        for report in (results, results.get("validation", {})) if "config" in results else ():
            for name in ("accuracy", "balanced_accuracy", "auc"):
                ends = report.get("interval_95" if name == "accuracy" else f"{name}_95")
                assert not ends or ends[0] <= report[name] <= ends[1], (path.name, name)
