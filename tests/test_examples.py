"""The examples run as docs/contribute/plugins.md says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import onnxruntime
import pytest
import torch
from nbclient import NotebookClient

import capsctl

from helpers import PLAIN_DECODER, TINY, cli, digits, results, spawn, train

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
MORE_DIGITS = ["data.train_limit=null", "data.test_limit=100"]


@pytest.mark.slow
def test_the_router_installed_as_a_package_needs_no_flag(monkeypatch):
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, EXAMPLES / "kmeans-router"], check=True)
    monkeypatch.syspath_prepend(site := str(Path("site").resolve()))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([site, os.environ.get("PYTHONPATH", "")]))
    settings = [*TINY, *PLAIN_DECODER, *MORE_DIGITS, "model.routing=kmeans"]
    settings += ["train.lr=0.01", "train.max_steps=150"]

    run = train(Path("run"), *settings)
    assert results(run)["accuracy"] > 0.5
    report = cli("inspect", run, "--json").json
    assert len(report["accuracy_by_iterations"]) == 5
    assert report["couplings"][0]["entropy"] > 0.999 > report["couplings"][2]["entropy"]
    cli("export", run, "--out", "m.onnx")
    images = torch.from_numpy(digits("test", 3)[0])[:, None] / 255
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"images": images.numpy()})
    assert torch.allclose(torch.from_numpy(scores), capsctl.load(run).scores(images), atol=1e-4)

    sweep = spawn("sweep", *settings, "train.max_steps=2", "model.router.sharpness=1,4")
    table, errors = sweep.communicate()
    assert sweep.returncode == 0 and "model.router.sharpness" in table, errors


@pytest.mark.slow
def test_the_model_learns_and_draws(tmp_path):
    plugin = ["--plugin", EXAMPLES / "patch_model.py"]
    settings = ["model.name=patches", "model.patch=7", "model.primary_types=2", "train.lr=0.03"]
    settings += [*MORE_DIGITS, "train.batch_size=32", "train.max_steps=60"]
    run = train(tmp_path / "run", "demo", *TINY[3:], *settings, *plugin)
    assert results(run)["accuracy"] > 0.5
    assert len(cli("inspect", run, "--json", *plugin).json["votes"][0]["support"]) == 4
    assert Path(cli("reconstruct", run, *plugin).out.strip()).exists()


@pytest.mark.slow
def test_the_notebook_runs_and_shows_progress(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = NotebookClient(nbformat.read(EXAMPLES / "tour.ipynb", 4)).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "\rTraining  150/150" in "".join(output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert all(results(run)["accuracy"] > 0.9 for run in Path("runs").iterdir())


@pytest.mark.slow
def test_the_code_in_the_docs_registers_what_it_says():
    text = (ROOT / "docs/contribute/plugins.md").read_text()
    Path("docs_plugin.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    )
    small = ["custom", "train.max_steps=2", "data.name=digits8", "--plugin", "docs_plugin.py"]
    for number, setting in enumerate(["model.routing=mine", "model.routing=gated"]):
        assert results(train(Path(str(number)), *small, setting))["classes"] == list("0123456789")
