"""Small sets of real digits, written as users have them, and what `check-data` says of them."""

import re
import shlex
from pathlib import Path

import numpy as np
from PIL import Image

from helpers import TINY_CUSTOM, cli, digits

NAMES = ["zero", "one", "two"]
PIXELS = digits("train", 400)[0][digits("train", 400)[1] < 3]
ITEMS = [(n, NAMES[n % 3]) for n in range(120)]
QUICK = [*TINY_CUSTOM, "train.max_steps=2"]


def person(n):
    """30 people, each with four images of one class."""
    return 100 + n // 12 * 3 + n % 3


def mask(image):
    return (image > 127).astype(np.uint8) * 255


def write(name, lines):
    Path("d", name).parent.mkdir(parents=True, exist_ok=True)
    Path("d", name).write_text("\n".join(lines) + "\n")


def save(place, convert=lambda n, image: image):
    """Save each digit under d/, where `place` says, or nowhere if it says nothing."""
    for n, name in ITEMS:
        if path := place(n, name):
            Path("d", path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(convert(n, PIXELS[n])).save(Path("d", path))
    return "d"


def table(header, row, encoding="utf-8"):
    save(lambda n, name: f"images/{n:03}.png")
    lines = [header, *(row(n, name) for n, name in ITEMS)]
    Path("d/list.csv").write_text("\n".join(filter(None, lines)) + "\n", encoding)
    return "d/list.csv"


def check(path, *settings):
    return cli("check-data", path, *settings, "--json").json


def advice(report, key):
    """The settings of a key that the first warning about it prints, as a shell would read them."""
    warning = next(text for text in report["warnings"] if re.search(rf"{key}[\w.]*=", text))
    first_remedy = warning[warning.index(key) - 1 :].partition(" If all are samples")[0]
    found = re.findall(
        rf"""'{key}[\w.]*=[^']*'|"{key}[\w.]*=[^"]*"|{key}[\w.]*=\S*\w""", first_remedy
    )
    return [shlex.split(setting)[0] for setting in found]


def number(file):
    return int(Path(file["path"]).stem)


def in_split(report, split):
    return {number(file) for file in report["files"] if file["split"] == split}


def assert_labelled(report, names=NAMES, count=120):
    assert sorted(report["classes"]) == sorted(names) and len(report["files"]) == count
    assert all(file["labels"] == [names[number(file) % 3]] for file in report["files"])


def is_leak_free(report, group):
    sides = {(group(number(file)), file["split"]) for file in report["files"]}
    return len(sides) == len(dict(sides))


def warned(report, *words):
    return any(all(word in warning for word in words) for warning in report["warnings"])
