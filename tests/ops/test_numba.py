"""What a user sees of Numba: one message, a cache, no needless wait, and a fallback."""

import os
import subprocess
import sys
from pathlib import Path

from PIL import Image

from helpers import TINY, digits, results, spawn, train

ROUTE = """import logging, torch; from capsctl import ops
logging.basicConfig(level="INFO")
ops.dynamic_routing(torch.ones(2, 3, 4), torch.ones(3, 2, 4, 2), kernels="tuned")"""


def without_numba():
    Path("broken").mkdir()
    Path("broken/numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    return os.environ | {"PYTHONPATH": str(Path("broken").resolve())}


def test_only_the_first_run_compiles_and_it_says_so_once():
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": "kept"}, "capture_output": True}
    said = [subprocess.run([sys.executable, "-c", ROUTE], check=True, **options) for _ in range(2)]
    assert [run.stderr.count(b"Compiling kernels") for run in said] == [1, 0]


def test_without_numba_a_training_takes_the_other_kernels_after_one_warning():
    settings = "train.max_steps=2", "runtime.kernels=tuned", "--run-dir", "run"
    said = spawn("train", *TINY, *settings, env=without_numba()).communicate()[1]
    assert said.count("Numba needs an older NumPy") == 1 and "blocked routing" in said
    assert results(Path("run"))["steps"] == 2


def test_help_one_prediction_and_a_picture_do_not_load_it():
    train(
        "run",
        "demo",
        "train.max_steps=1",
        "data.train_limit=10",
        "data.test_limit=10",
        "train.refit_steps=0",
    )
    Image.fromarray(digits()[0][0]).save("digit.png")
    for arguments in (
        ["--help"],
        ["predict", "run", "digit.png"],
        ["reconstruct", "pretrained/multimnist"],
    ):
        process = spawn(*arguments, launcher=["-X", "importtime"])
        imports = process.communicate()[1]
        assert process.returncode == 0 and "capsctl.cli" in imports and "llvmlite" not in imports
