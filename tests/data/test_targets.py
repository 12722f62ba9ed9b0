"""Numbers and grades as targets: how they are read, split and checked."""

from pathlib import Path

import numpy as np
import pytest
import torch

from capsctl.config.data import ColumnsConfig, DataConfig
from capsctl.data.in_memory import as_catalog
from capsctl.data.loading import load_dataset
from capsctl.data.own.loading import load_foreign
from capsctl.data.own.measurements import value_ranges
from capsctl.data.own.reading import read_foreign

from helpers import cli, refused
from own_sets import PIXELS, advice, check, is_leak_free, person, save, table, warned, write

ANGLES = np.arange(120) * 0.75 - 40
REGRESSION, ORDINAL = "data.task=regression", "data.task=ordinal"


def load(path, **keys):
    return load_dataset(DataConfig(path=path, task="regression", **keys), 0)


def targets(dataset):
    """Each image's targets [N,T], in the order of the numbers that the images are named by."""
    rows = {}
    for split in dataset.splits.values():
        names = [dataset.items[row].name for row in split.rows.tolist()]
        numbers = [int(name.rstrip("].png").replace("[", "/").split("/")[-1]) for name in names]
        rows |= dict(zip(numbers, split.targets.tolist(), strict=True))
    return np.array([rows[number] for number in sorted(rows)])


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,angle", lambda n: f"images/{n:03}.png,{ANGLES[n]}"),
        (
            "path;angle;kind",
            lambda n: f"images/{n:03}.png;{ANGLES[n]};k{n % 2}".replace(".", ",").replace(
                ",png", ".png"
            ),
        ),
        (",id,label,angle", lambda n: f"{n},{n:03}.png,k{n % 2},{ANGLES[n]:e}"),
        ("", lambda n: f"images/{n:03}.png {ANGLES[n]:+}"),
    ],
    ids=["plain", "decimal comma", "beside classes", "no header"],
)
def test_a_column_of_numbers(header, row):
    dataset = load(table(header, lambda n, name: row(n)))
    assert dataset.spec.classes == (("angle",) if header else ("value",))
    assert targets(dataset)[:, 0].tolist() == ANGLES.tolist()


def test_several_columns_are_chosen_by_the_user_and_matched_by_name():
    path = table("path,x,y", lambda n, name: f"images/{n:03}.png,{ANGLES[n]},{n % 7}")
    assert "'data.columns.label=[x,y]'" in refused("check-data", path, REGRESSION)
    config = DataConfig(path=path, task="regression", columns=ColumnsConfig(label=("y", "x")))
    dataset = load_dataset(config, 0)
    assert targets(dataset).tolist() == [[n % 7, ANGLES[n]] for n in range(120)]
    write("other.csv", ["x,path,y", "1.5,images/000.png,2", "-3,images/001.png,4"])
    from_python = as_catalog((PIXELS[:2], [[2, 1.5], [4, -3]]), dataset.spec.classes, config)
    for other in (read_foreign(Path("d/other.csv"), config), from_python):
        split = load_foreign(other, config, dataset.spec, "test")
        assert split.targets.tolist() == [[2, 1.5], [4, -3]]


def test_numbers_in_arrays_folders_and_names():
    both = np.stack([ANGLES, np.arange(120) % 2], 1)
    for values in (ANGLES, both):
        np.savez("d.npz", images=PIXELS[:120], labels=values.astype(np.float32))
        assert targets(load("d.npz")).tolist() == values.reshape(120, -1).tolist()
    save(lambda n, name: f"{ANGLES[n]}/{n}.png")
    for keys in ({}, {"pattern": "^(?P<label>[^/]+)"}):
        assert targets(load("d", **keys))[:, 0].tolist() == ANGLES.tolist()


def test_missing_and_infinite_targets_are_named_by_their_rows():
    odd = {3: "", 5: "inf", 8: "NaN", 9: "1e99", 11: "12 mm"}
    path = table("path,size", lambda n, name: f"images/{n:03}.png,{odd.get(n, n)}")
    message = refused("check-data", path, REGRESSION)
    assert all(f"line {n + 2} (images/{n:03}.png) has '{odd[n]}'" in message for n in odd)
    settled = check(path, REGRESSION, *advice({"warnings": [message]}, "data.label_map"))
    assert len(settled["files"]) == 115
    np.savez("d.npz", images=PIXELS[:4], labels=[[1, 2], [3, np.nan], [5, 6], [7, -np.inf]])
    message = refused("check-data", "d.npz", REGRESSION)
    assert "images[1] has 'nan', images[3] has '-inf'" in message


@pytest.mark.parametrize(
    ("cell", "message"), [(lambda n: f"{n * 25:,}", "thousands"), (lambda n: 7, "nothing to learn")]
)
def test_numbers_that_cannot_be_trusted_are_refused(cell, message):
    path = table("path;price", lambda n, name: f"images/{n:03}.png;{cell(n)}")
    assert message in refused("check-data", path, REGRESSION)


@pytest.mark.parametrize(("task", "mark"), [(REGRESSION, "-999.0"), (ORDINAL, "-1")])
def test_a_stand_in_for_missing_values_is_named(task, mark):
    path = table("path,target", lambda n, name: f"images/{n:03}.png,{n % 4 if n >= 10 else mark}")
    settled = check(path, task, advice(check(path, task), "data.label_map")[0])
    assert len(settled["files"]) == 110 and not settled["warnings"]


def test_splits_and_folds_span_the_scale_and_keep_groups_whole():
    values = np.random.default_rng(0).lognormal(size=1000)
    np.savez(
        "d.npz",
        images=np.random.default_rng(0).integers(256, size=(1000, 4, 4), dtype=np.uint8),
        labels=values,
    )
    folds = [load("d.npz", test_fraction=0.2, folds=4, fold=n).splits for n in range(4)]
    tenths = np.quantile(values, np.linspace(0, 1, 11))
    for split in (folds[0]["test"], *(fold["val"] for fold in folds)):
        assert np.histogram(values[split.rows], tenths)[0].tolist() == pytest.approx(
            [20] * 10, abs=2
        )
    assert len(torch.cat([fold["val"].rows for fold in folds]).unique()) == 800
    path = table(
        "path,age,patient", lambda n, name: f"images/{n:03}.png,{person(n) / 2},{person(n)}"
    )
    assert is_leak_free(check(path, REGRESSION), person)


def test_a_very_common_value_does_not_swallow_the_others():
    values = np.concatenate([np.zeros(170), np.arange(1, 31)])
    ranges = value_ranges(values)
    assert len(set(ranges[:170])) == 1 and ranges[0] not in ranges[170:]


@pytest.mark.parametrize(
    ("column", "cell", "is_measured"),
    [
        ("target", lambda n: f"{20 + n % 110 * 0.37:.2f}", True),
        ("target", lambda n: f"{n % 11},5", True),
        ("age", lambda n: 1 + n % 30, True),
        ("label", lambda n: 140 + n % 20 * 3, True),
        ("label", lambda n: n % 20, False),
        ("class_id", lambda n: 140 + n % 20 * 3, False),
        ("label", lambda n: f"{n % 3}.0", False),
    ],
)
def test_a_column_that_looks_measured_is_named_until_the_task_is_set(column, cell, is_measured):
    path = table(f"path;{column}", lambda n, name: f"images/{n:03}.png;{cell(n)}")
    assert warned(check(path), f"'{column}'", "measurements", REGRESSION) == is_measured
    assert not warned(check(path, "data.task=classes"), "measurements")


def test_check_data_shows_each_targets_range():
    path = table("path,angle", lambda n, name: f"images/{n:03}.png,{ANGLES[n]}")
    report = check(path, REGRESSION, "data.input=images", "--preview", "p.png")
    tested = [float(file["labels"][0]) for file in report["files"] if file["split"] == "test"]
    assert report["targets"]["angle"]["test"]["mean"] == pytest.approx(np.mean(tested))
    assert report["task"] == "regression" and not report["warnings"] and Path("p.png").exists()
    assert "angle: lowest" in cli("check-data", path, REGRESSION).out
    assert "is no point cloud" in refused("check-data", path, "data.input=points")


@pytest.mark.parametrize(
    "grades",
    [
        ("-10", "-2", "0.5", "3"),
        ("0,25", "0,5", "1", "10"),
        ("2_mild", "10_bad", "grade 11", "x12"),
    ],
)
def test_grades_are_ordered_by_their_numbers(grades):
    path = table("path;grade", lambda n, name: f"images/{n:03}.png;{grades[::-1][n % 4]}")
    report = check(path, ORDINAL)
    assert report["classes"] == list(grades) and not report["warnings"]


def test_words_are_ordered_by_the_user():
    save(lambda n, name: f"{name}/{n}.png")
    assert "data.class_order=[one,two,zero]" in refused("check-data", "d", ORDINAL)
    assert check("d", ORDINAL, "data.class_order=[zero,one,two]")["classes"] == [
        "zero",
        "one",
        "two",
    ]
    assert "lacks the classes two" in refused(
        "check-data", "d", ORDINAL, "data.class_order=[zero,one]"
    )
    assert "Did you mean 'two'" in refused(
        "check-data", "d", ORDINAL, "data.class_order=[zero,one,twoo]"
    )


def test_grades_from_python_are_values_and_not_places_in_any_precision():
    config, grades = DataConfig(path="arrays", task="ordinal"), ("0.1", "1", "2")
    for values in (np.float32([0.1, 2, 1]), np.float64([1, 2, 1])):
        items = as_catalog((PIXELS[:3], values), grades, config).items
        assert [float(item.labels[0]) for item in items] == pytest.approx(values)


@pytest.mark.parametrize(
    "grades",
    [["tilt_-30", "tilt_-5", "tilt_10"], ["0,25 mm", "0,5 mm", "1 mm"], ["g-1", "g-2", "g-10"]],
)
def test_signs_and_decimal_commas_count_in_the_names_of_grades(grades):
    path = table("path;label", lambda n, name: f"images/{n:03}.png;{grades[n % 3]}")
    assert check(path, "data.task=ordinal")["classes"] == grades


def test_grades_in_several_units_need_an_order_and_the_printed_one_is_valid():
    grades = ["0,5mm", "900um", ">2mm"]
    path = table("path;label", lambda n, name: f"images/{n:03}.png;{grades[n % 3]}")
    message = refused("check-data", path, "data.task=ordinal")
    (setting,) = advice({"warnings": [message]}, "data.class_order")
    assert check(path, "data.task=ordinal", setting)["classes"] == grades


def test_numbers_with_a_unit_are_not_passed_over_for_another_column():
    path = table("path,weight,sex", lambda n, name: f"images/{n:03}.png,{40 + n} kg,{n % 2}")
    command = ["check-data", path, "data.task=regression"]
    assert "data.columns.label" in refused(*command)
    assert "without units" in refused(*command, "data.columns.label=weight")


def test_a_999_far_above_the_rest_is_named():
    path = table("path,age", lambda n, name: f"images/{n:03}.png,{n or 999}")
    assert warned(check(path, "data.task=regression"), "999 for 1 image,", "{999: null}")
    assert not check(path, "data.task=regression", "data.label_map={999: 999}")["warnings"]


def test_a_patterns_label_replaces_all_of_a_tables_targets():
    path = table("path,x,y", lambda n, name: f"images/{n:03}.png,{n % 5},{n % 7}")
    keys = ["data.task=regression", "data.columns.label=[x,y]", r"data.pattern=(?P<label>\d+)"]
    assert list(check(path, *keys)["targets"]) == ["value"]
