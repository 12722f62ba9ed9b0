"""Tables as people make them: their columns, splits and groups."""

import csv
import shutil
from pathlib import Path

import openpyxl
import pytest

from capsctl.config.data import DataConfig
from capsctl.data.loading import load_dataset

from helpers import refused
from own_sets import (
    ITEMS,
    NAMES,
    PIXELS,
    assert_labelled,
    check,
    in_split,
    is_leak_free,
    save,
    table,
    warned,
)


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
    assert (test.images[:, 0].numpy() == PIXELS).all() and (test.targets == test.rows % 3).all()
