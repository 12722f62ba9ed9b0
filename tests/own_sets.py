"""Small sets of real digits, written as users have them, and what `check-data` says of them."""

from pathlib import Path

from PIL import Image

from helpers import TINY_CUSTOM, cli, digits

NAMES = ["zero", "one", "two"]
PIXELS = digits("train", 400)[0][digits("train", 400)[1] < 3]
ITEMS = [(n, NAMES[n % 3]) for n in range(120)]
QUICK = [*TINY_CUSTOM, "train.max_steps=2"]


def save(place, convert=lambda n, image: image):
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
