"""What a command imports decides how soon it answers."""

import subprocess
import sys

from PIL import Image

SLOW_IMPORTS = {"torch._dynamo", "sympy", "matplotlib", "scipy", "sklearn", "numba", "timm"}
PROGRAM = """
import sys
from capsctl.cli.main import run

for model in ("pretrained/mnist", "pretrained/multimnist"):
    assert run(["predict", model, sys.argv[1], "--set", "runtime.device=cpu"]) == 0
print(*sys.modules)
"""


def test_predicting_one_image_imports_no_slow_library(tmp_path):
    Image.new("L", (28, 28)).save(image := tmp_path / "one.png")
    done = subprocess.run([sys.executable, "-c", PROGRAM, image], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    modules = set(done.stdout.splitlines()[-1].split())
    assert "torch" in modules
    assert not SLOW_IMPORTS & modules
