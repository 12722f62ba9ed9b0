"""Time `capsctl predict` on one image, beside Python's import of PyTorch alone.

python benchmarks/start_up.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

ROUNDS = 7


def seconds_of(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return time.perf_counter() - start


def show() -> None:
    """Print the medians of rounds in which the two commands take turns."""
    with tempfile.TemporaryDirectory() as folder:
        image = str(Path(folder, "image.png"))
        Image.radial_gradient("L").resize((28, 28)).save(image)
        commands = {
            "import torch": ["-c", "import torch"],
            "predict on one image": ["-m", "capsctl", "predict", "pretrained/mnist", image],
        }
        rounds = [{name: seconds_of(*c) for name, c in commands.items()} for _ in range(ROUNDS)]
    for name in commands:
        print(f"{name:<28}{statistics.median(times[name] for times in rounds):>11.2f} s")


if __name__ == "__main__":
    show()
