"""What a user sees of Numba: one message, a cache, no needless wait, and a fallback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from helpers import TINY, digits, results, spawn, train

NORMALIZE = """import logging, torch; from capsctl import ops
logging.basicConfig(level="INFO")
given = torch.rand(2, 16, 4, 4), torch.rand(16), torch.rand(16)
tuned, plain = (ops.batch_norm(*given, kernels=name) for name in ("tuned", "reference"))
assert torch.allclose(tuned, plain, atol=1e-4)"""
# No file can grow past 4 KB, which has room for an index but not for a kernel.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"


def without_numba():
    Path("broken").mkdir()
    Path("broken/numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    return os.environ | {"PYTHONPATH": str(Path("broken").resolve())}


def normalize_in_a_new_process(cache, before=""):
    """What it said. It must give the right result, and not by falling back to other kernels."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", before + NORMALIZE]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "slower kernels" not in done.stderr, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("numba")
    assert normalize_in_a_new_process(cache).count("Compiling kernels") == 1
    return cache


@pytest.fixture
def cache(filled_cache):
    return shutil.copytree(filled_cache, Path("cache").resolve())


@pytest.mark.slow
def test_a_damaged_cache_is_compiled_again_and_then_kept(cache):
    (index,) = cache.rglob("*_moments*.nbi")
    index.write_bytes(b"")
    # Zeros in the middle of the machine code leave a file that Numba would still load.
    (code,) = cache.rglob("*_write_task_numbers*.nbc")
    sound = code.read_bytes()
    damaged = sound[:200] + bytes(300) + sound[500:]
    code.write_bytes(damaged)
    assert normalize_in_a_new_process(cache).count("Compiling kernels") == 1
    assert code.read_bytes() != damaged
    assert "Compiling kernels" not in normalize_in_a_new_process(cache)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_cache_costs_one_warning(cache):
    for path in cache.rglob("*_moments*"):
        path.unlink()
    said = normalize_in_a_new_process(cache, before=FULL_DISK)
    assert said.count("Cannot keep the compiled kernels") == 1


@pytest.mark.slow
def test_without_numba_a_training_takes_the_other_kernels_after_one_warning():
    settings = "train.max_steps=2", "runtime.kernels=tuned", "--run-dir", "run"
    said = spawn("train", *TINY, *settings, env=without_numba()).communicate()[1]
    assert said.count("Numba needs an older NumPy") == 1 and "blocked routing" in said
    assert results(Path("run"))["steps"] == 2


@pytest.mark.slow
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
