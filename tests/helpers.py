"""What many tests share."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from unittest import mock

import numpy as np
import torch
from PIL import Image

from capsctl.cli.main import run
from capsctl.data.sources.mnist import SAMPLE
from capsctl.data.spec import DataSpec
from capsctl.training.step import TrainingStep

# The paper's architecture, narrow enough to train in a moment.
NARROW = ["model.filters=8", "model.primary_types=2", "model.decoder_widths=[16]"]
TINY = ["demo", *NARROW, "data.train_limit=100", "data.test_limit=20", "train.batch_size=16"]
TINY += ["train.refit_steps=0"]
# As in the paper. The demo's has batch norm, which differs with how a batch is cut up.
PLAIN_DECODER = ["model.decoder_norm=false", "loss.reconstruction_weight=0.0005"]
TINY_CUSTOM = ["custom", "model.widths=[8,16]", "model.strides=[2,2]", "model.primary_types=2"]
TINY_CUSTOM += ["train.refit_steps=0"]
TINY_FAST = ["fast/mnist", "data.name=mnist-sample", "model.widths=[8,16]", "model.strides=[2,2]"]
TINY_FAST += ["model.largest_grid=49", "data.test_limit=20", "train.batch_size=16"]
TINY_FAST += ["train.refit_steps=0", "runtime.precision=auto"]  # alike on every processor
SMALL_MODELS = {
    "capsnet": ["model.name=capsnet", "model.filters=8", "model.primary_types=2"],
    "mcnet": ["model.name=mcnet", "model.filters=16", "model.primary_types=2"],
    "cnn": [
        "model.name=cnn",
        "model.widths=[8,8]",
        "model.kernel_sizes=[3,3]",
        "model.max_pool=true",
    ],
    "em": ["model.name=em", "model.filters=8", "model.primary_types=2", "model.conv_types=[3,3]"],
    "efficient": ["model.name=efficient", "model.primary_types=4"],
    "fast": ["model.name=fast", "model.widths=[8,16]", "model.strides=[2,2]"],
}
FIRST_MODELS = list(SMALL_MODELS)  # those of the first release
SMALL_MODELS |= {
    "ms-capsnet": ["model.name=ms-capsnet", "model.filters=8", "model.primary_types=1"],
    "mlcn": ["model.name=mlcn", "model.lanes=2"],
    "pathcapsnet": ["model.name=pathcapsnet", "model.filters=2", "model.primary_types=2"],
    "linear": ["model.name=linear"],
    "hitnet": ["model.name=hitnet", "model.filters=8"],
    "deepcaps": ["model.name=deepcaps", "model.filters=8", "model.primary_types=2"],
    "vb": ["model.name=vb", "model.filters=8", "model.primary_types=2", "model.conv_types=[3,3]"],
}
SMALL_DENSE = ["model.block_layers=2", "model.growth=4", "model.primary_types=2"]
SMALL_MODELS |= {
    "dcnet": ["model.name=dcnet", *SMALL_DENSE, "model.decoder_widths=[8,8,16]"],
    "dcnet-plus": ["model.name=dcnet-plus", *SMALL_DENSE, "model.decoder_widths=[8,8,16]"],
}
SMALL_SCAE = ["model.widths=[8,8,8,8]", "model.parts=4", "model.objects=5", "model.blocks=1"]
SMALL_SCAE += ["model.object_inputs=8", "model.object_dim=4", "model.template_size=5"]
SMALL_CANONICAL = ["data.points=12", "model.capsules=3", "model.width=4", "model.blocks=1"]
SMALL_CANONICAL += ["model.decoder_widths=[4]"]
SMALL_AUTOENCODERS = {
    "scae": ["model.name=scae", "data.clusters=3", "model.mask=soft", *SMALL_SCAE],
    "constellation": ["model.name=constellation", "data.name=constellations", "model.blocks=1"],
    "transforming": ["model.name=transforming", "data.task=motions", "model.capsules=3"],
    "canonical": ["model.name=canonical", "data.name=digit-clouds", *SMALL_CANONICAL],
}


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments, status=0, figures=False):
    """Run a command line in this process, and check its exit status.

    The `figures` that `train` and `eval` leave behind take longer than a tiny training.
    """
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, CAPSCTL_FIGURES="1" if figures else "0"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        code = run([*map(str, arguments), *(["--debug"] if status == 0 else [])])
    assert code == status, err.getvalue()
    return Result(code, out.getvalue(), err.getvalue())


def refused(*arguments):
    """The message of a command that must end as a user's mistake."""
    result = cli(*arguments, status=2)
    assert "Traceback" not in result.err
    return result.err[result.err.index("Error") :]


def train(folder, *arguments):
    cli("train", *arguments, "--run-dir", folder)
    return folder


def spawn(*arguments, launcher=(), **options):
    command = [sys.executable, *launcher, "-m", "capsctl", *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options)


def wait_until(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def results(folder):
    return json.loads((folder / "results.json").read_text())


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def checkpoint(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.pt", weights_only=True)


def same_weights(first, second):
    a, b = checkpoint(first)["weights"], checkpoint(second)["weights"]
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def relative_error(found, expected):
    return float((found - expected).detach().norm() / expected.detach().norm().clamp_min(1e-30))


def spec_of(size, classes="ab", **facts):
    shape = {"channels": 1, "stored_size": size, "size": size, "mean": (0,), "std": (1,)}
    return DataSpec(classes=tuple(classes), **shape, **facts)


def digits(split="train", count=None):
    """Real digits, uint8 [N,28,28], and their labels. The classes take turns."""
    with np.load(SAMPLE) as file:
        return file[f"{split}_images"][:count], file[f"{split}_labels"][:count]


def write_images(folder, images, labels, suffix=".png"):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{index:04}{suffix}")
    return folder


def digit_pairs(classes, each, size, digit_set=None):
    """Tinted RGB images of two digits side by side, labelled with the number that they spell."""
    images, labels = digit_set or digits()
    random = np.random.default_rng(0)
    pools = [images[labels == digit] for digit in range(10)]
    numbers, pictures = np.repeat(np.arange(classes), each), []
    for number in numbers:
        pair = np.hstack([pools[d][random.integers(len(pools[d]))] for d in divmod(number, 10)])
        tinted = (pair[..., None] * random.uniform(0.4, 1, 3)).astype(np.uint8)
        pictures.append(np.asarray(Image.fromarray(tinted).resize(size[::-1], Image.BILINEAR)))
    return np.stack(pictures), numbers


def digit_sets(count, digit_set=None, classes=10, seed=0):
    """56x56 images of zero to three different digits, each in a quarter, and their sets [N,J]."""
    images, labels = digit_set or digits()
    random, pools = np.random.default_rng(seed), [images[labels == d] for d in range(classes)]
    canvases, sets = np.zeros((count, 2, 2, 28, 28), np.uint8), np.zeros((count, classes), int)
    for canvas, present in zip(canvases, sets, strict=True):
        shown = random.permutation(classes)[: random.integers(4)]
        for digit, quarter in zip(shown, random.permutation(4), strict=False):
            canvas[divmod(quarter, 2)], present[digit] = random.choice(pools[digit]), 1
    return canvases.transpose(0, 1, 3, 2, 4).reshape(count, 56, 56), sets


def at_call(monkeypatch, number, action):
    """Do something in the middle of a training step."""
    original, calls = TrainingStep.__call__, iter(range(1, 10**6))

    def step(self, *batch):
        if next(calls) == number:
            action(self)
        return original(self, *batch)

    monkeypatch.setattr(TrainingStep, "__call__", step)
