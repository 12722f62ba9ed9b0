import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import capsctl
from capsctl.run.checkpoint import FORMAT_VERSION

from helpers import FIRST_MODELS, checkpoint, cli, digits, refused, results

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.slow
@pytest.mark.parametrize("model", FIRST_MODELS)
def test_stored_checkpoints_load_evaluate_and_resume(model):
    folder = STORED / "format-1"
    expected, path = (
        json.loads((folder / "expected.json").read_text())[model],
        folder / f"{model}.pt",
    )
    scores = capsctl.load(path).scores(torch.from_numpy(digits("test", 3)[0])[:, None] / 255)
    torch.testing.assert_close(scores, torch.tensor(expected["scores"]), atol=1e-4, rtol=0)
    assert cli("eval", path, "--json").json["confusion"] == expected["confusion"]
    cli("train", "--resume", path, "train.max_steps=62", "--run-dir", "run")
    assert results(Path("run"))["steps"] == 62


def test_tensors_have_one_layout_whichever_kernels_wrote_them(trained):
    saved = checkpoint(trained)
    assert all(
        t.is_contiguous()
        for t in (*saved["weights"].values(), *saved["training"]["optimizer"].values())
    )
    assert (
        saved["data"]["classes"] == list("0123456789") and saved["config"]["model"]["filters"] == 8
    )


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["weights"], "another program"),
        (lambda c: c | {"format_version": FORMAT_VERSION + 1}, "Upgrade capsctl"),
        (lambda c: c | {"extra": Trap()}, "never loaded"),
        (
            lambda c: c | {"weights": dict(list(c["weights"].items())[1:])},
            "missing or mismatched weights",
        ),
        (lambda c: c | {"config": c["config"] | {"seed": "x"}}, "seed is 'x'"),
        (
            lambda c: (
                c
                | {"config": c["config"] | {"model": {"filters": 60_000, "primary_types": 60_000}}}
            ),
            "mismatched",
        ),
        (lambda c: c | {"config": 3}, "cannot be read"),
        (lambda c: c | {"data": {}}, "description of the data"),
    ],
)
def test_a_bad_checkpoint_gets_one_clear_line(trained, change, message):
    torch.save(change(checkpoint(trained)), "bad.pt")
    line = refused("eval", "bad.pt")
    assert message in line and "bad.pt" in line and line.count("\n") == 1
    assert not Path("sprung").exists()


def test_a_truncated_checkpoint_gets_one_clear_line(trained):
    os.truncate(shutil.copy(trained / "checkpoints/last.pt", "bad.pt"), 5000)
    assert "cut short" in refused("eval", "bad.pt")
