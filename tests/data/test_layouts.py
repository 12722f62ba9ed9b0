"""Folders as they are unpacked."""

import unicodedata
from pathlib import Path

import pytest

from helpers import refused
from own_sets import ITEMS, NAMES, assert_labelled, check, in_split, is_leak_free, save, warned


@pytest.mark.parametrize(
    ("pattern", "splits"),
    [
        ("{split}/{split}/{name}", ("seg_train", "seg_test")),
        ("archive/My Data/{split}/{name}", ("Training", "Testing")),
        ("{split}/images/{name}", ("TrainSet", "test2017")),
        ("{name}/{split}", ("train", "test")),
        ("train_test_split/{split}/{name}/more", ("train", "test")),
    ],
)
def test_split_folders_by_any_usual_name_and_under_wrappers(pattern, splits):
    report = check(
        save(lambda n, name: f"{pattern.format(split=splits[n >= 90], name=name)}/{n}.png")
    )
    assert_labelled(report)
    assert in_split(report, "test") == set(range(90, 120)) and not report["warnings"]


def test_unlabelled_and_foreign_files_are_counted():
    save(
        lambda n, name: (
            f"wrapper/train/{name}/{n}.png" if n < 90 else f"wrapper/test/unknown/{n}.png"
        )
    )
    for name in ("a.nii", "b.nii", "notes.pdf"):
        Path("d/wrapper/train/one", name).touch()
    report = check("d")
    assert_labelled(report, count=90)
    assert warned(report, "30 images are left out") and warned(report, "2 .nii, 1 .pdf")
    assert len(report["skipped"]) == 33


@pytest.mark.parametrize("beside", [False, True])
def test_a_table_for_each_split(beside):
    splits = {"train": ITEMS[:90], "valid": ITEMS[90:105], "test": ITEMS[105:]}
    save(lambda n, name: next(f"{s}/{n}.jpg" for s, part in splits.items() if (n, name) in part))
    for split, part in splits.items():
        rows = [f"{n}.jpg, " + ", ".join(str(int(name == c)) for c in NAMES) for n, name in part]
        file = Path("d", f"{split}.csv" if beside else f"{split}/_classes.csv")
        file.write_text("\n".join(["filename, zero, one, two", *rows]))
    report = check("d")
    assert_labelled(report)
    assert report["counts"] == {"train": 90, "val": 15, "test": 15}


def test_tiny_imagenet():
    save(lambda n, name: f"train/{name}/images/{n}.JPEG" if n < 90 else f"val/images/{n}.JPEG")
    rows = [f"{n}.JPEG\t{name}\t{n % 5}\t0\t27\t27" for n, name in ITEMS[90:]]
    Path("d/val/val_annotations.txt").write_text("\n".join(rows))
    report = check("d")
    assert_labelled(report)
    assert in_split(report, "val") == set(range(90, 120))


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (lambda n, name: f"{'train' if n < 90 else 'test'}/{n}.png", "names of splits"),
        (lambda n, name: f"wrapper/cats/{n}.png", "only the class 'cats'"),
        (lambda n, name: f"{n}.png", "have no labels"),
        (
            lambda n, name: f"v{n % 2}/{'train' if n < 90 else 'test'}/{name}/{n}.png",
            "several data sets",
        ),
    ],
)
def test_a_folder_without_classes_is_refused(place, message):
    assert message in refused("check-data", save(place))


def test_folders_inside_classes_are_what_the_key_says():
    save(lambda n, name: f"{name}/p{n // 12}/{n}.png")
    assert warned(check("d"), "data.subfolders")
    assert len(check("d", "data.subfolders=classes")["classes"]) == 30
    grouped = check("d", "data.subfolders=groups")
    assert is_leak_free(grouped, lambda n: n // 12) and not grouped["warnings"]


def test_two_spellings_of_an_accent_are_one_class():
    folders = ["café", unicodedata.normalize("NFD", "café"), "tea"]
    assert check(save(lambda n, name: f"{folders[n % 3]}/{n}.png"))["classes"] == ["café", "tea"]


def test_a_class_in_avif():
    assert_labelled(check(save(lambda n, name: f"{name}/{n}.{'avif' if name == 'two' else 'png'}")))
