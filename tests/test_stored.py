"""What earlier releases stored, and programs written against them, give the same answers."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from helpers import cli, metrics
from stored_runs import DATA, STOPPED_AT, SWEEP, answers, answers_of_kind, write_data

FORMATS = sorted((Path(__file__).parent / "stored").glob("format-*"))
KINDS = [run for folder in FORMATS for run in sorted(folder.glob("kinds/*")) if run.is_dir()]


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def expected(request):
    shutil.copytree(request.param / "runs", "runs")
    return json.loads(Path("runs/expected.json").read_text())


def assert_same(found, expected, tolerance):
    scores = [torch.tensor(side.pop("scores")) for side in (found, expected)]
    torch.testing.assert_close(*scores, atol=tolerance, rtol=0)
    assert found == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", DATA)
def test_a_stopped_run_on_own_data_answers_and_ends_as_it_would_have(expected, name):
    files, run = write_data(), Path("runs", name)
    splits = (run / "splits.json").read_text()
    assert_same(answers(run, files), expected[name]["stopped"], 1e-5)
    assert f"resuming after step {STOPPED_AT}" in cli("train", "--resume", run).err
    assert_same(answers(run, files), expected[name]["finished"], 1e-3)
    assert json.loads((run / "splits.json").read_text()) == json.loads(splits)
    assert metrics(run)[0]["step"] < STOPPED_AT


@pytest.mark.parametrize("stored", KINDS, ids=lambda run: f"{run.parents[1].name}-{run.name}")
def test_a_stopped_run_of_each_kind_answers_and_ends_as_it_would_have(stored):
    expected = json.loads((stored.parent / "expected.json").read_text())[stored.name]
    files, run = write_data()[:1], shutil.copytree(stored, "run")
    assert_same(answers_of_kind(run, files), expected["stopped"], 1e-4)
    assert f"resuming after step {STOPPED_AT}" in cli("train", "--resume", run).err
    assert_same(answers_of_kind(run, files), expected["finished"], 1e-3)


def test_a_half_done_sweep_goes_on_in_its_folder(expected, forked_runs):
    (folder,), files = Path("runs").glob("sweep-*"), write_data()
    assert f"{folder}: 2 runs, 1 already finished" in cli("sweep", *SWEEP.split()).err
    for name, answer in expected[folder.name].items():
        assert_same(answers(folder / name, files[:1]), answer, 1e-3)


def test_a_users_program_prints_what_it_did(capsys, monkeypatch):
    folder = FORMATS[0]
    monkeypatch.setattr(sys, "argv", ["script.py", str(folder / "capsnet.pt")])
    runpy.run_path(str(folder / "script.py"))
    found, expected = map(
        json.loads, (capsys.readouterr().out, (folder / "script.json").read_text())
    )
    assert found.keys() == expected.keys()
    for name in expected:
        torch.testing.assert_close(found[name], expected[name], atol=1e-4, rtol=1e-4, msg=name)
