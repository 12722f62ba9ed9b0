"""Splits and labels in files of their own, and that no such file is passed over in silence."""

import csv
import json
from pathlib import Path

import pytest

from helpers import cli, refused, train
from own_sets import (
    ITEMS,
    QUICK,
    advice,
    assert_labelled,
    check,
    in_split,
    is_leak_free,
    mask,
    person,
    save,
    table,
    warned,
    write,
)

PARTS = {"train": ITEMS[:90], "test": ITEMS[90:]}
TEST = set(range(90, 120))

LISTS = {
    "food-101": ("meta/{split}.txt", lambda n, name: f"{name}/{n}"),
    "whole paths": ("{split}list01.txt", lambda n, name: f"images/{name}/{n}.jpg {n % 3}"),
    "bare ids": ("ImageSets/Main/{split}.txt", lambda n, name: f"{n:06}"),
    "windows": ("{split}_files.csv", lambda n, name: f"{n % 7};C:\\d\\images\\{name}\\{n}.JPG\r"),
    "json": ("splits/{split}.json", lambda n, name: json.dumps({"file": f"{name}/{n}.jpg"})),
}


@pytest.mark.parametrize("form", LISTS)
def test_unused_lists_are_named_with_the_keys_that_use_them(form):
    save(lambda n, name: f"images/{name}/{n}.jpg")
    place, line = LISTS[form]
    for split, part in PARTS.items():
        write(place.format(split=split), [line(n, name) for n, name in part])
    for path in ("d",) if form == "bare ids" else ("d", "d/images"):
        report = check(path)
        assert warned(report, place.format(split="test"), "30 entries")
        settled = check(path, *advice(report, "data.lists"))
        assert in_split(settled, "test") == TEST and not settled["warnings"]
        assert_labelled(settled)


def test_what_lists_leave_out_share_or_lack_is_said():
    save(lambda n, name: f"{name}/{n}.jpg")
    write("a.txt", ["name", *(f"{n}.jpg" for n in range(10, 95))])
    write("b.txt", [f"{n}.jpg" for n in range(90, 122)])
    report = check("d", "data.lists.train=a.txt", "data.lists.test=d/b.txt")
    assert in_split(report, "test") == TEST and len(report["files"]) == 110
    assert warned(report, "10 images are in no list") and warned(report, "5 images", "another list")
    assert warned(report, "2 entries of b.txt", "120.jpg") and len(report["warnings"]) == 3
    assert len(check("d", "data.lists.test=b.txt", "data.exclude=a.txt")["files"]) == 120
    assert "which is no file" in refused("check-data", "d", "data.lists.test=c.txt")
    write("c.txt", ["a", "b", "c"])
    assert "no column that names" in refused("check-data", "d", "data.lists.test=c.txt")


def test_a_list_may_name_folders_or_groups_but_no_ambiguous_file():
    save(lambda n, name: f"{name}/P{person(n)}/{n // 3}.png")
    write("held.txt", [f"P{number}" for number in range(124, 130)])
    for settings in (["data.subfolders=merge"], ["data.pattern=(?P<group>P\\d+)"]):
        report = check("d", "data.lists.test=held.txt", *settings)
        assert in_split(report, "test") == set(range(32, 40)) and report["counts"]["test"] == 24
    write("held.txt", ["38.png", "39.png"])
    assert "'38.png' could be" in refused("check-data", "d", "data.lists.test=held.txt")


def test_splits_that_are_joined_by_id_are_named():
    save(lambda n, name: f"images/{name}/bird{n}.jpg")
    write("images.txt", [f"{n + 1} {name}/bird{n}.jpg" for n, name in ITEMS])
    write("train_test_split.txt", [f"{n + 1} {int(n < 90)}" for n, _ in ITEMS])
    write("classes.txt", ["1 zero", "2 one", "3 two"])
    report = check("d")
    assert warned(report, "train_test_split.txt", "data.lists.test")
    assert warned(report, "images.txt (120 entries)") and not warned(report, "classes.txt (")


def test_a_table_beside_class_folders_is_named_and_annotations_of_one_image_are_counted():
    save(lambda n, name: f"{name}/{n}.png")
    write("meta.csv", ["image,patient", *(f"{n}.png,{person(n)}" for n, _ in ITEMS)])
    for n, name in ITEMS:
        write(f"{name}/{n}.xml", [f"<filename>{n}.png</filename>"])
    report = check("d")
    assert warned(report, "meta.csv (120 entries)", "data.path") and warned(report, "120 .xml")


@pytest.mark.parametrize("same_names", [False, True])
def test_a_second_table_is_named_and_adds_its_images(same_names):
    save(lambda n, name: f"{'train' if n < 90 else 'test'}/{n % 90 if same_names else n}.png")
    for split, part in PARTS.items():
        rows = [f"{n % 90 if same_names else n}.png,{name}" for n, name in part]
        write(f"{split}.csv", ["path,label", *rows])
    settled = check("d/train.csv", *advice(check("d/train.csv"), "data.lists"))
    tested = [Path(file["path"]) for file in settled["files"] if file["split"] == "test"]
    assert [path.parent.name for path in tested] == ["test"] * 30 and not settled["warnings"]
    assert_labelled(settled)


def pets():
    save(lambda n, name: f"images/{n}.jpg")
    save(lambda n, name: f"annotations/outlines/{n}.png", lambda n, image: mask(image))
    for split, part in zip(("trainval", "test"), PARTS.values(), strict=True):
        write(f"annotations/{split}.txt", [f"{n} {name}" for n, name in part])


def test_images_beside_annotations_take_their_labels_from_the_lists():
    pets()
    message = refused("check-data", "d")
    refusal = {"warnings": [message]}
    settings = [*advice(refusal, "data.exclude"), *advice(refusal, "data.lists")]
    assert_labelled(report := check("d", *settings))
    assert in_split(report, "test") == TEST and not report["warnings"]
    assert all(file["path"].endswith(".jpg") for file in report["files"])


def scored(run, data, *settings):
    cli("eval", run, "--data", data, "--predictions", "p.csv", *settings)
    return {row["path"] for row in csv.DictReader(Path("p.csv").read_text().splitlines())}


def test_eval_keeps_the_runs_image_dir_unless_a_table_has_its_own_images():
    pets()
    run = train(
        Path("run"), *QUICK, "data.path=d/annotations/trainval.txt", "data.image_dir=d/images"
    )
    images = {f"{n}.jpg" for n in TEST}
    assert scored(run, "d/annotations/test.txt") == images
    assert scored(run, "d/annotations/test.txt", "--set", "data.image_dir=d/images") == images
    save(lambda n, name: f"../other/photos/{n}.jpg" if n < 9 else None)
    write("../other/list.csv", ["path,label", *(f"photos/{n}.jpg,{c}" for n, c in ITEMS[:9])])
    assert scored(run, "other/list.csv") == {f"photos/{n}.jpg" for n in range(9)}


def test_eval_reads_other_data_by_the_keys_that_fit_it():
    path = table("path,label,fine", lambda n, name: f"images/{n:03}.png,x{n % 2},{name}")
    run = train(Path("run"), *QUICK, f"data.path={path}", "data.columns.label=fine")
    write("blank.csv", ["path,label,fine", "images/000.png,zero,zero", "images/001.png,one,"])
    assert "line 3 has no label" in refused("eval", run, "--data", "d/blank.csv")
    write("plain.csv", ["path,label", "images/000.png,zero", "images/001.png,one"])
    assert len(scored(run, "d/plain.csv")) == 2


@pytest.mark.parametrize("header", ["", "study,label"])
def test_rows_may_name_folders_and_each_is_a_group(header):
    studies = {n: f"train/HAND/A{person(n)}/study1/" for n, _ in ITEMS}
    save(lambda n, name: f"{studies[n]}{n}.png")
    write("s.csv", [header, *dict.fromkeys(f"MURA/{studies[n]},{name}" for n, name in ITEMS)])
    report = check("d/s.csv")
    assert_labelled(report)
    assert is_leak_free(report, person) and sum(report["groups"].values()) == 30


def test_labels_in_json_lines():
    save(lambda n, name: f"{'train' if n < 90 else 'test'}/{n}.png")
    for split, part in PARTS.items():
        rows = [json.dumps({"file_name": f"{n}.png", "label": name}) for n, name in part]
        write(f"{split}/metadata.jsonl", rows)
    assert_labelled(report := check("d"))
    assert in_split(report, "test") == TEST


def test_a_lone_training_folder_with_its_table():
    save(lambda n, name: f"train/{n}.png")
    write("train/_annotations.csv", ["filename,class", *(f"{n}.png,{name}" for n, name in ITEMS)])
    assert_labelled(check("d"))


def test_a_list_that_repeats_the_splits_is_named_only_if_it_has_other_labels():
    save(lambda n, name: f"{'train' if n < 90 else 'test'}/{name}/{n}.png")
    write("test.txt", [f"test/{name}/{n}.png {n % 3}" for n, name in PARTS["test"]])
    assert not check("d")["warnings"]
    write("test.txt", [f"test/{name}/{n}.png {n % 2}" for n, name in PARTS["test"]])
    assert warned(check("d"), "test.txt", "data.path")


def test_lists_that_no_key_could_use_get_no_such_advice():
    path = table("id,label", lambda n, name: f"{n:03},{name}" if n < 90 else "")
    write("test.csv", ["id", *(f"{n:03}" for n in TEST)])
    write("list_eval_partition.txt", [f"{n:03}.png {n // 80}" for n in range(90)])
    report = check(path)
    assert [Path(file["path"]).stem for file in report["skipped"]] == [
        f"{n:03}" for n in range(90, 120)
    ]
    assert warned(report, "test.csv", "without labels") and not warned(report, "data.lists.test=")
    assert warned(report, "list_eval_partition.txt")
    assert "every image" in refused("check-data", path, "data.lists.test=list_eval_partition.txt")


@pytest.mark.parametrize("path", ["d", "d/SUN"])
def test_lists_beside_any_folder_are_found_though_their_paths_start_with_a_slash(path):
    save(lambda n, name: f"SUN/{name}/{n}.png")
    write("Training_01.txt", [f"/{name}/{n}.png" for n, name in ITEMS[:90]])
    write("Testing_01.txt", [f"/{name}/{n}.png" for n, name in ITEMS[90:]])
    assert in_split(check(path, *advice(check(path), "data.lists")), "test") == set(range(90, 120))


def test_the_advice_takes_its_lists_from_one_partition():
    save(lambda n, name: f"{name}/{n}.png")
    paths = [f"{name}/{n}.png" for n, name in ITEMS]
    write("train1.txt", paths[:90])
    write("test1.txt", paths[90:])
    write("train2.txt", paths[31:])
    write("test2.txt", paths[:31])
    chosen = advice(check("d"), "data.lists")
    assert chosen == ["data.lists.train=train1.txt", "data.lists.test=test1.txt"]
