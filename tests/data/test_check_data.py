"""Data sets as they really come, through the commands. Each is 120 real digits in three classes."""

import csv
import json
import shutil
import subprocess
import sys
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import openpyxl
import pytest
import torch
from PIL import Image

import capsctl
from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.augment import augment
from capsctl.data.draws import make_keys
from capsctl.data.loading import load_dataset

from helpers import TINY, TINY_CUSTOM, checkpoint, cli, digits, refused, results, train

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


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image_id,dx,age", lambda n, name: f"{n:03},{name},{30 + n % 7}"),
        ("id;kind", lambda n, name: f"{n}.0;{name}"),
        (",file name,kind", lambda n, name: f"{n},{n:03}.png,{name}"),
        (
            "Scans\n\npicture,zero,one,two",
            lambda n, name: f"{n:03}," + ",".join(str(float(name == c)) for c in NAMES),
        ),
        ("path,label", lambda n, name: f"C:\\Users\\me\\images\\{n:03}.PNG,{name}"),
        ("", lambda n, name: f"images/{n:03}.png {name}"),
        ("", lambda n, name: f"{name}\timages/{n:03}.png"),
    ],
)
def test_columns_are_recognised_by_their_content(header, row):
    report = check(path := table(header, row))
    assert_labelled(report)
    assert not report["warnings"] and "label: " in report["layout"][0]
    assert check(Path(path).parent)["files"] == report["files"]


def test_when_no_choice_is_safe_the_columns_are_listed_and_keys_settle_it():
    path = table("ref,grade,sex", lambda n, name: f"{n:03},{name},{'mf'[n % 2]}")
    message = refused("check-data", path)
    assert "ref (000), grade (zero), sex (m)" in message and "data.columns.label" in message
    assert "no column 'grad'" in refused("check-data", path, "data.columns.label=grad")
    shutil.copytree("d/images", "d/masks")
    assert "data.image_dir" in refused("check-data", path, "data.columns.label=grade")
    report = check(path, "data.columns.label=grade", "data.image_dir=images")
    assert_labelled(report)
    assert "ignored: sex" in report["layout"][0]
    path = table("scan,mask,label", lambda n, name: f"images/{n:03}.png,masks/{n:03}.png,{name}")
    assert "several columns that name images" in refused("check-data", path)
    assert "masks" in check(path, "data.columns.path=mask")["files"][0]["path"]


def test_a_missing_file_is_never_taken_from_another_folder():
    save(lambda n, name: f"{name}/{n // 3}.png")
    Path("d/list.csv").write_text("\n".join(f"{name}/{n // 3}.png,{name}" for n, name in ITEMS))
    Path("d/one/7.png").unlink()
    assert "one/7.png" in refused("check-data", "d/list.csv")


@pytest.mark.parametrize(
    ("column", "values", "split"),
    [
        ("data set", ("train", "test"), "test"),
        ("Usage", ("Training", "PublicTest"), "test"),
        ("is_valid", ("False", "True"), "val"),
        ("is_training_image", ("1", "0"), "test"),
    ],
)
def test_splits_by_other_names_and_as_flags(column, values, split):
    report = check(
        table(f"path,label,{column}", lambda n, name: f"images/{n:03}.png,{name},{values[n >= 90]}")
    )
    assert in_split(report, split) == set(range(90, 120))


def test_groups_by_other_names():
    path = table(
        "lesion_id,path,label", lambda n, name: f"L{n // 12}{name},images/{n:03}.png,{name}"
    )
    assert is_leak_free(check(path), lambda n: (n // 12, n % 3))
    path = table(
        "nest,path,label,fold", lambda n, name: f"N{n // 6},images/{n:03}.png,{name},{n % 5}"
    )
    report = check(path)
    assert warned(report, "'nest' looks like a group") and warned(
        report, "'fold' looks like a split"
    )
    settled = check(path, "data.columns.group=nest", "data.columns.split=none")
    assert is_leak_free(settled, lambda n: n // 6) and not settled["warnings"]


def test_groups_in_two_letter_cases_are_one():
    report = check(
        table("path,label,group", lambda n, name: f"images/{n:03}.png,{name},{'Pp'[n % 2]}{n // 4}")
    )
    assert is_leak_free(report, lambda n: n // 4) and warned(report, "P0 = p0")


def test_merged_cells_get_a_message_in_a_csv_and_are_read_in_a_workbook():
    path = table(
        "path,label,patient", lambda n, name: f"images/{n:03}.png,{name}," + f"P{n}" * (n % 4 == 0)
    )
    assert warned(check(path), "90 cells", "'patient'", "blank")
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in csv.reader(Path(path).read_text().splitlines()):
        sheet.append(row)
    for first in range(2, 122, 4):
        sheet.merge_cells(f"C{first}:C{first + 3}")
    book.save("d/list.xlsx")
    report = check("d/list.xlsx")
    assert_labelled(report)
    assert is_leak_free(report, lambda n: n // 4) and not report["warnings"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("images", "group"), [(24, lambda n: n // 2), (36, lambda n: n % 9), (12, lambda n: n % 6)]
)
def test_few_groups_split_with_every_class_in_training_and_in_the_test(images, group, seed):
    path = table(
        "path,label,group", lambda n, name: f"images/{n:03}.png,{name},P{group(n)}" * (n < images)
    )
    report = check(path, f"seed={seed}")
    assert is_leak_free(report, group) and all(c["train"] for c in report["class_counts"].values())
    assert images == 12 or all(c["test"] for c in report["class_counts"].values())


@pytest.mark.parametrize("setting", ["seed=0", "data.folds=5"])
def test_a_class_of_one_trains_and_is_said_to_be_untested(setting):
    report = check(save(lambda n, name: f"{name if n else 'rare'}/{n}.png"), setting)
    assert report["class_counts"]["rare"]["train"] == 1 and warned(report, "No test image", "rare")


def test_numbers_written_in_several_ways_and_a_foreign_encoding_get_warnings():
    path = table(
        "path,label", lambda n, name: f"images/{n:03}.png,{['0', '0.0', '00000', '1'][n % 4]}"
    )
    assert warned(check(path), "separate classes", "0.0", "00000")
    path = table(
        "path,label",
        lambda n, name: f"images/{n:03}.png,{['ноль', 'один', 'два'][n % 3]}",
        "cp1251",
    )
    assert warned(check(path), "Windows-1252", "Windows-1251")


def test_joined_labels_name_the_keys():
    path = table(
        "path,label", lambda n, name: f"images/{n:03}.png,{name}" + "|even row" * (n % 2 == 0)
    )
    assert "data.multi_label=true and data.label_separator='|'" in refused("check-data", path)
    assert check(path, "data.multi_label=true")["classes"] == ["even row", "one", "two", "zero"]
    assert len(check(path, "data.multi_label=false")["classes"]) == 6
    assert "row" in check(path, "data.multi_label=true", "data.label_separator= ")["classes"]
    names = ["golden retriever", "labrador retriever", "tench, Tinca tinca"]
    assert not check(table("path,label", lambda n, name: f'images/{n:03}.png,"{names[n % 3]}"'))[
        "warnings"
    ]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "label," + ",".join(f"pixel{n}" for n in range(784)),
            lambda n, v: f"{n % 3},{','.join(v)}",
        ),
        ("label," + ",".join(map(str, range(784))), lambda n, v: f"{n % 3},{','.join(v)}"),
        ("", lambda n, v: f"{n % 3},{','.join(v)}"),
        ("", lambda n, v: f"{','.join(v)},{n % 3}"),
        ("emotion,pixels,Usage", lambda n, v: f"{n % 3},{' '.join(v)},Training"),
    ],
    ids=["kaggle", "numbered", "label first", "label last", "one cell"],
)
def test_pixels_in_the_rows(header, row):
    rows = [row(n, list(map(str, PIXELS[n].ravel()))) for n, _ in ITEMS]
    Path("t.csv").write_text("\n".join([header, *rows]))
    test = load_dataset(DataConfig(path="t.csv"), 0).splits["test"]
    assert (test.images[:, 0].numpy() == PIXELS).all() and (test.labels == test.rows % 3).all()


def overshoot(n, image):
    values = image / np.float32(255)
    values[0, 0] = 1.02 * (n % 4 == 0)
    return values


@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        ("tif", overshoot),
        ("png", lambda n, image: image.astype(np.uint16) * 16),
        ("tif", lambda n, image: image.astype(np.int32)),
    ],
)
def test_deep_digits_span_black_to_white(suffix, convert):
    save(lambda n, name: f"{name}/{n:03}.{suffix}", convert)
    dataset = load_dataset(DataConfig(path="d"), 0)
    order = [int(Path(name).stem) for name in dataset.assignments]
    assert (dataset.splits["test"].images[:, 0, 1:].numpy() == PIXELS[order, 1:]).all()


def test_the_range_comes_from_training_images_and_travels_with_the_run():
    save(
        lambda n, name: f"{'train' if n < 90 else 'test'}/{name}/{n}.png",
        lambda n, x: x.astype(np.uint16) * (16 if n < 90 else 8),
    )
    run = train(Path("run"), *QUICK, "data.path=d")
    assert checkpoint(run)["data"]["value_range"] == [0, 4080]
    assert float(capsctl.load(run).prepare("d/test/zero/90.png").max()) == pytest.approx(
        0.5, abs=0.01
    )
    cli("export", run, "--out", "m.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert json.loads(metadata["preprocessing"])["value_range"] == [0, 4080]
    assert warned(check("d", "data.value_range=[0,65535]"), "120 of 120", "nearly blank")


def test_masks_of_0_and_1_are_noticed_and_the_key_mends_them():
    save(lambda n, name: f"{name}/{n}.png", lambda n, image: image // 128)
    assert warned(check("d"), "nearly blank", "data.value_range")
    assert not check("d", "data.value_range=[0,1]")["warnings"]


def test_augmentation_fills_with_the_background():
    for name, convert, fill in (("dark", lambda n, x: x, []), ("light", lambda n, x: 255 - x, [1])):
        run = train(
            Path(name),
            *QUICK,
            f"data.path={save(lambda n, name: f'{name}/{n}.png', convert)}",
            "tta.shift=3",
        )
        assert checkpoint(run)["data"]["fill"] == fill
    white, moves = torch.ones(9, 1, 28, 28), AugmentConfig(shift=3, rotate=30)
    assert augment(white, make_keys(9, "k"), moves, (28, 28), fill).min() == 1
    model = capsctl.load(run)
    torch.testing.assert_close(model.scores(white), model.network(white).scores)


def test_duplicates_are_all_listed_and_can_be_dropped_and_train_says_the_same():
    copies = {**dict.fromkeys(range(90, 99), -90), 9: 30, 12: 30}  # across splits, and within one
    save(
        lambda n, name: f"{'train' if n < 90 else 'test'}/{name}/{n}.png",
        lambda n, x: PIXELS[n + copies.get(n, 0)],
    )
    report = check("d")
    (warning,) = report["warnings"]
    listed = list(csv.DictReader(Path(warning.rpartition(" ")[2]).read_text().splitlines()))
    assert listed == report["duplicates"] and Counter(
        Counter(r["set"] for r in listed).values()
    ) == {2: 11}
    assert warning in cli("train", *QUICK, "data.path=d", "--run-dir", "kept").err
    assert len(Path("kept/duplicates.csv").read_text().splitlines()) == 23

    report = check("d", "data.duplicates=drop", "data.val_fraction=0")
    assert report["counts"] == {"train": 79, "val": 0, "test": 30} and not in_split(
        report, "train"
    ) & set(range(9))
    run = train(Path("run"), *QUICK, "data.path=d", "data.duplicates=drop", "data.val_fraction=0")
    assert results(run)["train_images"] == 79
    assert (
        "Warning"
        not in cli("eval", run).err
        + cli("eval", shutil.copy(run / "checkpoints/last.pt", "alone.pt")).err
    )


def test_training_images_are_recognised_anywhere_and_changed_test_images_are_noticed(trained):
    run = train(Path("run"), *QUICK, f"data.path={save(lambda n, name: f'{name}/{n}.png')}")
    test = [
        name
        for name, split in json.loads((run / "splits.json").read_text()).items()
        if split == "test"
    ]
    Image.fromarray(255 - PIXELS[0]).save(Path("d", test[0]))
    assert "1 held-out images or their labels have changed" in cli("eval", run).err
    shutil.rmtree("d")
    save(lambda n, name: f"{name}/renamed-{n}.bmp")
    alone = shutil.copy(run / "checkpoints/best.pt", "alone.pt")
    result = cli("eval", alone, "--data", shutil.move("d", "moved"))
    assert (
        "92 of these 120 images are training images" in result.err and "no fair test" in result.out
    )

    np.savez("some.npz", **dict(zip(("images", "labels"), digits("train", 30), strict=True)))
    assert cli("eval", trained, "--data", "some.npz", "--json").json["training_images"] == 30


def test_predict_reads_what_train_reads(trained):
    np.savez("d.npz", x_test=PIXELS[:6])
    path = table("id,note", lambda n, name: f"{n:03},x" * (n < 6))
    expected = capsctl.load(trained).scores(PIXELS[:6]).amax(1).tolist()
    for source in ("d.npz", path):
        assert [
            row["score"] for row in cli("predict", trained, source, "--json").json
        ] == pytest.approx(expected, abs=1e-5)
    assert Path(cli("reconstruct", trained, "d.npz", "--out", "r.png").out.strip()).exists()


def test_a_model_of_pairs_is_tested_on_an_npz_with_two_labels_an_image(format_root):
    run = train(
        Path("run"),
        *TINY,
        "data.name=multimnist",
        f"data.root={format_root}",
        "train.max_steps=30",
        "train.lr=0.02",
    )
    images = np.pad(PIXELS[:20], ((0, 0), (4, 4), (4, 4)))
    pairs = capsctl.load(run).scores(images).topk(2).indices.numpy()
    for labels in (pairs, np.eye(10)[pairs].sum(1)):
        np.savez("d.npz", images=images, labels=labels)
        assert cli("eval", run, "--data", "d.npz", "--json").json["correct"] == 20


def test_it_imports_no_model_and_draws_a_preview():
    save(lambda n, name: f"{name}/{n}.png")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "capsctl",
        "check-data",
        "d",
        "--preview",
        "p.png",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "capsctl.data.own.loading" in done.stderr and "capsctl.models" not in done.stderr
    assert "all images" in done.stdout and Image.open("p.png").width > 500
