"""Identities in the files' paths, images that are no samples, and the keys that settle them."""

import hashlib
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest

from helpers import cli, refused, results
from own_sets import (
    ITEMS,
    QUICK,
    advice,
    assert_labelled,
    check,
    is_leak_free,
    mask,
    person,
    save,
    table,
    warned,
)


def digest(n):
    return hashlib.sha256(str(n).encode()).hexdigest()


def names_of(place):
    """Save the digits, and return each one's number by its file's path."""
    save(place)
    return {f"d/{place(n, name)}": n for n, name in ITEMS}


def splits_of_people(report, numbers, group=person):
    files = report["files"]
    return {
        (group(numbers[str(Path(f["path"]).relative_to(Path.cwd()))]), f["split"]) for f in files
    }


IDENTITIES = {
    "deep folder": lambda n, c: f"{c}/biopsy/kind{person(n) % 2}/P{person(n)}/40X/{n}.png",
    "above studies": lambda n, c: f"{c}/scans/A{person(n)}/S{n // 6}x{n % 3}/{n}.png",
    "folders of words": lambda n, c: f"{c}/all/{digest(person(n)).translate(LETTERS)[:5]}/{n}.png",
    "augmented copies": lambda n, c: f"{c}/photo{person(n)}_jpg.rf.{digest(n)[:32]}.jpg",
    "after the class": lambda n, c: f"{c}/{c}_{person(n)}_{n}.png",
    "with dashes": lambda n, c: f"{c}/SOB_B_A-14-{person(n)}AB-{40 * (1 + n % 2)}-{n:03}.png",
    "named": lambda n, c: f"{c}/slice{n}_patient{person(n)}.png",
    "at the end": lambda n, c: (
        f"{c}/{['orig', 'flip', 'turn', 'blur'][n // 3 % 4]}_{person(n)}.png"
    ),
    "copies": lambda n, c: f"{c}/IMG_{person(n)}{f' ({n})' if n // 3 % 4 else ''}.png",
    "no separator": lambda n, c: f"{c}/p{person(n)}s{n}.png",
    "a side's letter": lambda n, c: f"{c}/9001{person(n)}{'LRAP'[n // 3 % 4]}.png",
    "before a date": lambda n, c: f"{c}/{person(n)}_20210304_{n}.png",
}
LETTERS = str.maketrans("0123456789", "ghijklmnop")


@pytest.mark.slow
@pytest.mark.parametrize("layout", IDENTITIES)
def test_the_printed_pattern_keeps_each_identity_on_one_side(layout):
    numbers = names_of(IDENTITIES[layout])
    report = check("d")
    assert len(splits_of_people(report, numbers)) > 30
    settled = check("d", *advice(report, "data.pattern"))
    assert len(splits_of_people(settled, numbers)) == 30 and not settled["warnings"]
    assert not warned(check("d", "data.columns.group=none"), "data.pattern")


CLEAN = {
    "numbered": lambda n, c: f"{c}/{n}.png",
    "numbered in each class": lambda n, c: f"{c}/{n // 3:04}.png",
    "and in each split": lambda n, c: f"{['train', 'test'][n // 90]}/{c}/{n % 90 // 3:04}.png",
    "after the split": lambda n, c: f"{c}/{['train', 'test'][n // 90]}_{n % 90}.png",
    "camera": lambda n, c: f"{c}/IMG_{n // 3:04}.JPG",
    "two cameras": lambda n, c: f"{c}/{['IMG', 'DSC'][n // 60]}_{n % 60 // 3:04}.JPG",
    "phone": lambda n, c: f"{c}/IMG_202103{10 + n // 9}_1{n:05}.jpg",
    "screenshot": lambda n, c: f"{c}/Screenshot 2021-03-{10 + n // 9} at 10.{n // 3}.{n % 59}.png",
    "after the class": lambda n, c: f"{c}/{c}.{n // 3}.jpg",
    "before the class": lambda n, c: f"{c}/{n // 3}_{c}.jpg",
    "explorer": lambda n, c: f"{c}/{c} ({n // 3}).png",
    "hashes": lambda n, c: f"{c}/{digest(n)[:16]}.png",
    "uneven": lambda n, c: f"{c if n < 9 else 'rest'}/{digest(n)[:12]}_{n % 11}.png",
    "uuids": lambda n, c: f"{c}/{uuid.UUID(digest(n)[:32])}.png",
    "a class with a mask's word": lambda n, c: f"{c.replace('one', 'Mustang GT')}/{n // 3}.png",
    "after a short split": lambda n, c: (
        f"{['train', 'test'][n // 60]}/{c}/{['Tr', 'Te'][n // 60]}-{c[:2]}_{n % 60 // 3:04}.png"
    ),
    "faces": lambda n, c: f"{['mask', 'no_mask', 'wrong mask'][n % 3]}/{n // 3}.png",
}


@pytest.mark.parametrize("layout", CLEAN)
def test_a_clean_folder_gets_no_warning(layout):
    save(CLEAN[layout])
    Path("d/README.md").write_text("Digits, such as 12.png and 15.png.")
    assert check("d")["warnings"] == []


def test_given_splits_that_share_patients_are_cut_anew_on_request():
    numbers = names_of(
        lambda n, c: f"{'test' if n // 3 % 4 == 0 else 'train'}/{c}/P{person(n)}_{n}.png"
    )
    (pattern,) = advice(report := check("d"), "data.pattern")
    assert warned(report, "30 of the 30 test images", "data.resplit=true")
    assert warned(check("d", pattern), "more than one of the given splits", "data.resplit")
    assert len(splits_of_people(check("d", pattern, "data.resplit=true"), numbers)) == 30


def test_a_pattern_gives_labels_and_splits_and_a_leak_adds_to_it():
    numbers = names_of(lambda n, c: f"{c}-{['train', 'test'][n // 96]}-{person(n)}-{n}.png")
    assert "data.pattern" in refused("check-data", "d")
    report = check("d", "data.pattern=(?P<label>[a-z]+)-(?P<split>[a-z]+)")
    assert report["counts"]["test"] == 24
    assert all(f["labels"] == [Path(f["path"]).name.split("-")[0]] for f in report["files"])
    settled = check("d", *advice(report, "data.pattern"))
    assert len(splits_of_people(settled, numbers)) == 30 and settled["counts"]["test"] == 24
    assert warned(check("d", "data.pattern=(?P<label>one|two)"), "40 images are left out")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(?P<group>x", "should be a regular expression"),
        ("(?P<patient>\\d+)", "groups named label, group or split"),
        ("(?P<group>xyz)", "matches no path"),
        ("(?P<split>[a-z]+)/", "finds the split 'one'"),
    ],
)
def test_a_bad_pattern_is_named(pattern, message):
    save(lambda n, name: f"{name}/{n}.png" if n < 9 else None)
    assert message in refused("check-data", "d", f"data.pattern={pattern}")


def test_a_tables_paths_are_searched_too():
    save(lambda n, name: f"images/P{person(n)}/{n}.png")
    rows = [f"images/P{person(n)}/{n}.png,{name}" for n, name in ITEMS]
    Path("d/list.csv").write_text("\n".join(["path,label", *rows]))
    assert is_leak_free(check("d/list.csv", *advice(check("d/list.csv"), "data.pattern")), person)


def test_a_doubt_is_kept_through_a_resume_and_repeated_beside_the_score():
    save(IDENTITIES["deep folder"])
    (warning,) = check("d")["warnings"]
    said = cli("train", *QUICK, "data.path=d", "--run-dir", "run").err
    assert said.count(warning) == 2 and results(Path("run"))["warnings"] == [warning]
    assert warning in cli("train", "--resume", "run", "train.max_steps=3").err
    assert results(Path("run"))["warnings"] == [warning]


MASKS = {
    "beside": ("{c}/{n}.png", "{c}/{n}_mask.png"),
    "without a separator": ("{c}/{n}.png", "{c}/{n}Mask.png"),
    "before": ("{c}/{n}.png", "{c}/seg_{n}.png"),
    "by suffix": ("{c}/{n}.bmp", "{c}/{n}.png"),
    "by another ending": ("{c}/{n}.png", "{c}/{n}_lung.png"),
    "inside classes": ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
    "as a class": ("images/{c}/{n}.png", "GroundTruth/{c}/{n}_gt.png"),
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", MASKS)
def test_masks_are_warned_of_and_the_printed_glob_leaves_them_out(layout):
    images, masks = MASKS[layout]
    save(lambda n, name: images.format(c=name, n=n))
    save(lambda n, name: masks.format(c=name, n=n), lambda n, image: mask(image))
    report = check("d")
    assert warned(report, "masks", "data.exclude")
    settled = check("d", *advice(report, "data.exclude"))
    assert_labelled(settled)
    assert not settled["warnings"] and len(settled["skipped"]) == 120
    assert not warned(check("d", "data.exclude=[]"), "data.exclude")


def test_images_and_masks_as_two_classes_still_train_with_a_warning():
    save(lambda n, name: f"images/{n}.png")
    save(lambda n, name: f"masks/{n}.png", lambda n, image: mask(image))
    assert warned(check("d"), "120 of the 240", "data.exclude=masks")


def test_numbered_masks_are_told_by_their_pixels_beside_a_class_of_any_name():
    save(lambda n, name: f"cells/{n}.png")
    save(lambda n, name: f"gt/{n}.png", lambda n, image: mask(image))
    assert warned(check("d"), "look like masks", "data.exclude=gt")


@pytest.mark.parametrize("place", ["{version}/{name}/{n}.png", "{version}/{n}.png"])
def test_versions_of_one_set_are_not_taken_for_classes_in_silence(place):
    versions = {
        "colour": lambda n, image: np.stack([image // 2, image, image // 3], -1),
        "inverted": lambda n, image: 255 - image,
    }
    for version, convert in versions.items():
        save(lambda n, name, v=version: place.format(version=v, name=name, n=n), convert)
    assert warned(check("d"), "colour and inverted", "point data.path at one")


def test_classes_that_show_the_same_subjects_are_warned_of():
    save(lambda n, name: f"{name}/{digest(n // 3).translate(LETTERS)[:6]}.png")
    settled = check("d", *advice(check("d"), "data.pattern"))
    assert sum(settled["groups"].values()) == 40 and not settled["warnings"]


def test_exclude_applies_to_a_tables_rows_and_to_the_search_for_its_images():
    path = table("id,label", lambda n, name: f"{n:03},{name if n < 100 else ''}")
    shutil.copytree("d/images", "d/masks")
    assert "data.exclude" in refused("check-data", path)
    report = check(path, 'data.exclude=[masks, "1??.png"]', "data.image_dir=images")
    assert_labelled(report, count=100)
    report = check(path, "data.exclude=**/masks/**", "data.label_map={'': null}")
    assert all("/images/" in file["path"] for file in report["files"])
    assert "leaves no image" in refused("check-data", "d", "data.exclude=*")
