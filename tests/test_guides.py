"""The commands of the first-run page and of every guide work, at a small size.

Each page runs in an empty folder. The files that it leaves to the reader are made from the packaged
digits, and `shrunk` cuts each training to a few steps.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from waves import waves

from capsctl.config.keys import OPTIONS, config_keys
from capsctl.config.registry import MODELS

from band_sets import save_arrays, scene, tiles, write_tiles
from helpers import NARROW, SMALL_CANONICAL, cli, digits, write_images
from mask_sets import scenes, write_pairs

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = sorted((DOCS / "guides").glob("*.md"))
# Commands that set up the machine or serve a page, and so are not run.
NOT_RUN = ("python3 -m venv", ". .venv/", "pip install", "make ", "tensorboard ")


def class_folders(path):
    images, labels = digits("train", 200)
    write_images(path, images[labels < 2], labels[labels < 2])


def loose_images(path):
    write_images(path, digits("test", 24)[0], [""] * 24)


def table_of_ages(path):
    files = sorted(write_images(Path("faces"), digits("train", 40)[0], [""] * 40).iterdir())
    rows = [f"{file},{20.5 + number}" for number, file in enumerate(files)]
    path.write_text("\n".join(["path,age", *rows]))


def one_image(path):
    Image.fromarray(255 - digits("test", 1)[0][0]).save(path)


def arrays(path):
    images, labels = digits("train", 200)
    np.savez(path, images=images[labels < 2], labels=labels[labels < 2])


def scene_with_map(path):
    cube, labels = scene(size=(84, 90))
    save_arrays(path, cube=cube)
    save_arrays(path.with_stem(f"{path.stem}_gt"), labels=labels)


def loose_clouds(path):
    path.mkdir()
    for number, cloud in enumerate(np.random.default_rng(0).random((20, 30, 3))):
        np.savetxt(path / f"{number}.xyz", cloud)


STAND_INS = {
    "shapes": loose_clouds,
    "farm.mat": scene_with_map,
    "tiles": lambda path: write_tiles(path, *tiles()),
    "pneumoniamnist.npz": arrays,
    "scans": class_folders,
    "new_scans": loose_images,
    "ages.csv": table_of_ages,
    "photos": loose_images,
    "beats.npz": lambda path: np.savez(path, signals=waves()[0], labels=waves()[1]),
    "beat.npy": lambda path: np.save(path, waves(1)[0][0]),
    "digit.png": one_image,
    "cells": lambda path: write_pairs(path, *scenes()),
    "new_cells": lambda path: write_images(path, scenes(2)[0], ["", ""]),
}


def commands_of(page):
    """Return the lines of a page's shell blocks, each split into its words."""
    blocks = re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(), re.S)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if not line.startswith(NOT_RUN)]
    return [words for words in commands if words]


def shrunk(words):
    """Return a command's arguments, with settings that make its training take a moment."""
    if words[0] == "study":
        words = [*words, "--minutes", "0", "model.backbone=null", "data.val_fraction=0.2"]
    if words[0] not in ("train", "sweep", "study", "tune"):
        return words
    if "--resume" in words:
        return [re.sub(r"steps=\d+", "steps=2", word) for word in words]
    words = [word for word in words if not word.startswith(("train.epochs", "train.max_steps"))]
    words += ["train.batch_size=8", "train.refit_steps=0", "runtime.kernels=reference"]
    if words[1] == "transforming/mnist":
        words += ["data.name=mnist-sample", "data.test_limit=20", "model.capsules=3"]
    if words[1] == "canonical/digits":
        words += [*SMALL_CANONICAL, "data.train_limit=40", "data.test_limit=1"]
    if words[1] == "demo":
        words += [*NARROW, "data.train_limit=40", "data.test_limit=20"]
    if any(word.startswith("model.backbone=timm") for word in words):  # no test downloads one
        return [*words, "model.backbone=test_resnet", "model.pretrained=false", "train.epochs=1"]
    return [*words, "train.max_steps=2"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [DOCS / "start/install.md", *GUIDES], ids=lambda page: page.stem)
def test_a_pages_commands_work(page, forked_runs):
    commands = commands_of(page)
    assert commands
    named = {word.rpartition("=")[2].rstrip("/") for words in commands for word in words}
    for name in named & STAND_INS.keys():
        STAND_INS[name](Path(name))

    for words in commands:
        # torchrun has tests of its own, so here its command runs in one process.
        arguments = words[words.index("capsctl") + 1 :]
        if ">" in arguments:
            arguments = arguments[: arguments.index(">")]
        cli(*shrunk(arguments), figures="figures/" in page.read_text())

    for file in re.findall(r"`(runs/\S+\.\w+)`", page.read_text()):
        assert Path(file).exists(), f"the page promises {file}"


def test_each_guide_is_short_and_opens_with_commands():
    for page in GUIDES:
        text = page.read_text()
        assert len(text.split()) <= 300, page.name
        assert len(text.partition("```sh")[0].split()) < 60, page.name
    pages = [*GUIDES, *(DOCS / "start").glob("*.md")]
    assert sum(len(page.read_text().split()) for page in pages) < 6000


def test_every_key_that_the_manual_names_exists():
    known = {key for model in MODELS for key in config_keys(model)}
    known |= {key.rpartition(".")[0] for key in known}  # the sections
    unknown = set()
    for page in DOCS.rglob("*.md"):
        named = re.findall(
            r"[`' ]((?:data|model|train|loss|tta|runtime)\.[\w.]*\w)=", page.read_text()
        )
        unknown |= {(page.name, key) for key in named if key not in known}
    of_plugins = (*OPTIONS, "model.patch")
    assert not {(page, key) for page, key in unknown if not key.startswith(of_plugins)}
