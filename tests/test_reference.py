"""The manual's reference says what the code does."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import capsctl
from capsctl.run.folder import Run

from helpers import checkpoint, results

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/reference"


@pytest.mark.parametrize("script", ["commands_page.py", "config_page.py", "python_page.py"])
def test_a_generated_page_is_up_to_date(script):
    names = runpy.run_path(str(ROOT / "scripts" / script))
    assert names["page"]() == names["PAGE"].read_text(), "run `make reference`"


def test_the_docstrings_of_the_layers_explain_every_argument():
    unexplained = []
    for name in capsctl.nn.__all__:
        found = getattr(capsctl.nn, name)
        docstring = inspect.getdoc(found)
        refers_elsewhere = "`torch.nn." in docstring or "arguments are those of" in docstring
        if refers_elsewhere or (inspect.isclass(found) and "__init__" not in vars(found)):
            continue
        words = set(re.findall(r"\w+", docstring))
        arguments = inspect.signature(found).parameters
        unexplained += [f"{name}: {argument}" for argument in arguments if argument not in words]
    assert not unexplained


def test_the_outputs_page_lists_all_that_a_run_holds(trained):
    named = set(re.findall(r"`([^`]+?)/?`", (REFERENCE / "outputs.md").read_text()))
    paths = [getattr(Run(trained), name) for name in dir(Run) if name.endswith("_file")]
    files = {path.name for path in (*paths, *trained.iterdir()) if isinstance(path, Path)}
    assert not {*files, *checkpoint(trained), *results(trained)} - named


@pytest.mark.slow
def test_the_python_examples_run(trained, digit_folder):
    text = (REFERENCE / "python.md").read_text().replace("runs/my-run", str(trained))
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block.replace("scan.png", str(digit_folder / "0/0000.png")), scope)
    assert scope["loss"].isfinite() and scope["prediction"].label == "0"
